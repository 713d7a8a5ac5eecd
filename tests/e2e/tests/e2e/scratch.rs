//! Each kind of scratch, and what a job can leave in it to mislead root.

use serde_json::Value;
use sguard_e2e::{BACK_ENDS, Cluster, MARKER};

const UNCONFINED: &str =
    "confine = false\nisolation = \"shared\"\negress = \"any\"\nconsole = \"any\"";

/// Runs a job with a marker, and gives the receipt of its scratch.
fn wiped(cluster: &Cluster, class: &str) -> Value {
    let job = cluster.marked_job(class, "secure1");
    let holder = cluster.on("secure1", &format!("basename /var/lib/sguard/scratch/{job}.0-*/"));
    cluster.cancel(job);
    cluster.assert_clean("secure1");
    let devices = cluster.on("secure1", "cat /sys/block/*/{loop/backing_file,dm/name}").stdout;
    assert!(!devices.contains(&holder.succeeds()), "{devices}");
    cluster.receipt(job)["scratch"].take()
}

#[test]
fn each_back_end_leaves_no_marker_and_is_named_in_the_receipt() {
    let methods = [
        ("fscrypt", "fscrypt-key-removal"),
        ("fscrypt-image", "fscrypt-key-removal"),
        ("memory", "memory-freed"),
        ("overwrite", "overwrite-best-effort"),
        ("overwrite", "overwrite-best-effort"),
    ];
    for keys in ["", UNCONFINED] {
        let cluster = Cluster::with_back_ends(keys);
        for ((class, _), (back_end, method)) in BACK_ENDS.into_iter().zip(methods) {
            let receipt = wiped(&cluster, class);
            assert_eq!([&receipt["back_end"], &receipt["method"]], [back_end, method]);
            assert_ne!(receipt["already_absent"], true);
            assert_eq!(cluster.leaks("secure1"), [false, false], "{class}");
        }
        cluster.record("wipe", "scratch overwritten, as a best effort");
        assert_eq!(wiped(&cluster, "plain")["method"], "unlink");
        assert_eq!(cluster.leaks("secure1"), [true, false]);
    }
}

#[test]
#[ignore = "needs the device mapper; `make test-vm` runs it"]
fn dm_crypt_leaves_no_marker() {
    let table = "[scratch]\nmethods = [\"dm-crypt\"]\nmax_size = \"64M\"";
    let cluster = Cluster::with_phi("", table);
    let receipt = wiped(&cluster, "phi");
    assert_eq!([&receipt["back_end"], &receipt["method"]], ["dm-crypt", "dm-crypt-key-removal"]);
    assert_eq!(receipt["already_absent"], false);
    assert_eq!(cluster.leaks("secure1"), [false, false]);
}

#[test]
#[ignore = "needs the device mapper; `make test-vm` runs it"]
fn dm_crypt_counts_its_key_as_gone_only_with_its_mapping() {
    let table = "[scratch]\nmethods = [\"dm-crypt\"]\nmax_size = \"64M\"";
    let cluster = Cluster::with_phi("", table);
    let job = cluster.marked_job("phi", "secure1");
    cluster.step(job, "head -c 70M /dev/zero >/tmp/big").fails_with(&["No space left"]);
    // Through the mapping it is in clear text, for as long as anything keeps that open.
    let hold = format!(
        "exec </dev/mapper/sguard-*; grep -aq {MARKER} /dev/mapper/sguard-*; sleep 600 <&0 &>/dev/null & echo $!"
    );
    let holder = cluster.on("secure1", &hold).succeeds();
    cluster.cancel(job);
    cluster.wait_for_reason("secure1", "still has files open");
    cluster
        .on("secure1", &format!("kill {holder}; sguard wipe; test ! -e /dev/mapper/sguard-*"))
        .succeeds();
    assert_eq!(cluster.leaks("secure1"), [false, false]);
}

