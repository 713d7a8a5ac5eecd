//! Sessions side by side on a shell node.

use sguard_e2e::{Cluster, PHI, Recipe, quote, with_studies};

#[test]
fn sessions_share_their_node_and_reach_only_their_peers() {
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.open_studies(&with_studies(""));
    cluster.admin("mkfifo -m 666 /data/public/pipe");
    let serve = "socat TCP-LISTEN:7000,fork,reuseaddr SYSTEM:'echo MARKER' & socat ABSTRACT-LISTEN:own,fork SYSTEM:'echo MARKER' &
        socat -u UDP-RECV:7000 OPEN:$HOME/heard,creat & cat /data/public/pipe & socat UNIX-LISTEN:/tmp/own - &
        ! socat UNIX-LISTEN:/data/heart/socket,mode=666 - && ! mkfifo ~/pipe && mkdir ~/a && touch ~/a/up && mv ~/a/up ~
        exec -a MRN-4711 sleep 600";
    let start = format!("sguard shell --study=heart -- bash -c {} &>/dev/null &", quote(serve));
    cluster.user("clinician", &start).succeeds();
    cluster.until("sguard-sandbox on shell1 -- ss -Hltn | grep :7000");
    cluster.until("test -e /vault/heart/sguard-home/clinician/up");
    let find = "for to in TCP:localhost:7000 TCP:shell1:7000 ABSTRACT:own; do socat -u $to - 2>/dev/null || echo no; done | xargs
        for to in /dev/udp/localhost/7000 /data/public/pipe; do (echo sent 1<>$to) 2>/dev/null || echo no; done; pgrep -cf ^MRN || true";
    let found = cluster.shell("student", "--study=heart", find).succeeds();
    assert_eq!(found, "no no no\nno\nno\n0");
    // A task's epilog is the user's program too.
    let epilog = r"printf '#!/bin/sh\n(true 1<>/data/public/pipe) || touch ~/blocked' >~/epilog; chmod +x ~/epilog";
    let srun = format!("{epilog}; srun {PHI} -p sguard-shell --task-epilog=$HOME/epilog true");
    cluster.user("student", &srun).succeeds();
    cluster.admin("test -e /vault/trial/sguard-home/student/blocked");
    // Outside any session, only the firewall's part holds.
    let outside = cluster.on("shell1", &format!("runuser -u student -- bash -c {}", quote(find)));
    assert_eq!(outside.succeeds(), "no no MARKER\n1");
    let peer = "socat -u TCP:shell1:7000 -";
    assert_eq!(cluster.shell("clinician", "--study=heart", peer).succeeds(), "MARKER");
    assert_eq!(cluster.srun("clinician", &format!("{PHI} -A heart"), peer).succeeds(), "MARKER");
    cluster.srun("student", &format!("{PHI} -A heart"), peer).fails_with(&["refused"]);
}

/// Runs its arguments as on a kernel without Landlock.
const WITHOUT_LANDLOCK: &str = r"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_landlock_create_ruleset, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code})
        || execvp(words[1], words + 1);
}";

#[test]
fn without_landlock_a_shell_node_serves_one_user_at_a_time() {
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.open_studies(&with_studies(""));
    cluster.write("old.c", WITHOUT_LANDLOCK);
    cluster.admin("cc -o old old.c");
    cluster.stop("shell1", "/run/slurmd.pid");
    cluster.on("shell1", "./old slurmd").succeeds();
    let doctor = cluster.on("shell1", "./old sguard doctor --only shell-node");
    assert!(doctor.stdout.contains("lacks Landlock's scopes"), "{doctor:#?}");

    let first = cluster.allocate("clinician", &format!("{PHI} -p sguard-shell"));
    cluster.step(first, "true").succeeds();
    assert_eq!(cluster.shell("clinician", "", "hostname").succeeds(), "shell1");
    cluster
        .shell("student", "", "hostname")
        .fails_with(&["one user at a time", "srun --data-class"]);
    cluster.cancel(first);
    cluster.until_all_idle();
    assert_eq!(cluster.shell("student", "", "hostname").succeeds(), "shell1");
}

#[test]
fn a_users_sessions_on_the_shell_node_and_their_jobs_have_one_class_and_study() {
    let other = "[class.cui]\nsensitive = true\npartitions = [\"secure\"]\n";
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.open_studies(&(with_studies("") + other));
    cluster
        .user("clinician", "sguard shell -- true")
        .fails_with(&["one of your classes: cui, phi"]);
    let one_by_one = "for study in lung heart; do sguard shell --study=$study -- hostname; done";
    assert_eq!(cluster.user("clinician", one_by_one).succeeds(), "shell1\nshell1");
    let script = "touch up; timeout 60 sh -c 'until test -e go; do sleep 0.1; done'
        env -i SLURM_CONF=$SLURM_CONF sbatch --parsable --hold --export=NONE -A heart -p open --wrap=true -o /dev/null
        srun --quiet printenv SGUARD_CLASS; ! sbatch --data-class=public --wrap=true";
    let shown = std::thread::scope(|scope| {
        let first = scope.spawn(|| cluster.shell("clinician", "--study=heart", script));
        cluster.until("test -e /vault/heart/up");
        for options in ["--data-class=cui", "--study=lung"] {
            assert!(
                cluster.shell("clinician", options, "hostname").succeeds().starts_with("secure")
            );
        }
        cluster
            .user("clinician", "srun --data-class=cui -p sguard-shell true")
            .fails_with(&["has another class or other studies"]);
        cluster.admin("touch /vault/heart/go");
        first.join().unwrap()
    });
    assert!(shown.stderr.contains("cannot have class \"public\""), "{shown:#?}");
    let shown = shown.succeeds();
    let (child, class) = shown.split_once('\n').unwrap();
    assert_eq!(class, "phi");
    let fields = ["Partition", "admin_comment"].map(|it| cluster.job(child.parse().unwrap(), it));
    assert_eq!(fields, ["secure", "sguard-study=heart data-class=phi"]);
    cluster
        .user("clinician", &format!("scontrol update JobId={child} Partition=sguard-shell"))
        .fails_with(&["denied"]);

    // Only confined jobs with a firewall get onto the shell node.
    assert_eq!(cluster.srun("analyst", "-p sguard-shell", "hostname").succeeds(), "open1");
    cluster
        .srun("clinician", &format!("{PHI} -p secure,sguard-shell"), "true")
        .fails_with(&["may not run on partition \"sguard-shell\""]);
}

#[test]
fn the_recipe_for_submitit_runs() {
    let (cluster, recipe) = (Cluster::with_shell_node(&[], ""), Recipe::of("submitit"));
    recipe.prepare(&cluster);
    let typed = format!("cd; PATH=/opt/sguard-submitit/bin:$PATH; {}", recipe.commands[0]);
    // Before that, it warns that this cluster has no sacct.
    assert_eq!(cluster.user("clinician", &typed).succeeds().lines().last(), Some("[2, 1]"));
    cluster.admin("test -d /vault/trial/sguard-home/clinician/logs -a ! -e ~clinician/logs");
}
