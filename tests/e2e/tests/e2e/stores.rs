//! Which stores a job sees, and which it may write to.

use sguard_e2e::{Cluster, EXAMPLE_POLICY, PHI, QUICK_HEALTH, without_source};

const NOTICE: &str = "README-use--data-class-or-sguard-shell.txt";

fn with_source() -> Cluster {
    let cluster = Cluster::start();
    cluster.admin("echo MARKER >/vault/trial/record");
    cluster
}

/// The example and `tables`, with the data at its path, where other jobs have it covered.
fn in_place(tables: &str) -> String {
    without_source(EXAMPLE_POLICY, "closed_by_server = true") + tables
}

/// The ways by which a job of the clinician's reads the patient's record.
fn ways_in(cluster: &Cluster, options: &str) -> String {
    let script = r#"
        try() { if bash -c "$2" 2>/dev/null | grep -q MARKER; then echo $1; fi; }
        try direct 'cat /data/phi/scans/record'
        try symlink 'cat ~/link'
        try second-mount 'cat /mnt/again/phi/scans/record'
        try part-mount 'cat /mnt/scans/record'
        try own-namespace 'unshare -Urm sh -c "umount -l /data/phi; mount --bind /data /data; cat /data/phi/scans/record"'"#;
    cluster.srun("clinician", options, script).succeeds().replace('\n', " ")
}

