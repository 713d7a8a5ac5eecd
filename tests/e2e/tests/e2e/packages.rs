//! An admin's way: from packages to a protected cluster, through upgrades, and back out. The site
//! has its own plugin, scripts and jobs, and the commands are those of the installation page.

use std::fs;
use std::path::Path;
use std::process::Command;

use sguard_e2e::{Cluster, Outcome, PHI, blocks, built, shipped};

const PAGE: &str = "docs/install.md";
const ENFORCE: &str = r#"sed -i 's/^mode = "observe"/mode = "enforce"/; s/^user = ""/user = "clinician"/' /etc/slurm/sguard.toml"#;
/// Somebody else's, with a name that a careless pattern for ours would match.
const OTHER_PACKAGE: &str =
    "Package: rssguard\nVersion: 1\nArchitecture: all\nMaintainer: root\nDescription: other\n";
const LUA: &str = r#"
function slurm_job_submit(job, partitions, uid)
    if job.name == "move" then job.partition = "open" end
    job.comment = "site"
    return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, uid) return slurm.SUCCESS end
"#;

fn make_packages(cluster: &Cluster, format: &str, revision: &str) {
    let dir = tempfile::tempdir().unwrap();
    let mut script = Command::new(shipped("packaging/package.sh"));
    // Programs that are not optimised are large, and the best compression would take half a minute.
    script.env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    Outcome::of(
        script.arg(format).arg(dir.path()).env("BUILT", built("")).env("REVISION", revision),
    )
    .succeeds();
    bring_packages(cluster, dir.path());
}

fn bring_packages(cluster: &Cluster, dir: &Path) {
    // Each apt-get in the sandbox would read the machine's lists, and have all manual pages indexed.
    cluster.admin("rm -rf /var/lib/apt/lists/* /var/lib/man-db/auto-update");
    cluster.admin("rm -rf /data/packages; mkdir /data/packages");
    for file in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), cluster.path("/data/packages").join(file.file_name())).unwrap();
    }
}

/// The lines of the page's block that has `text`.
fn steps(text: &str) -> Vec<String> {
    let block = blocks(PAGE, "sh").into_iter().find(|block| block.contains(text)).unwrap();
    block
        .lines()
        .map(|line| format!("unset SGUARD_CANARY_USER; {}", line.replace("clush", "clush -S")))
        .collect()
}

/// Each of its scripts notes its name and the job in `/data/site`, and the epilog fails on request.
fn site_with_its_own() -> Cluster {
    let cluster = Cluster::without_sguard();
    cluster.write("/etc/slurm/job_submit.lua", LUA);
    for name in ["prolog.d/a", "prolog.d/b", "epilog", "ctld"] {
        let fails = if name == "epilog" { "test ! -e /data/fail" } else { "" };
        cluster.write(
            &format!("/etc/slurm/{name}"),
            &format!("#!/bin/sh\necho $SLURM_JOB_ID {name} >>/data/site\n{fails}"),
        );
    }
    cluster.reconfigure(
        r"install -m 666 /dev/null /data/site; sed -i '/^PrologFlags/d; /^TaskPlugin/d' slurm.conf; sed -i /^ConstrainDevices/d cgroup.conf
        printf '%s\n' JobSubmitPlugins=lua 'Prolog=/etc/slurm/prolog.d/*' Epilog=/etc/slurm/epilog PrologSlurmctld=/etc/slurm/ctld >>slurm.conf",
    );
    cluster
}

fn site_scripts(cluster: &Cluster, job: u32) -> String {
    cluster.admin(&format!("sed -n 's/^{job} //p' /data/site | xargs"))
}