#[test]
fn a_node_takes_the_next_back_end_that_meets_the_class_and_holds_the_job_to_its_limit() {
    let table = "[scratch]\npath = \"/var/lib/sguard/on-tmpfs\"\nmethods = [\"fscrypt\", \"overwrite\", \"fscrypt-image\", \"memory\"]";
    let cluster = Cluster::with_phi("", table);
    let phi = "--data-class=phi -w secure1";
    let method =
        || cluster.srun("clinician", phi, "sguard status --json | grep _method").succeeds();
    let fill = || cluster.srun("clinician", phi, "sguard status; head -c 40M /dev/zero >/tmp/big");
    assert!(method().contains("fscrypt-image"));
    fill().succeeds();

    cluster.edit_policy("sed -i 's/^sensitive.*/&\\nmax_scratch = \"32m\"/' sguard.toml");
    fill().fails_with(&["at most 32M", "No space left"]);
    // Only a try shows that this one does not work.
    cluster.on("secure1", "mount --bind /bin/false /usr/sbin/mkfs.ext4").succeeds();
    assert!(method().contains("memory"));
    let start = cluster.record("start", "scratch in memory");
    assert_eq!(
        start["sguard.details"]["scratch"]["holder"]["passed_over"][0],
        "fscrypt-image: mkfs.ext4 failed: "
    );
    fill().fails_with(&["at most 32M", "No space left"]);
    let has_noswap =
        cluster.on("secure1", "mkdir /tmp/try; mount -t tmpfs -o noswap none /tmp/try").status == 0;
    assert_eq!(
        cluster.srun("clinician", phi, "grep ' /tmp .*noswap' /proc/mounts").status == 0,
        has_noswap
    );

    cluster.edit_policy("sed -i 's/, \"memory\"//' sguard.toml");
    cluster.srun("clinician", phi, "true").fails_with(&["fscrypt-image: mkfs.ext4 failed"]);
    cluster.retry_on("secure1");
    cluster.assert_clean("secure1");
    cluster.until("test -z \"$(sguard-sandbox on secure1 -- ls /var/lib/sguard/on-tmpfs)\"");
}

#[test]
fn what_a_job_has_written_to_an_image_is_kept_when_the_disk_under_it_fills() {
    let scratch = "[scratch]\npath = \"/var/lib/sguard/small\"\nmethods = [\"fscrypt-image\"]";
    let cluster = Cluster::with_phi(sguard_e2e::WHOLE_NODES, scratch);
    let on_node =
        |script: &str| cluster.on("secure1", &format!("cd /var/lib/sguard/small; {script}"));
    let small =
        "mkdir /var/lib/sguard/small; truncate -s 120M /tmp/disk; mkfs.ext4 -q -b 4096 /tmp/disk
        mount -o loop /tmp/disk /var/lib/sguard/small";
    cluster.on("secure1", small).succeeds();
    let write = "head -c 40M /dev/urandom >/tmp/new; sync /tmp/new";
    // The second job has no limit either, and gets the blocks of the first.
    for is_reserved in [true, false] {
        let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
        cluster.step(job, "test $(df -BM --output=size /tmp | tr -dc 0-9) -gt 60").succeeds();
        on_node("fstrim ./*-*/ || true").succeeds();
        if !is_reserved {
            on_node("fallocate --punch-hole --offset 20M --length 70M ./*.image").succeeds();
        }
        on_node("cat /dev/zero >filler").fails_with(&["No space left"]);
        let wrote = cluster.step(job, write);
        assert_eq!(wrote.status == 0, is_reserved, "{}", wrote.stderr);
        // `head` has been told that all is well either way.
        assert!(!wrote.stderr.contains("head:"), "{}", wrote.stderr);
        on_node("rm filler").succeeds();
        cluster.cancel(job);
    }
}

/// Adds a key to its process's keyring, as one in any other would outlast the sandbox.
const KEYRING: &str = r#"#!/usr/bin/python3
import ctypes, os, platform, sys
add_key = {"x86_64": 248, "aarch64": 217}[platform.machine()]
libc = ctypes.CDLL(None, use_errno=True)
if libc.syscall(add_key, b"user", b"note", b"secret", ctypes.c_size_t(6), -2) < 0:
    sys.exit(os.strerror(ctypes.get_errno()))
