//! The sandbox itself, and the demo that runs in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sguard_e2e::{Cluster, Outcome, built, release, sandbox, wait_for};

/// The cgroup directories that a cluster has made on this machine.
fn cgroups(cluster: &Cluster) -> Vec<PathBuf> {
    let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", cluster.init)).unwrap();
    let name = mounts.split([' ', '/']).find(|word| word.starts_with("sguard-sandbox-")).unwrap();
    let places = ["", "freezer", "devices"]
        .map(|hierarchy| Path::new("/sys/fs/cgroup").join(hierarchy).join(name));
    let found: Vec<_> = places.into_iter().filter(|dir| dir.exists()).collect();
    assert!(!found.is_empty());
    found
}

/// A node's loop device, known by its use count, which the kernel raises on each attach and detach.
fn scratch_disk(cluster: &Cluster) -> (PathBuf, String) {
    let device =
        cluster.on("open1", "basename $(findmnt -no SOURCE /var/lib/sguard/scratch)").succeeds();
    let file = Path::new("/sys/block").join(device).join("diskseq");
    let sequence = fs::read_to_string(&file).unwrap();
    (file, sequence)
}

#[test]
fn a_command_has_the_launchers_streams_and_gives_it_its_status() {
    let mut piped = Command::new("sh");
    piped
        .args(["-c", "echo typed | \"$0\" -- sh -c 'cat; hostname; id -un; exit 7'"])
        .arg(built("sguard-sandbox"));
    let outcome = Outcome::of(&mut piped);
    assert_eq!(
        (outcome.status, outcome.stdout.as_str(), outcome.stderr.as_str()),
        (7, "typed\ncontroller\nroot", "")
    );
}

#[test]
fn a_command_that_is_missing_exits_with_127() {
    assert_eq!(Outcome::of(sandbox().args(["--", "no-such-program"])).status, 127);
}

#[test]
fn each_host_has_its_own_disks_and_network_and_the_machine_is_untouched() {
    let machine = || {
        [
            "/etc/passwd",
            "/etc/group",
            "/etc/hosts",
            "/etc/slurm/slurm.conf",
            "/proc/sys/kernel/hostname",
        ]
        .map(|file| fs::read(file).ok())
    };
    let before = machine();
    let cluster = Cluster::start();
    assert_eq!(
        cluster.admin("sinfo --noheader --format='%P %N %G %t'"),
        "open* open[1-2] gpu:2 idle\nsecure secure[1-2] gpu:2 idle"
    );
    assert_eq!(
        cluster.admin("id -Gn clinician analyst student"),
        "clinician clinical\nanalyst finance\nstudent"
    );
    cluster.user("student", "touch /data/{finance,public}/shared ~/shared").succeeds();
    cluster.admin("touch /vault/trial/shared");

    let local = "/tmp/own /var/tmp/own /dev/shm/own /run/own /var/lib/sguard/scratch/own";
    cluster.on("open1", &format!("touch {local} /usr/sguard-sandbox-test")).succeeds();
    cluster.on("open2", &format!("for file in {local}; do test ! -e $file; done; ls /vault/trial/shared /home/student/shared")).succeeds();
    let address =
        |host| cluster.on(host, "hostname -I | cut -d' ' -f1; ip route show default").succeeds();
    assert_eq!([address("open1"), address("login")], ["10.88.0.11", "10.88.0.2"]);
    assert!(machine() == before && !Path::new("/usr/sguard-sandbox-test").exists());
}

#[test]
fn slurm_confines_a_job_to_its_gpus_on_this_machines_cgroup_version() {
    let cluster = Cluster::start();
    let version = if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        "cgroup/v2"
    } else {
        "cgroup/v1"
    };
    cluster.admin(&format!("scontrol show config | grep 'CgroupPlugin *= {version}'"));
    let opened = cluster.user("student", "srun --gpus=1 cat /dev/nvidia0 /dev/nvidia1");
    opened.fails_with(&["nvidia0: No such device or address", "nvidia1: Operation not permitted"]);
}

