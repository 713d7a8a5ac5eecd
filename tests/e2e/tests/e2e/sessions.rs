//! `sguard shell`, `sguard logs`, and what else goes through a session on a shell node.

use sguard_e2e::{Cluster, PHI, Recipe, quote, with_studies};

fn shell(cluster: &Cluster, user: &str, options: &str, script: &str) -> sguard_e2e::Outcome {
    cluster.user(user, &format!("cd; sguard shell {options} -- bash -ec {}", quote(script)))
}

#[test]
fn a_user_sees_edits_submits_and_exports_while_the_secure_nodes_are_full() {
    let cluster = Cluster::with_shell_node(&[], "");
    let script = "echo first; until test -e /data/phi/go; do sleep 0.1; done; echo last >&2";
    let array = cluster
        .user(
            "clinician",
            &format!(
                "cd; sbatch --parsable {PHI} --array=1-2 --wrap='echo task $SLURM_ARRAY_TASK_ID'"
            ),
        )
        .succeeds();
    let job = cluster.submit(
        "clinician",
        &format!("{PHI} -N2 --exclusive -D /data/phi -e %j.err --wrap={}", quote(script)),
    );
    cluster.until(&format!("grep first /vault/trial/slurm-{job}.out"));
    let user = |script: &str| cluster.user("clinician", script);

    assert_eq!(user(&format!("sguard logs {array}_2 2>&1")).succeeds(), "task 2");
    assert_eq!(user(&format!("sguard logs {array}")).succeeds().matches("task ").count(), 2);
    user(&format!("sguard logs {job} >~/copy")).fails_with(&["only on a terminal"]);
    cluster
        .user("student", &format!("sguard logs {job} --data-class=phi"))
        .fails_with(&["only for members"]);
    let typed = user("cd; echo 'hostname; tty; script -qec tty /dev/null; exit' | script -qec 'sguard shell' /dev/null").succeeds();
    assert!(typed.contains("[phi] ") && typed.contains("shell1"), "{typed}");
    // It has terminals of its own, and sees no others.
    assert!(typed.contains("/dev/pts/0") && typed.contains("/dev/pts/1"), "{typed}");

    // The options in a stored script count, and the job has the store's class.
    let edit = r"printf '#!/bin/sh\n#SBATCH --hold -J stored\n' >/data/phi/train.sh; echo 4.2 >mean; ! touch /data/finance/leak";
    shell(&cluster, "clinician", "", edit).succeeds();
    let stored: u32 = user("cd; sbatch --parsable /data/phi/train.sh").succeeds().parse().unwrap();
    let fields =
        ["Name", "Partition", "WorkDir", "admin_comment"].map(|it| cluster.job(stored, it));
    assert_eq!(fields, ["stored", "secure", "/home/clinician", "data-class=phi"]);
    user("sbatch /data/phi/typo.sh").fails_with(&["Unable to open file /data/phi/typo.sh"]);

    user("cd; mkdir paper; sguard data export mean --to paper --reason table; sguard data export /data/phi/train.sh --reason code").succeeds();
    shell(
        &cluster,
        "clinician",
        "",
        "mkdir inside; sguard data export mean --to inside --reason x",
    )
    .fails_with(&["has to exist outside jobs"]);
    // The names of files go only to a terminal.
    cluster.admin("mkdir /vault/trial/scans; echo SSN 123-45-6789 >/vault/trial/scans/Smith");
    let ask = "sguard data export /data/phi/scans --reason x";
    assert!(user(&format!("script -qec '{ask}' /dev/null")).succeeds().contains("Smith"));
    assert!(!user(ask).succeeds().contains("Smith"));
    let listed = user("sguard data export list").succeeds();
    assert_eq!(listed.matches("from store \"trial\" is waiting").count(), 4, "{listed}");
    for id in listed.lines().map(|line| &line[..12]) {
        cluster.sudo("steward", &format!("data export approve {id} --accept test")).succeeds();
    }
    assert_eq!(cluster.admin("find ~clinician/paper -name mean -exec cat {} +"), "4.2");

    std::thread::scope(|scope| {
        let followed = scope.spawn(|| user(&format!("sguard logs -f {job}")).succeeds());
        cluster.until(
            "squeue -h --name=sguard-logs --states=running | grep . && touch /vault/trial/go",
        );
        let followed = followed.join().unwrap();
        assert!(
            followed.contains("\nfirst\n") && followed.ends_with(".err <==\nlast"),
            "{followed}"
        );
    });
    let record = cluster.record("submit", "on partition \"sguard-shell\"");
    assert_eq!([&record["user.name"], &record["sguard.class"]], ["clinician", "phi"]);
    assert_eq!(cluster.record("console", "in all left the job")["sguard.class"], "phi");

    // Slurm forgets a job after some minutes, and the note in the lasting home stays.
    cluster.admin("cd /vault/trial/sguard-home/clinician/.sguard/jobs; cp -P 1.out 9999.out");
    assert_eq!(user("sguard logs 9999").succeeds(), "task 2");
    user("sguard logs 9998").fails_with(&["cannot find job 9998"]);
    cluster.edit_policy("sed -i '/^sensitive/a console = \"none\"' sguard.toml");
    shell(&cluster, "clinician", "", "true").fails_with(&["runs batch jobs only"]);
}