"#;

#[test]
fn a_confined_job_leaves_nothing_in_a_keyring() {
    let cluster = Cluster::start();
    cluster.write("/data/public/add-key", KEYRING);
    let add =
        |class| cluster.srun("clinician", &format!("--data-class={class}"), "/data/public/add-key");
    add("public").succeeds();
    add("phi").fails_with(&["Function not implemented"]);
}

/// All that could show a touch of the files outside the job's scratch.
const OUTSIDE: &str = "cd /var/lib/sguard/scratch/outside; find . -printf '%p %U %m %s\\n' | sort
    cat file linked inner/file; lsattr linked; findmnt -no FSTYPE inner";

#[test]
fn nothing_in_scratch_leads_root_outside_it_or_keeps_it_there() {
    let cluster = Cluster::with_back_ends(UNCONFINED);
    let outside = "cd /var/lib/sguard/scratch; mount --make-shared .; mkdir -p outside/inner
        mount -t tmpfs none outside/inner; cd outside; echo kept | tee file linked inner/file; chown -R clinician .";
    cluster.on("secure1", outside).succeeds();
    let by_user = r#"cd $SGUARD_SCRATCH; ln -s ../outside link; ln -s ../outside/file file-link; mkfifo fifo
        mkdir -p closed/closed mounted fixed; touch closed/closed/x fixed/x on-file -- -rf $'new\nline' $'\xff' '*'
        chmod 0 closed/closed/x closed/closed closed; truncate -s 1T sparse; seq 2000 | xargs touch
        python3 -c 'import os
for _ in range(10000): os.mkdir("d"); os.chdir("d")'"#;
    for class in ["plain", "overwrite", "fscrypt"] {
        let job = cluster.marked_job(class, "secure1");
        cluster.step(job, by_user).succeeds();
        let by_root = format!(
            "cd /var/lib/sguard/scratch; data=$(ls -d {job}.0-*/data || echo {job}.0)
             chattr -i outside/linked; test {class} = fscrypt || {{ ln outside/linked $data/; chattr +i $data/fixed/x; }}
             chattr +i outside/linked $data/fixed; chattr +a $data/dir
             mount --rbind outside {job}.0/mounted; mount --bind outside/file {job}.0/on-file; mount --bind outside {job}.0"
        );
        cluster.on("secure1", &by_root).succeeds();
        let before = cluster.on("secure1", OUTSIDE).succeeds();
        cluster.cancel(job);
        assert_eq!(cluster.reason("secure1"), "none", "{class}");
        cluster
            .until("test \"$(sguard-sandbox on secure1 -- ls /var/lib/sguard/scratch)\" = outside");
        assert_eq!(cluster.on("secure1", OUTSIDE).succeeds(), before, "{class}");
    }
    assert_eq!(cluster.receipt(2)["scratch"]["files_linked_outside"], 1);
    // What the usual epilog does.
    let usual = "cd /var/lib/sguard/scratch; mkdir -p job/mounted; mount --bind outside job/mounted; rm -rf job";
    cluster.on("secure1", &format!("{usual} || ls outside/file")).fails_with(&["No such file"]);
}

/// Swaps directories of the scratch with a symlink, and moves them out, fills them, and moves them in.
const RENAMER: &str = r#"#!/usr/bin/python3
import os, sys
inside, outside = os.open(sys.argv[1], 0), os.open("/var/lib/sguard/scratch/outside", 0)
for n in range(200):
    os.mkdir(f"{n}", dir_fd=inside)
    for m in range(20): os.mknod(f"{n}/{m}", dir_fd=inside)
print("renaming", flush=True)
while True:
    for n in range(200):
        try:
            os.rename(f"{n}", f"{n}", src_dir_fd=inside, dst_dir_fd=outside)
            os.symlink("../outside", f"{n}", dir_fd=inside)
            os.rename("kept", f"{n}/kept", src_dir_fd=outside, dst_dir_fd=outside)
            os.rename(f"{n}/kept", "kept", src_dir_fd=outside, dst_dir_fd=outside)
            os.unlink(f"{n}", dir_fd=inside)
            os.rename(f"{n}", f"{n}", src_dir_fd=outside, dst_dir_fd=inside)
        except OSError: print("stopped", flush=True); sys.exit()