#[test]
fn six_commands_protect_a_site_and_it_can_be_upgraded_and_taken_out_again() {
    let cluster = site_with_its_own();
    let settings = "cd /etc/slurm; cat slurm.conf plugstack.conf cgroup.conf";
    let (before, early) = (cluster.admin(settings), cluster.submit("student", "--wrap=true"));
    let running = cluster.submit(
        "student",
        "-w open2 --wrap='touch up; until test -e go; do sleep 0.2; done; srun true'",
    );
    let queued = cluster.submit("student", "--hold --wrap='echo $SGUARD_CLASS'");
    cluster.until("test -e up");
    cluster.user("student", "echo MARKER >/data/phi/record").succeeds();
    make_packages(&cluster, "deb", "1");

    let six = steps("sguard init");
    assert_eq!(six.len(), 6);
    six[..3].iter().for_each(|step| drop(cluster.admin(step)));
    let printed = cluster.admin(&six[3]);
    assert!(
        printed.contains("\nJobSubmitPlugins=lua,sguard\n")
            && printed.contains("\nrequired spank_sguard.so"),
        "{printed}"
    );
    assert_eq!(
        cluster.admin(&format!(
            "sguard policy check >/dev/null; ! systemctl is-active sguard-controld; {settings}"
        )),
        before
    );
    cluster.admin(ENFORCE);
    cluster
        .on("controller", "sguard enable --login nowhere")
        .fails_with(&["nothing was changed", "nowhere: ssh:"]);
    cluster.admin("scontrol update NodeName=secure[1-2] State=DRAIN Reason=away; sguard enable --without secure[1-2]");
    cluster.admin(&six[4]);
    cluster.admin("scontrol update NodeName=secure[1-2] State=RESUME");
    cluster.until_all_answer("secure[1-2]");
    let proof = cluster.admin(&six[5]);
    assert!(
        proof.lines().filter(|line| line.contains(" canary-")).map(|line| &line[..2]).eq(["ok"; 3]),
        "{proof}"
    );
    cluster.user("student", "cat /data/phi/record").fails_with(&["No such file"]);
    assert_eq!(cluster.admin("cat /data/sguard-vault/phi/record"), "MARKER");
    cluster.admin("clush -S -w login,open1,secure1 sguard doctor; sguard audit verify; man -w sguard sguard-enable sguard-healthd");
    let completed = cluster.admin(
        ". /usr/share/bash-completion/completions/sguard; COMP_WORDS=(sguard doc) COMP_CWORD=1
         _sguard sguard doc sguard; echo ${COMPREPLY[*]}",
    );
    assert_eq!(completed, "doctor");
    for file in fs::read_dir(shipped("monitoring")).unwrap().map(Result::unwrap) {
        let installed = format!("cat /usr/share/sguard/monitoring/{}", file.file_name().display());
        assert_eq!(cluster.admin(&installed), fs::read_to_string(file.path()).unwrap().trim());
    }

    // The site's own things go on.
    cluster.admin(&format!("touch go; scontrol release {queued}"));
    assert_eq!([running, queued].map(|job| cluster.finish(job)), ["COMPLETED"; 2]);
    assert_eq!(
        (cluster.output(queued), site_scripts(&cluster, queued)),
        ("public".into(), site_scripts(&cluster, early))
    );
    assert_eq!(site_scripts(&cluster, early), "ctld prolog.d/b prolog.d/a epilog");
    cluster
        .user("clinician", &format!("srun {PHI} -J move true"))
        .fails_with(&[r#"partition "open""#]);

    // An upgrade, with a job running and one queued. The site's epilog then fails.
    let running = cluster.marked_job("phi", "secure1");
    let queued = cluster.submit(
        "clinician",
        &format!("--hold {PHI} -w secure2 --chdir=/data/phi --wrap='echo $SGUARD_CLASS'"),
    );
    let daemon = || cluster.admin("cat /run/sguard/sguard-controld.pid");
    let old_daemon = daemon();
    make_packages(&cluster, "deb", "2");
    steps("restart slurmctld").iter().for_each(|step| drop(cluster.admin(step)));
    assert_ne!(daemon(), old_daemon);
    // The sandbox's hosts share their packages, so the nodes had nothing left to upgrade.
    cluster.admin("clush -S -w secure[1-2] /var/lib/dpkg/info/sguard-node.postinst configure");
    cluster.admin(&format!("scontrol release {queued}"));
    assert_eq!(
        (cluster.finish(queued), cluster.output(queued)),
        ("COMPLETED".into(), "phi".into())
    );
    cluster
        .on("controller", "sguard disable")
        .fails_with(&[&format!("job {running} would go without")]);
    cluster.admin("touch /data/fail");
    cluster.cancel(running);
    assert_eq!(
        (&cluster.receipt(running)["by"], cluster.leaks("secure1")),
        (&"epilog".into(), [false, false])
    );
    cluster.wait_for_reason("secure1", "Epilog error");
    cluster.admin("rm /data/fail");

    // Removal waits until Slurm can do without it.
    let queued = cluster.submit("student", "--hold --data-class=public --wrap=true");
    cluster
        .on("controller", "dpkg --remove sguard-controller")
        .fails_with(&["first run `sguard disable`"]);
    cluster.write("/tmp/other/DEBIAN/control", OTHER_PACKAGE);
    cluster.admin("cd /tmp; dpkg-deb --build other; dpkg --install other.deb");
    let removal = steps("sguard disable");
    cluster.admin(&removal[0]);
    cluster.admin(&format!("{}; scontrol release {queued}", removal[1..].join("\n")));
    assert_eq!((cluster.finish(queued), cluster.admin(settings)), ("COMPLETED".into(), before));
    cluster.admin("test ! -e /usr/bin/sguard; test -d /var/log/sguard/secure1");
    cluster.admin("dpkg-query --status rssguard | grep 'ok installed'");
}

#[test]
fn a_slurm_that_the_plugin_does_not_fit_is_kept_out_or_named() {
    let cluster = Cluster::with_shell_node(&["--without-sguard"], "");
    make_packages(&cluster, "deb", "1");
    let files =
        cluster.admin("for package in /data/packages/*; do dpkg-deb --contents $package; done");
    let sets_an_id = |line: &str| line[..10].contains(['s', 'S']);
    assert!(files.contains("/usr/bin/sguard\n") && !files.lines().any(sets_an_id), "{files}");
    let tried = "dpkg -i /data/packages/*; groupadd cui; sguard init --starter=cui; sguard policy check; sguard policy show";
    assert!(cluster.admin(tried).contains("\nclass cui\n"));
    cluster
        .on(
            "controller",
            "rm /etc/slurm/sguard.toml; sguard init --starter=cui --shell-nodes=open1",
        )
        .fails_with(&["is in a partition"]);
    cluster.admin(&format!(
        "sguard init --starter=financial; {ENFORCE}
         sguard enable --login controller,open1"
    ));
    // The node that was in no partition has become the shell node.
    let session = "sguard shell --mem=500M -- squeue --noheader --format=%N,%m";
    let is_there = || cluster.user("analyst", session).succeeds().contains("shell1,500M");
    sguard_e2e::wait_for("the plugin to know the new partition", || is_there().then_some(()));
    cluster.admin("grep -w shell1 /etc/slurm/sguard.keys; ssh shell1 sguard doctor");
    // A host that is also a login host has its key enrolled like any other.
    cluster
        .admin("grep -w controller /etc/slurm/sguard.keys; grep -w open1 /etc/slurm/sguard.keys");
    let units = "/usr/lib/systemd/system/sguard-*";
    assert_eq!(cluster.admin(&format!("systemd-analyze verify {units} 2>&1")), "");

    let next = "mkdir -p /tmp/next/DEBIAN; cd /tmp
        dpkg-query --status slurm-wlm-basic-plugins | grep -E '^(Package|Architecture|Maintainer|Description):' >next/DEBIAN/control
        echo Version: $(sinfo --version | awk -F'[ .]' '{ print $2 \".\" $3 \".\" $4 + 1 }')-1 >>next/DEBIAN/control
        dpkg-deb --build next; apt-get install --simulate ./next.deb sguard-controller";
    cluster
        .on("controller", next)
        .fails_with(&["sguard-controller : Depends: slurm-wlm-basic-plugins (<"]);

    // As after an upgrade of Slurm that no package manager has seen.
    let plugin = cluster.path(&cluster.admin("echo /usr/lib/*/slurm-wlm/job_submit_sguard.so"));
    let (fitting, version) =
        (fs::read(&plugin).unwrap(), cluster.admin("sinfo --version | cut -d' ' -f2"));
    let number =
        Vec::from_iter(version.rsplit('.').map(|part| part.parse::<u8>().unwrap()).chain([0]));
    let mut older = fitting.clone();
    older.chunks_mut(4).filter(|word| **word == number).for_each(|word| word[0] ^= 1);
    cluster.admin("systemctl stop slurmctld");
    fs::write(&plugin, older).unwrap();
    let check = steps("slurm-release").remove(0);
    cluster
        .on("controller", &check)
        .fails_with(&[&format!("and {version} is installed, so slurmctld will not start")]);
    cluster.on("controller", "timeout 20 slurmctld -D").fails_with(&["Incompatible Slurm plugin"]);
    cluster.admin("timeout 2 systemctl start slurmctld || true; grep 'build sguard against this Slurm' /var/log/slurm/controller.slurmctld.log");
    cluster.admin("sguard disable --force; runuser -u student -- srun true");
    fs::write(&plugin, fitting).unwrap();
    cluster.admin(&format!("{check}; sguard enable"));
    cluster.until("sguard doctor --canary --canary-user=analyst");
}

#[test]
#[ignore = "make test-packages"]
fn rpms_protect_a_configless_cluster_whose_login_host_lacks_the_plugin() {
    let cluster = Cluster::without_sguard();
    make_packages(&cluster, "rpm", "1");
    cluster.admin("rpm --install --nodeps /data/packages/*; echo SlurmctldParameters=enable_configless >>$SLURM_CONF; systemctl restart slurmctld");
    cluster.on("login", "cp -a /etc/slurm /run/etc; mount --bind /run/etc /etc/slurm").succeeds();
    let own_etc =
        "systemctl stop slurmd; mount -t tmpfs -o mode=755 none /etc/slurm; systemctl start slurmd";
    cluster.until("scontrol ping");
    cluster.admin(&format!("clush -S -w open[1-2],secure[1-2] '{own_etc}'"));
    cluster.admin(&format!("sguard init --starter=hipaa; {ENFORCE}; sed -i 's/^# accounts/accounts/' /etc/slurm/sguard.toml; sguard enable"));
    cluster.admin("sguard doctor --canary");

    cluster.user("clinician", &format!("srun {PHI} true")).fails_with(&["unrecognized option"]);
    let job = cluster.submit(
        "clinician",
        "--account=trial42 --chdir=/data/phi --wrap='touch /data/public/leak || echo $SGUARD_CLASS'",
    );
    assert_eq!(cluster.finish(job), "COMPLETED");
    assert!(cluster.output(job).ends_with("phi"));

    cluster.edit_policy("echo '# an edit' >>sguard.toml; touch -d '1 minute ago' sguard.toml");
    cluster
        .on("controller", "sguard doctor")
        .fails_with(&["another policy is in force on open1, open2, secure1, secure2"]);
    let slurmctld = cluster.admin("cat /run/slurmctld.pid; sguard enable >/dev/null");
    cluster.until("sguard doctor");
    assert_eq!(cluster.admin("cat /run/slurmctld.pid"), slurmctld);
    cluster
        .on("controller", "rpm --erase --nodeps sguard-node")
        .fails_with(&["first run `sguard disable`"]);
}

#[test]
#[ignore = "builds all of sguard anew; `make test-packages` runs it"]
fn from_a_clone_it_installs_under_a_prefix_for_a_slurm_under_opt() {
    // The build needs that Slurm too, so it runs in a mount namespace that has it.
    let move_slurm = "mount -t tmpfs -o mode=755 none /opt; mkdir -p /opt/slurm/{bin,include,lib,sbin}
        cp -a /usr/include/slurm /opt/slurm/include; cp -a /usr/lib/*/slurm-wlm /opt/slurm/lib/slurm
        cp /usr/bin/s{acct,acctmgr,attach,batch,bcast,cancel,control,diag,info,queue,run,stat} /opt/slurm/bin
        cp /usr/sbin/slurmd /opt/slurm/sbin";
    let dir = tempfile::tempdir().unwrap();
    let build = format!(
        "{move_slurm}; git clone --quiet file://$(git -C $0 rev-parse --show-toplevel) clone; cd clone; export PATH=/opt/slurm/bin:$PATH
         unset CARGO_TARGET_DIR; make install PREFIX=/opt/sguard UNIT_DIR=/etc/systemd/system DESTDIR=$PWD/../staged; make deb
         dpkg-deb --contents target/packages/sguard-controller* | grep /opt/slurm/lib/slurm/job_submit_sguard.so
         mkdir ../out; tar -cC ../staged -f ../out/staged.tar ."
    );
    Outcome::of(
        Command::new("unshare")
            .args(["--mount", "bash", "-ec", &build])
            .arg(shipped(""))
            .current_dir(&dir),
    )
    .succeeds();

    let cluster = Cluster::without_sguard();
    bring_packages(&cluster, &dir.path().join("out"));
    cluster.admin(&move_slurm.replace("mount -t tmpfs -o mode=755 none /opt; ", ""));
    cluster.reconfigure("echo PluginDir=/opt/slurm/lib/slurm >>slurm.conf");
    cluster.admin("tar -xC / --no-overwrite-dir -f /data/packages/staged.tar; rm /usr/bin/s{acct,batch,cancel,control,info,queue,run}");
    cluster.admin(&format!("PATH=/opt/sguard/bin:$PATH; sguard init --starter=hipaa; {ENFORCE}; sguard enable --login login; sguard doctor --canary"));
}