#[test]
fn nothing_is_left_after_an_exit_or_ctrl_c_even_with_a_suspended_job() {
    for signal in [None, Some(Signal::SIGINT), Some(Signal::SIGTERM)] {
        let mut cluster = Cluster::start();
        let job = cluster.submit(
            "clinician",
            "--data-class=phi -o /dev/null --wrap='touch /data/phi/up; sleep 600'",
        );
        cluster.until(&format!("test -e /vault/trial/up; scontrol suspend {job}"));
        let (cgroups, (disk, sequence)) = (cgroups(&cluster), scratch_disk(&cluster));

        let stdin = cluster.launcher().stdin.take();
        match signal {
            Some(signal) => kill(Pid::from_raw(cluster.launcher().id() as i32), signal).unwrap(),
            None => drop(stdin),
        }
        let status = cluster.launcher().wait().unwrap().code();
        assert_eq!(status, Some(signal.map_or(1, |signal| 128 + signal as i32)));
        assert!(!cluster.path("/").exists() && !cgroups.iter().any(|dir| dir.exists()));
        wait_for("the loop device to go", || {
            (fs::read_to_string(&disk).ok()? != sequence).then_some(())
        });
    }
}

#[test]
fn after_kill_9_the_cluster_dies_and_the_next_sandbox_removes_its_cgroups() {
    let mut cluster = Cluster::start();
    let (cgroups, _stdin) = (cgroups(&cluster), cluster.launcher().stdin.take());
    cluster.launcher().kill().unwrap();
    wait_for("the cluster to die", || (!cluster.path("/").exists()).then_some(()));
    wait_for("its cgroups to go", || {
        drop(Cluster::without_sguard());
        (!cgroups.iter().any(|dir| dir.exists())).then_some(())
    });
}

#[test]
fn a_start_that_fails_half_way_ends_and_says_why() {
    // The sandbox installs what lies beside it, and here sguard-healthd is no program.
    let dir = tempfile::tempdir().unwrap();
    for file in fs::read_dir(built("")).unwrap().flatten().filter(|file| file.path().is_file()) {
        std::os::unix::fs::symlink(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    let (launcher, healthd) =
        (dir.path().join("sguard-sandbox"), dir.path().join("sguard-healthd"));
    [&launcher, &healthd].into_iter().try_for_each(fs::remove_file).unwrap();
    Outcome::of(Command::new("cp").arg(built("sguard-sandbox")).arg(&launcher)).succeeds();
    fs::write(&healthd, "#!/missing\n").unwrap();

    let failed = Outcome::of(Command::new(launcher).args(["--", "true"]));
    assert_eq!(failed.status, 125);
    failed.fails_with(&["cannot run sguard-healthd"]);
}

#[test]
fn wrong_use_is_answered_with_the_cause() {
    Outcome::of(sandbox().args(["--policy", "/missing.toml", "--", "true"]))
        .fails_with(&["/missing.toml"]);
    Outcome::of(sandbox().args(["--slurm", "19.05", "--", "true"]))
        .fails_with(&["22.05, 24.11, testing"]);
    Outcome::of(sandbox().args(["inject", "open1", "hot"])).fails_with(&["only inside a sandbox"]);
}

#[test]
fn a_wrong_host_or_fault_is_refused_with_the_right_ones() {
    let cluster = Cluster::without_sguard();
    cluster
        .on("controller", "sguard-sandbox inject login hot")
        .fails_with(&["not one of open1, open2, secure1, secure2"]);
    cluster
        .on("controller", "sguard-sandbox inject open1 cold")
        .fails_with(&["no fault \"cold\"", "xid=N"]);
    cluster
        .on("controller", "sguard-sandbox on mars -- true")
        .fails_with(&["not one of controller, backup, login"]);
}

#[test]
fn an_injected_xid_is_in_the_nodes_kernel_log() {
    let cluster = Cluster::without_sguard();
    let log = cluster
        .admin("sguard-sandbox inject open1 xid=79; sguard-sandbox on open1 -- cat /dev/kmsg");
    assert!(log.contains(";NVRM: Xid (PCI:0000:3b:00): 79,"), "{log}");
}

#[test]
fn the_demo_shows_what_it_says() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../demo");
    let shown = Outcome::of(
        sandbox()
            .args(release().map(|name| format!("--slurm={name}")))
            .args(["--", "./demo.sh"])
            .current_dir(tests),
    )
    .succeeds();
    assert!(shown.contains("record 3 was changed"), "{shown}");
}