"#;

#[test]
fn another_job_that_renames_while_root_deletes_runs_on_and_misleads_nobody() {
    let cluster = Cluster::with_back_ends(UNCONFINED);
    cluster.write("/data/public/renamer", RENAMER);
    let outside = "cd /var/lib/sguard/scratch; mkdir -p outside/kept; touch outside/kept/file; chown -R clinician outside";
    cluster.on("secure1", outside).succeeds();
    let staying = cluster.marked_job("plain", "secure1");
    for _ in 0..3 {
        let leaving = cluster.allocate("clinician", "--data-class=plain -w secure1");
        let (log, dir) =
            (format!("/data/public/{leaving}"), format!("/var/lib/sguard/scratch/{leaving}.0"));
        let start = format!(
            "srun --jobid={staying} --overlap /data/public/renamer {dir} &>{log} </dev/null &"
        );
        cluster.user("clinician", &start).succeeds();
        cluster.until(&format!("grep renaming {log}"));
        cluster.cancel(leaving);
        cluster.until(&format!("grep stopped {log}"));
        let check = format!(
            "test ! -e {dir}; cd /var/lib/sguard/scratch/outside; ls kept/file; rm -rf [0-9]*"
        );
        cluster.on("secure1", &check).succeeds();
    }
    assert_eq!(
        (cluster.reason("secure1"), cluster.job(staying, "State")),
        ("none".into(), "RUNNING".into())
    );
}

/// Starts a process of `user`'s in `dir` on secure1, outside any job. Gives its id.
fn hold(cluster: &Cluster, user: &str, dir: &str) -> String {
    let script = format!(
        "cd {dir}; setpriv --reuid={user} sleep 600 &>/dev/null & until grep -q sleep /proc/$!/comm; do :; done; echo $!"
    );
    cluster.on("secure1", &script).succeeds()
}

fn is_alive(cluster: &Cluster, pid: &str) -> bool {
    cluster.on("secure1", &format!("test -e /proc/{pid}/exe")).status == 0
}

#[test]
fn the_owners_stray_process_is_killed_first() {
    let cluster = Cluster::with_back_ends(UNCONFINED);
    let bystander = hold(&cluster, "clinician", "/tmp");
    for class in ["fscrypt", "fscrypt-image", "memory"] {
        let job = cluster.marked_job(class, "secure1");
        let stray = hold(&cluster, "clinician", &format!("/var/lib/sguard/scratch/{job}.0/dir"));
        // As a container has: a copy of the node's mounts, which no unmount reaches.
        cluster.start_daemon("secure1", "unshare --mount sleep 600");
        cluster.cancel(job);
        assert_eq!(cluster.receipt(job)["processes_killed"], 1);
        assert!(!is_alive(&cluster, &stray) && is_alive(&cluster, &bystander));
    }
    let job = cluster.marked_job("fscrypt", "secure1");
    let headless = "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[600]).start(); ctypes.CDLL(None).pthread_exit(0)";
    let start = format!(
        "cd /var/lib/sguard/scratch/{job}.0; setpriv --reuid=clinician /usr/bin/python3 -c '{headless}' &>/dev/null &
         until grep -q zombie /proc/$!/status; do :; done"
    );
    cluster.on("secure1", &start).succeeds();
    cluster.cancel(job);
    assert_eq!(cluster.receipt(job)["processes_killed"], 1);
    cluster.assert_clean("secure1");
}

#[test]
fn anybody_elses_process_in_scratch_is_named_and_not_killed() {
    let cluster = Cluster::with_back_ends(UNCONFINED);
    let job = cluster.marked_job("memory", "secure1");
    let of_root = hold(&cluster, "root", &format!("/var/lib/sguard/scratch/{job}.0"));
    cluster.cancel(job);
    cluster.wait_for_reason("secure1", &format!("process {of_root} still has files open"));
    cluster.on("secure1", &format!("sguard wipe --abandon {job} --reason=backup")).succeeds();
    assert!(is_alive(&cluster, &of_root));
    cluster.undrain("secure1");
    cluster.assert_clean("secure1");
}

