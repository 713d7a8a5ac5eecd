//! No job starts on a sensitive store that users reach outside jobs, and one command closes it.

use serde_json::Value;
use sguard_e2e::{Cluster, EXAMPLE_POLICY, PHI, without_source};

const CLOSE: &str = "sguard store close trial";
const WITH_LOGIN: &str = "sguard store close trial --login login";
const READ: &str = "cat /data/phi/record";

/// Runs the command, and waits until the plugin knows the policy that it has written.
fn close(cluster: &Cluster, options: &str) -> Value {
    cluster.edit_policy(&format!("{CLOSE} --json {options} >/tmp/closed"));
    serde_json::from_str(&cluster.admin("cat /tmp/closed")).unwrap()
}

fn open_stores(cluster: &Cluster) -> Vec<String> {
    let (report, _) = cluster.report();
    let open =
        report["exceptions"].as_array().unwrap().iter().filter(|it| it["kind"] == "open_store");
    open.map(|it| it["text"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_open_store_starts_no_job_until_it_is_closed_by_a_rename() {
    let cluster = Cluster::with_policy(&without_source(EXAMPLE_POLICY, ""));
    let inode = cluster.admin("echo MARKER >/data/phi/record; stat -c %i /data/phi/record");
    assert_eq!(cluster.user("student", READ).succeeds(), "MARKER");
    cluster.srun("clinician", PHI, READ).fails_with(&["job refused", "open outside jobs", CLOSE]);
    cluster.srun("student", "", READ).fails_with(&["Permission denied"]);
    assert!(cluster.admin("sguard policy check").contains(CLOSE));
    cluster.on("login", "sguard doctor --only stores").fails_with(&[CLOSE]);

    cluster.user("student", "sguard status").fails_with(&["class \"phi\": store \"trial\"", CLOSE]);
    assert!(cluster.user("clinician", "sguard classes").succeeds().contains(CLOSE));
    assert!(!cluster.user("student", "sguard classes").succeeds().contains(CLOSE));

    // A shell that is in the store would stay in it.
    cluster.user("student", "cd /data/phi; sleep 600 &>/dev/null & echo $! >~/pid").succeeds();
    cluster.on("controller", CLOSE).fails_with(&["is not closed", "would keep its access"]);
    cluster
        .user("student", "kill $(cat ~/pid); tail --pid=$(cat ~/pid) -s 0.05 -f /dev/null")
        .succeeds();
    assert_eq!(close(&cluster, "--login login")["moved_by"], "rename");
    cluster.user("student", "sguard status").succeeds();
    assert_eq!(cluster.admin("stat -c %i /data/sguard-vault/trial/record"), inode);
    cluster
        .user("student", &format!("{READ} /data/sguard-vault/trial/record"))
        .fails_with(&["No such file", "Permission denied"]);
    cluster.user("student", "touch /data/phi/stray").fails_with(&["Permission denied"]);
    assert_eq!(cluster.batch("", "cat record"), "MARKER");
    assert_eq!(cluster.record("command", "\"trial\" is closed")["sguard.stores"][0], "trial");

    cluster.admin("chmod 1777 /data");
    assert!(!cluster.admin(WITH_LOGIN).contains("warning"));
    let said = cluster.admin(&format!("chmod 0775 /data; {WITH_LOGIN}; chmod 0755 /data"));
    assert_eq!(
        said.matches("in the store's place: /data can be written by others").count(),
        1,
        "{said}"
    );

    // A source that is not closed on the node stops the job there. The command mends it, or says how.
    let bind = "mkdir /mnt/again; mount --bind /data/sguard-vault/trial /mnt/again";
    for (opening, place, mending) in [
        ("chmod 711 /data/sguard-vault", "/data/sguard-vault/trial", None),
        (
            bind,
            "/mnt/again",
            Some(("on secure1 the store is still open at /mnt/again", "umount /mnt/again")),
        ),
        ("touch /data/phi/left", "/data/phi", Some(("both its `path`", "rm /data/phi/left"))),
    ] {
        cluster.on("secure1", opening).succeeds();
        cluster
            .assert_cannot_start_on("secure1", &[&format!("open outside jobs at {place},"), CLOSE]);
        if let Some((said, mending)) = mending {
            cluster.on("controller", WITH_LOGIN).fails_with(&[said]);
            cluster.on("secure1", mending).succeeds();
        }
        cluster.admin(WITH_LOGIN);
        cluster.retry_on("secure1");
    }
    cluster.admin("test ! -e /data/sguard-vault/trial/ran");
    ["secure1", "secure2"].iter().for_each(|node| cluster.until_back(node));
    cluster.srun("clinician", &format!("{PHI} -w secure1"), "true").succeeds();
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_store_that_its_server_closes_is_an_exception_and_its_mount_can_be_moved() {
    let keys = "closed_by_server = true\nmount_point = \"/data/phi\"";
    let cluster = Cluster::with_policy(&without_source(EXAMPLE_POLICY, keys));
    // A bind on each host stands in for an export.
    cluster.admin(
        "install -d -m 700 /srv/filer; mkdir -m 777 /srv/filer/trial; echo MARKER >/srv/filer/trial/record
         echo '/srv/filer/trial /data/phi none bind 0 0' >/etc/fstab
         for host in login secure1 secure2; do ssh $host 'mount --make-shared /data; mount /data/phi'; done",
    );
    assert_eq!(cluster.user("student", READ).succeeds(), "MARKER");
    cluster
        .on("login", "sguard doctor --only stores")
        .fails_with(&["though it has `closed_by_server`"]);
    cluster.on("secure1", "sguard doctor --only stores").succeeds();
    assert!(open_stores(&cluster).concat().starts_with("store \"trial\" has closed_by_server"));

    let job = cluster.allocate("clinician", PHI);
    cluster.on("controller", CLOSE).fails_with(&["with --login"]);
    cluster.on("controller", WITH_LOGIN).fails_with(&[&format!("job {job} may use it")]);
    cluster.cancel(job);
    // This host has the line in fstab but not the mount, and a /vault as a boot would make it.
    cluster.on("open1", "mount -t tmpfs -o mode=755 none /vault").succeeds();
    assert_eq!(close(&cluster, "--login login")["moved_by"], "remount");
    assert_eq!(cluster.on("open1", "stat -c %U:%a /vault").succeeds(), "root:700");
    assert_eq!(close(&cluster, "--login login")["moved_by"], Value::Null);
    assert_eq!(cluster.admin("cat /etc/fstab"), "/srv/filer/trial /vault/trial none bind 0 0");
    cluster
        .user("student", &format!("{READ} /vault/trial/record"))
        .fails_with(&["No such file", "Permission denied"]);
    cluster
        .srun("clinician", &format!("{PHI} --nodes=2"), "grep -q MARKER /data/phi/record")
        .succeeds();
    assert_eq!(open_stores(&cluster), [""; 0]);
}

#[test]
fn a_store_is_not_called_closed_while_a_users_process_has_kept_its_access() {
    let cluster = Cluster::start();
    // This job is where it should be.
    cluster.submit("clinician", &format!("{PHI} -D /data/phi --wrap='touch ran; sleep 600'"));
    cluster.until("test -e /vault/trial/ran");
    cluster.on("controller", CLOSE).fails_with(&["NOT closed", "with --login"]);

    let shell = "cd /vault/trial; exec sleep 600";
    // Over a directory that is a mount on the host too.
    let container = "exec unshare -rm sh -c 'mount --bind /vault/trial /data; exec sleep 600'";
    for way_in in [shell, container] {
        cluster.on("login", "chmod 755 /vault").succeeds();
        let start = format!(
            "({way_in}) &>/dev/null & until grep -q sleep /proc/$!/comm; do sleep 0.05; done; echo $!"
        );
        let process = cluster.user("student", &start).succeeds();
        let kept = format!("on login the store is still open to process {process} of uid");
        cluster.on("controller", WITH_LOGIN).fails_with(&[&kept]);
        cluster.user("student", "ls /vault/trial").fails_with(&["Permission denied"]);
        cluster.user("student", &format!("kill {process}")).succeeds();
        cluster.until(WITH_LOGIN);
    }

    let script = "touch began; until cd /vault/trial; do sleep 0.1; done; touch inside; sleep 600";
    let ordinary =
        cluster.submit("student", &format!("-w open1 -D /home/student --wrap='{script}'"));
    cluster.until("test -e /home/student/began && chmod 755 /vault && test -e /vault/trial/inside");
    cluster
        .on("controller", WITH_LOGIN)
        .fails_with(&["on open1 the store is still open to process"]);
    cluster.cancel(ordinary);
    cluster.until(WITH_LOGIN);
}