#[test]
fn sessions_share_their_node_and_reach_only_their_peers() {
    let cluster = Cluster::with_shell_node(&[], &with_studies(""));
    cluster.open_studies();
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
    let found = shell(&cluster, "student", "--study=heart", find).succeeds();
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
    assert_eq!(shell(&cluster, "clinician", "--study=heart", peer).succeeds(), "MARKER");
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
    let cluster = Cluster::with_shell_node(&[], &with_studies(""));
    cluster.open_studies();
    cluster.write("old.c", WITHOUT_LANDLOCK);
    cluster.admin("cc -o old old.c");
    cluster.stop("shell1", "/run/slurmd.pid");
    cluster.on("shell1", "./old slurmd").succeeds();
    let doctor = cluster.on("shell1", "./old sguard doctor --only shell-node");
    assert!(doctor.stdout.contains("lacks Landlock's scopes"), "{doctor:#?}");

    let first = cluster.allocate("clinician", &format!("{PHI} -p sguard-shell"));
    cluster.step(first, "true").succeeds();
    assert_eq!(shell(&cluster, "clinician", "", "hostname").succeeds(), "shell1");
    shell(&cluster, "student", "", "hostname")
        .fails_with(&["one user at a time", "srun --data-class"]);
    cluster.cancel(first);
    cluster.until_all_idle();
    assert_eq!(shell(&cluster, "student", "", "hostname").succeeds(), "shell1");
}

#[test]
fn an_export_leaves_out_links_to_the_real_home_and_needs_a_store_that_can_be_written() {
    let policy = with_studies("").replace("accounts = [\"heart\"]", "groups = [\"clinical\"]");
    let cluster = Cluster::with_shell_node(&[], &policy);
    cluster.admin("mkdir -m 777 /vault/{heart,lung}; echo 4.2 >/vault/trial/mean");
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}"));
    user("mkdir results; touch results/.gitkeep; sguard data export /data/phi/mean --reason x")
        .fails_with(&["store \"trial\" is read-only", "copy the files"]);
    shell(&cluster, "clinician", "", "cp /data/phi/mean results").succeeds();
    let asked = user("sguard data export results --reason x").succeeds();
    assert!(asked.contains("1 file (4 B) from store \"heart\""), "{asked}");
    shell(&cluster, "clinician", "", "ln -s /data/phi/mean results/own").succeeds();
    user("sguard data export results --reason x").fails_with(&["results/own is a symlink"]);
}

#[test]
fn a_users_sessions_on_the_shell_node_and_their_jobs_have_one_class_and_study() {
    let other = "[class.cui]\nsensitive = true\npartitions = [\"secure\"]\n";
    let cluster = Cluster::with_shell_node(&[], &(with_studies("") + other));
    cluster.open_studies();
    cluster
        .user("clinician", "sguard shell -- true")
        .fails_with(&["one of your classes: cui, phi"]);
    let one_by_one = "for study in lung heart; do sguard shell --study=$study -- hostname; done";
    assert_eq!(cluster.user("clinician", one_by_one).succeeds(), "shell1\nshell1");
    let script = "touch up; timeout 60 sh -c 'until test -e go; do sleep 0.1; done'
        env -i SLURM_CONF=$SLURM_CONF sbatch --parsable --hold --export=NONE -A heart -p open --wrap=true -o /dev/null
        srun --quiet printenv SGUARD_CLASS; ! sbatch --data-class=public --wrap=true";
    let shown = std::thread::scope(|scope| {
        let first = scope.spawn(|| shell(&cluster, "clinician", "--study=heart", script));
        cluster.until("test -e /vault/heart/up");
        for options in ["--data-class=cui", "--study=lung"] {
            assert!(
                shell(&cluster, "clinician", options, "hostname").succeeds().starts_with("secure")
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
fn a_job_that_forgot_its_class_is_told_so() {
    let cluster = Cluster::start();
    let advice = "submit it with --data-class=phi";
    assert!(cluster.user("clinician", "cat /data/phi/*").succeeds().contains(advice));
    let submitted =
        cluster.user("clinician", "cd; sbatch --wrap='for scan in /data/phi/*.dcm; do :; done'");
    assert!(submitted.stderr.contains(advice), "{submitted:#?}");
    assert_eq!(cluster.finish(1), "COMPLETED");
    assert!(cluster.user("clinician", "sguard logs 1").succeeds().contains(advice));
    // Neither a job that names no such store, nor a user who could not use it, hears anything.
    for (user, dir) in [("clinician", "/data/phi2"), ("student", "/data/phi")] {
        assert_eq!(cluster.user(user, &format!("sbatch --hold --wrap='ls {dir}'")).stderr, "");
    }
    // Without a shell node, a session takes a CPU of the class's own nodes.
    assert_eq!(shell(&cluster, "clinician", "", "hostname").succeeds(), "secure1");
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