#[test]
fn a_process_that_cannot_be_killed_drains_the_node_until_it_is_gone() {
    let cluster = Cluster::with_back_ends(UNCONFINED);
    let job = cluster.marked_job("fscrypt", "secure1");
    // A write to a frozen file system ignores every signal.
    let stuck = format!(
        "cd /tmp; truncate -s 16M image; mkfs.ext4 -q image; mkdir frozen; mount -o loop image frozen; chmod 777 frozen
         trap 'fsfreeze --unfreeze /tmp/frozen' EXIT; fsfreeze --freeze frozen
         env --chdir=/var/lib/sguard/scratch/{job}.0 setpriv --reuid=clinician touch /tmp/frozen/file &>/dev/null &
         until grep -q touch /proc/$!/comm && grep -q 'disk sleep' /proc/$!/status; do :; done; scancel {job}
         timeout 60 sh -c \"until sinfo -R --format=%E | grep 'process $! does not end'; do sleep 0.1; done\""
    );
    cluster.on("secure1", &stuck).succeeds();
    assert_eq!(cluster.record("wipe", "does not end")["event.outcome"], "failure");
    let done = cluster.on("secure1", "sguard wipe --json").succeeds();
    let done: Value = serde_json::from_str(&done).unwrap();
    assert_eq!(done["clean"], true);
    assert_eq!(cluster.receipt(job)["scratch"]["method"], "fscrypt-key-removal");
}

#[test]
fn a_volume_that_lives_on_out_of_sight_is_not_called_gone() {
    let cluster = Cluster::with_back_ends("");
    let jobs = [("fscrypt-image", "secure1"), ("memory", "secure2")].map(|(class, node)| {
        let job = cluster.marked_job(class, node);
        let hold = format!(
            "cd /var/lib/sguard/scratch; mkdir /tmp/other; mount --bind {job}.0.private /tmp/other
             sleep 600 </tmp/other/scratch/dir/file &>/dev/null & until test -f /proc/$!/fd/0; do :; done
             umount --lazy /tmp/other; echo $!"
        );
        (job, node, cluster.on(node, &hold).succeeds())
    });
    cluster.admin("scancel --user=clinician");
    for (job, node, holder) in jobs {
        cluster.wait_for_reason(node, "still has files open");
        cluster
            .on(node, &format!("grep {MARKER} /proc/{holder}/fd/0; kill {holder}; sguard wipe"))
            .succeeds();
        // By the admin, or by the daemon if it was trying again just then.
        assert_ne!(cluster.receipt(job)["by"], "epilog");
    }
}

#[test]
fn the_node_is_released_when_the_key_is_gone_and_the_ciphertext_goes_afterwards() {
    let cluster = Cluster::start();
    let job = cluster.marked_job("phi", "secure1");
    cluster
        .step(job, "head -c 80M /dev/zero | tee /tmp/written >/tmp/unwritten; sync /tmp/written")
        .succeeds();
    let signal = |name| format!("kill -{name} $(cat /run/sguard/sguard-healthd.pid)");
    let files =
        || cluster.on("secure1", "find /var/lib/sguard/scratch -type f -size +0").succeeds();
    assert!(files().contains("dir/file"));
    cluster.on("secure1", &signal("STOP")).succeeds();
    cluster.cancel(job);
    let left = files();
    assert!(left.lines().count() >= 1 && !left.contains("dir/file"), "{left}");
    cluster
        .on("secure1", &format!("cat {}", left.lines().next().unwrap()))
        .fails_with(&["key not available"]);
    assert!(cluster.on("secure1", "sguard status").succeeds().contains("still to be deleted"));
    cluster.on("secure1", &signal("CONT")).succeeds();
    cluster.assert_clean("secure1");
}