#[test]
fn a_sensitive_store_is_hidden_from_other_classes_unless_it_is_only_observed() {
    let policy = in_place("").replace(r#"["open"]"#, r#"["open", "secure"]"#);
    let cluster = Cluster::with_policy(&policy);
    cluster.admin(
        "mkdir -p /data/phi/scans /mnt/{again,scans}; echo MARKER >/data/phi/scans/record
         ln -s /data/phi/scans/record ~clinician/link",
    );
    for node in ["open1", "secure1"] {
        cluster
            .on(node, "mount --bind /data /mnt/again; mount --bind /data/phi/scans /mnt/scans")
            .succeeds();
    }
    let all = "direct symlink second-mount part-mount own-namespace";
    assert_eq!(ways_in(&cluster, "--data-class=phi -w secure1"), all);
    assert_eq!(ways_in(&cluster, "-w open1"), "");
    assert_eq!(ways_in(&cluster, "-p secure -w secure1"), "");
    let dirs = "/data/phi /data/public /mnt/again/public /data/finance /home/clinician";
    assert_eq!(cluster.writable("-w open1", dirs), dirs.replace("/data/phi ", ""));

    let as_input = cluster.submit("clinician", "--input=/data/phi/scans/record --wrap=cat");
    assert_eq!(cluster.finish(as_input), "FAILED");
    assert!(cluster.job(as_input, "admin_comment").contains("input file could not be opened"));
    let forgot_class = cluster.user("clinician", "sbatch --chdir=/data/phi --wrap=true");
    forgot_class.fails_with(&[r#"is in a store of class "phi""#, "use --data-class=phi"]);

    cluster.edit_policy("sed -i 's/^sensitive = true/&\\nmode = \"observe\"/' sguard.toml");
    assert_eq!(ways_in(&cluster, "-w open1"), all);
}

#[test]
fn a_class_that_reads_a_store_cannot_write_to_it_by_any_path() {
    let reader = "[class.lab]\npartitions = [\"open\"]\nreads = [\"public\"]\n";
    let cluster = Cluster::with_phi("", reader);
    cluster.admin("echo shared >/data/public/genome; mkdir /mnt/again");
    cluster.on("open1", "mount --bind /data /mnt/again").succeeds();
    let dirs = "/data/public /mnt/again/public /data/finance";
    for (options, writable) in
        [("-w open1", dirs), ("--data-class=lab -w open1", "/data/finance"), (PHI, "")]
    {
        assert_eq!(
            cluster.srun("clinician", options, "cat /data/public/genome").succeeds(),
            "shared"
        );
        assert_eq!(cluster.writable(options, dirs), writable, "{options}");
    }
}

#[test]
fn a_store_with_a_source_appears_only_inside_entitled_jobs() {
    let cluster = with_source();
    cluster
        .finish(cluster.submit("clinician", "--data-class=phi -D /data/phi --wrap='cat record'"));
    assert_eq!(
        cluster.admin("cat /vault/trial/slurm-1.out; ls -A /data/phi"),
        format!("MARKER\n{NOTICE}")
    );
    let from_within =
        "cd /data/phi; sbatch --quiet --wait --data-class=phi --wrap='cp record copy'";
    cluster.user("clinician", from_within).succeeds();
    assert_eq!(cluster.admin("cat /vault/trial/copy"), "MARKER");
    cluster.user("clinician", "touch /data/phi/stray").fails_with(&["Permission denied"]);
    let look = "cat /data/phi/record /vault/trial/record";
    cluster.user("clinician", look).fails_with(&["No such file", "Permission denied"]);
    cluster.srun("clinician", "", look).fails_with(&["No such file", "Permission denied"]);
    // A source that is open by mistake is covered like any store.
    cluster.admin("chmod 755 /vault");
    assert_eq!(cluster.user("clinician", "cat /vault/trial/record").succeeds(), "MARKER");
    cluster.srun("clinician", "", "cat /vault/trial/record").fails_with(&["Permission denied"]);
}

#[test]
fn a_store_with_a_source_costs_other_jobs_no_namespace() {
    let cluster = with_source();
    let namespace = "readlink /proc/self/ns/mnt";
    let of_node = cluster.on("open1", namespace).succeeds();
    assert_eq!(cluster.srun("student", "-w open1", namespace).succeeds(), of_node);
}

#[test]
fn a_store_that_is_not_mounted_stops_the_job_with_the_cause() {
    let cluster = Cluster::with_policy(&(in_place("") + QUICK_HEALTH));
    let refused = |text| cluster.assert_cannot_start_on("secure1", &[text]);
    cluster.admin("echo 'filer:/trial /data/phi nfs defaults' >/etc/fstab");
    refused("is missing or not mounted: nothing is mounted at /data/phi");
    cluster.admin(": >/etc/fstab");
    cluster.edit_policy(
        "sed -i 's,^path = \"/data/public\",&\\nmount_point = \"/data/public\",' sguard.toml",
    );
    refused("is missing or not mounted: nothing is mounted at /data/public");
    cluster.edit_policy("sed -i 's,^mount_point = .*,mount_point = \"/data\",' sguard.toml");
    cluster.until_back("secure1");
    cluster.srun("clinician", &format!("{PHI} -w secure1"), "true").succeeds();
}

#[test]
fn a_store_that_is_missing_or_a_users_symlink_stops_the_job_with_the_cause() {
    let cluster = Cluster::with_policy(&(in_place("") + QUICK_HEALTH));
    cluster.admin("rmdir /data/phi; ln -s ~clinician /data/phi; chown -h clinician /data/phi");
    cluster.assert_cannot_start_on("secure1", &["/data/phi is a symlink that root does not own"]);
    cluster.srun("clinician", "", "ls /data/phi/").fails_with(&["Permission denied"]);
    cluster.admin("rm /data/phi");
    cluster.assert_cannot_start_on("secure1", &["cannot find /data/phi: No such file"]);
    cluster.srun("student", "", "true").succeeds();
}

#[test]
fn studies_of_one_class_stay_apart_and_write_nowhere_wider() {
    let store = |name: &str, key: &str| {
        format!(
            "[store.{name}]\npath = \"/data/phi/{name}\"\nclass = \"phi\"\nclosed_by_server = true\n{key}\n"
        )
    };
    let stores = [
        store("heart", "accounts = [\"Heart\"]"),
        store("lung", "accounts = [\"lung\"]"),
        store("eye", "groups = [\"eye\"]"),
        store("ear", "groups = [\"ear\"]"),
    ];
    let cluster = Cluster::with_policy(&in_place(&stores.concat()));
    cluster.admin("cd /data/phi; for it in heart lung eye ear .; do mkdir -pm 777 $it; basename $it >$it/name; done");
    let access = |options: &str| {
        let options = format!("{PHI} {options}");
        let read = cluster.srun(
            "clinician",
            &options,
            "cat /data/phi/{.,heart,lung,eye,ear}/name 2>/dev/null | xargs",
        );
        let written = cluster.writable(&options, "/data/phi/{.,heart,lung,eye,ear}");
        format!("reads {}, writes {}", read.succeeds(), written.replace("/data/phi/", ""))
    };
    assert_eq!(access(""), "reads ., writes .");
    assert_eq!(access("-A heart"), "reads . heart, writes heart");
    let to_all =
        cluster.user("clinician", "sbatch --data-class=phi -A heart -D /data/phi --wrap=true");
    to_all.fails_with(&["use --chdir=/data/phi/heart, or submit from your home"]);

    cluster.admin("printf 'eye:x:30001:clinician\\near:x:30002:clinician\\n' >>/etc/group");
    cluster.until(
        "runuser -u clinician -- sbatch --test-only --data-class=phi -D /data/phi/eye --wrap=true",
    );
    assert_eq!(access(""), "reads . eye ear, writes ");
    assert_eq!(access("--chdir=/data/phi/eye"), "reads . eye, writes eye");
}

#[test]
fn a_study_within_another_store_cannot_be_moved_out_from_under_its_cover() {
    let study = "[store.heart]\npath = \"/data/phi/studies/heart\"\nclass = \"phi\"\naccounts = [\"heart\"]\nclosed_by_server = true";
    let cluster = Cluster::with_policy(&in_place(study));
    cluster.user("clinician", "mkdir -p /data/phi/studies/heart").succeeds();
    let rename = "mv /data/phi/studies /data/phi/old";
    cluster
        .srun("clinician", PHI, &format!("touch /data/phi/studies/new; {rename}"))
        .fails_with(&["busy"]);
    cluster.user("clinician", &format!("{rename}; test -e /data/phi/old/new")).succeeds();
    cluster
        .srun("clinician", PHI, "ls /data/phi/old/heart")
        .fails_with(&[r#"store "heart" is missing"#]);
}

#[test]
fn stores_with_sources_can_lie_one_within_the_other() {
    let study = |name: &str, path: &str, source: &str| {
        format!(
            "[store.{name}]\npath = \"/data/phi/{path}\"\nsource = \"/vault/{source}\"\nclass = \"phi\"\naccounts = [\"{name}\"]\n"
        )
    };
    let studies = [
        study("heart", "heart", "heart"),
        study("valve", "heart/valve", "valve"),
        study("lung", "lung", "trial/lung"),
    ];
    let cluster = Cluster::with_phi("", &studies.concat());
    cluster.admin("for it in trial heart valve trial/lung; do mkdir -pm 777 /vault/$it; basename $it >/vault/$it/name; done");
    for (account, reads, writes) in [
        ("heart", "trial heart", "/data/phi/heart"),
        ("valve", "trial valve", "/data/phi/heart/valve"),
        ("lung", "trial lung", "/data/phi/lung"),
        ("general", "trial", "/data/phi/"),
    ] {
        let (options, dirs) =
            (format!("{PHI} -A {account}"), "/data/phi/{,heart,heart/valve,lung}");
        assert_eq!(
            cluster
                .srun("clinician", &options, &format!("cat {dirs}/name 2>/dev/null | xargs"))
                .succeeds(),
            reads
        );
        assert_eq!(cluster.writable(&options, dirs), writes);
    }
    assert_eq!(cluster.admin("ls -A /data/phi"), NOTICE);
}

#[test]
fn without_scratch_and_with_spaces_in_its_paths_a_job_is_confined_all_the_same() {
    let cluster = Cluster::with_phi(
        "scratch = \"none\"",
        "[store.odd]\npath = \"/data/a b\\\\c\"\nclass = \"phi\"\nclosed_by_server = true",
    );
    cluster.admin(r"mkdir -m 777 '/data/a b\c' '/mnt/x y'; echo MARKER >'/data/a b\c/record'");
    cluster.on("open1", r"mount --bind '/data/a b\c' '/mnt/x y'").succeeds();
    assert_eq!(
        cluster.batch("-w secure1", "cat /data/a*/record; touch /tmp/own $XDG_CACHE_HOME/own"),
        "MARKER"
    );
    cluster.on("secure1", "test ! -e /tmp/own").succeeds();
    cluster.assert_clean("secure1");
    cluster
        .srun("clinician", "-w open1", "cat '/mnt/x y/record'")
        .fails_with(&["Permission denied"]);
}

#[test]
fn a_later_mount_reaches_an_ordinary_job_and_not_a_confined_one() {
    let cluster = Cluster::with_phi("", "[confine]\nkeep = [\"/run/licence\"]");
    cluster.admin("mkdir /data/later");
    for (node, options, expected) in [("open1", "", "file"), ("secure1", PHI, "")] {
        cluster
            .on(node, "mount --make-shared /data; mkdir /run/licence; echo kept >/run/licence/key")
            .succeeds();
        let job = cluster.allocate("clinician", &format!("{options} -w {node}"));
        assert_eq!(cluster.step(job, "cat /run/licence/key").succeeds(), "kept");
        cluster.on(node, "mount -t tmpfs none /data/later; touch /data/later/file").succeeds();
        assert_eq!(cluster.step(job, "ls /data/later").succeeds(), expected);
    }
}

#[test]
fn beside_job_container_tmpfs_only_jobs_that_need_a_view_do_not_start_and_doctor_says_what_to_change()
 {
    let cluster = with_source();
    cluster.reconfigure(
        "echo JobContainerType=job_container/tmpfs,job_container/sguard >>slurm.conf
         printf 'AutoBasePath=true\\nBasePath=/var/lib/sandbox/containers\\n' >job_container.conf",
    );
    // Slurm's plugin needs each new namespace to have a higher id than slurmd's. On Linux 6.18 that
    // is certain only for the machine's first namespace, or among those of one processor.
    cluster.stop("open1", "/run/slurmd.pid");
    let first_cpu = "$(grep -Po 'Cpus_allowed_list:\\s*\\K\\d+' /proc/self/status)";
    let slurmd = format!("taskset -c {first_cpu} unshare --mount --propagation=unchanged slurmd");
    cluster.on("open1", &slurmd).succeeds();
    cluster.srun("student", "-w open1", "touch /tmp/own").succeeds();
    cluster.on("open1", "test ! -e /tmp/own").succeeds();
    cluster.assert_cannot_start_on("secure1", &["job_container/tmpfs would move it"]);
    cluster.on("secure1", "sguard doctor").fails_with(&["BasePath=none"]);
    cluster.on("open1", "sguard doctor").succeeds();
    cluster.retry_on("secure1");

    if sguard_e2e::release().is_some() {
        cluster.reconfigure("echo 'NodeName=secure[1-2] BasePath=none' >>job_container.conf");
        assert_eq!(cluster.srun("clinician", PHI, "cat /data/phi/record").succeeds(), "MARKER");
    }
}

#[test]
fn in_observe_mode_nothing_is_blocked() {
    let cluster = Cluster::with_policy(&EXAMPLE_POLICY.replace("\"enforce\"", "\"observe\""));
    // Not even a store that is missing, or open.
    cluster.admin("rmdir /vault/trial");
    let job = cluster.submit("clinician", "--data-class=phi --wrap='sguard status'");
    assert_eq!(cluster.finish(job), "COMPLETED");
    assert!(cluster.output(job).contains("only observed"));
    cluster.record("submit", "would be refused: class \"phi\" is confined");

    cluster.admin("chmod 755 /vault; mkdir -m 777 /vault/trial");
    let dirs = "/data/phi /data/public /home/clinician";
    assert_eq!(cluster.writable(PHI, dirs), dirs);
    cluster.admin("test -e /vault/trial/probe");
    cluster.srun("clinician", PHI, "echo >/dev/tcp/open2/6818").succeeds();
}
