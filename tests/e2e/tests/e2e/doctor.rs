//! `sguard doctor`: each check, with the one thing broken that it is for.

use std::collections::BTreeSet;

use serde_json::Value;
use sguard_e2e::Cluster;

/// The checks that find errors on `host`, after `breakage` has run there. It has a mount
/// namespace and a copy of /etc/slurm to itself, so the cluster never sees what it does.
fn errors(cluster: &Cluster, host: &str, breakage: &str) -> Vec<String> {
    findings(cluster, host, breakage, "error")
}

fn findings(cluster: &Cluster, host: &str, breakage: &str, level: &str) -> Vec<String> {
    let script = format!(
        "rm -rf /run/etc; cp -a /etc/slurm /run/etc
         unshare --mount bash -e <<'END'\nmount --bind /run/etc /etc/slurm; cd /etc/slurm\n{breakage}\nexec sguard doctor --json\nEND"
    );
    let doctor = cluster.on(host, &script);
    let report: Value =
        serde_json::from_str(&doctor.stdout).unwrap_or_else(|_| panic!("{doctor:#?}"));
    let errors: Vec<_> =
        report["findings"].as_array().unwrap().iter().filter(|row| row["level"] == level).collect();
    assert_eq!(doctor.status, i32::from(report["errors"] != 0), "{doctor:#?}");
    assert!(errors.iter().all(|row| row["remedy"].is_string()), "{doctor:#?}");
    let names: BTreeSet<_> =
        errors.iter().map(|row| row["check"].as_str().unwrap().to_owned()).collect();
    names.into_iter().collect()
}

#[test]
fn a_sound_cluster_has_no_errors() {
    let cluster = Cluster::start();
    for host in ["controller", "login", "open1", "secure2"] {
        assert_eq!(errors(&cluster, host, ""), [""; 0], "{host}");
    }
    assert!(
        cluster.on("open1", "runuser -u student -- sguard doctor").succeeds().contains("as root")
    );
}

#[test]
fn strict_fails_on_warnings() {
    let cluster = Cluster::start();
    cluster.on("controller", "sguard doctor --strict").fails_with(&["0 errors", "warning"]);
}

#[test]
fn each_broken_setting_is_found_by_its_check_alone() {
    let cluster = Cluster::start();
    let plugins = "$(dirname /usr/lib/*/slurm-wlm/spank_sguard.so)";
    for (host, breakage, check) in [
        ("controller", "sed -i s/groups/grups/ sguard.toml", "policy"),
        ("controller", "chmod o+w sguard.toml", "policy-owner"),
        ("controller", "sed -i /open2/d sguard.keys", "audit-keys"),
        ("controller", "chmod g+w sguard.keys", "audit-keys"),
        (
            "open1",
            "mount -t tmpfs -o size=4k,mode=700 none /var/spool/sguard; echo >/var/spool/sguard/a",
            "audit-disk",
        ),
        ("open1", "chown student .", "policy-owner"),
        ("open1", "printf '[check.a]\\ncommand = [\"/nowhere\"]' >>sguard.toml", "site-commands"),
        ("controller", "sed -i 's/\"secure\"/\"Secure\"/' sguard.toml", "partitions"),
        (
            "controller",
            "sed -i 's/^PartitionName=secure/& OverSubscribe=FORCE:2/' slurm.conf",
            "partitions",
        ),
        ("controller", "sed -i 's/\"clinical\"/\"clinic\"/' sguard.toml", "groups"),
        ("login", "sed -i /^JobSubmitPlugins/d slurm.conf", "job-submit-plugin"),
        (
            "controller",
            &format!("mount --bind /dev/null {plugins}/job_submit_sguard.so"),
            "job-submit-plugin",
        ),
        ("open1", "sed -i /^JobContainerType/d slurm.conf", "namespace-plugin"),
        ("login", "sed -i s/^required/optional/ plugstack.conf", "spank-plugin"),
        ("open1", "echo required /missing/spank_sguard.so >plugstack.conf", "spank-plugin"),
        ("controller", "sed -i /^PrivateData/d slurm.conf", "job-privacy"),
        (
            "controller",
            "printf 'MCSPlugin=mcs/account\\nMCSParameters=privatedata\\n' >>slurm.conf",
            "job-privacy",
        ),
        ("controller", "sed -i /^Prolog=/d slurm.conf", "prolog"),
        ("controller", "sed -i /^PrologSlurmctld=/d slurm.conf", "prolog-ctld"),
        (
            "controller",
            "sed -i 's/^PartitionName=secure/& PreemptMode=SUSPEND/' slurm.conf",
            "partitions",
        ),
        (
            "controller",
            "sed -i 's/^sensitive = true/&\\nfeatures = [\"none\"]/' sguard.toml",
            "contradictions",
        ),
        (
            "controller",
            "sed -i '1i include = \"d\"' sguard.toml; mkdir d; install -o student /dev/null d/a.toml",
            "policy-owner",
        ),
        ("open1", "sed -i s,^Epilog=/usr,Epilog=/missing, slurm.conf", "epilog"),
        (
            "open1",
            "install -m 644 /dev/null sguard-epilog; sed -i s,^Epilog=.*,Epilog=$PWD/sguard-epilog, slurm.conf",
            "epilog",
        ),
        ("open1", "sed -i s/,DeferBatch// slurm.conf", "prolog-flags"),
        ("open1", "sed -i s,proctrack/cgroup,proctrack/pgid, slurm.conf", "process-tracking"),
        ("open1", "sed -i /^ConstrainDevices/d cgroup.conf", "device-limits"),
        ("open1", "sed -i /^TaskPlugin/d slurm.conf", "device-limits"),
        ("open1", "mount -t tmpfs -o mode=777 none /var/lib/sguard/scratch", "scratch"),
        (
            "secure1",
            r#"echo 'exec setpriv --bounding-set=-sys_admin /usr/local/bin/sguard "$@"' >sguard; chmod +x sguard; PATH=$PWD:$PATH"#,
            "namespaces",
        ),
        ("secure1", "mount -t tmpfs none /sys/fs/cgroup", "firewall"),
        (
            "secure1",
            "printf 'Filename\\n/swapfile file\\n' >/run/etc/swaps; mount --bind swaps /proc/swaps",
            "swap",
        ),
        (
            "secure1",
            "echo JobContainerType=job_container/tmpfs,job_container/sguard >>slurm.conf",
            "job-container",
        ),
        (
            "controller",
            "echo JobContainerType=job_container/tmpfs,job_container/sguard >>slurm.conf",
            "job-container",
        ),
        ("secure1", "mount -t tmpfs -o mode=700 none /vault", "stores"),
        ("login", "sed -i s,/vault/trial,/data/finance, sguard.toml", "stores"),
        (
            "secure1",
            "mount -t tmpfs none /etc/pam.d; echo account sufficient pam_slurm_adopt.so >/etc/pam.d/sshd",
            "ssh",
        ),
        ("open1", "mount --bind /dev/null /usr/lib/libcuda.so.1", "gpu-driver"),
        ("open1", "mount --bind /dev/null /run/sguard/audit.sock", "rsyslog"),
        ("open1", "mount --bind /dev/null /run/sguard/sguard-healthd.pid", "healthd"),
        ("controller", "mount -t tmpfs -o mode=700 none /var/spool/slurmctld/sguard", "snapshot"),
        ("controller", "mount -t tmpfs none /var/log/sguard", "central-log"),
    ] {
        assert_eq!(errors(&cluster, host, breakage), [check], "{host}: {breakage}");
    }
    let own_scripts = "mkdir d; touch d/site; ln -s /usr/local/sbin/sguard-prolog d/50; sed -i \"s,^Prolog=.*,Prolog=$PWD/d/*,\" slurm.conf";
    assert_eq!(errors(&cluster, "open1", own_scripts), [""; 0]);
}

#[test]
fn what_runs_is_checked_and_not_only_the_files() {
    let cluster = Cluster::start();
    cluster.admin("cp $SLURM_CONF /tmp/conf; sed -i /^JobSubmitPlugins/d $SLURM_CONF");
    cluster.restart_slurmctld();
    cluster.admin("cp /tmp/conf $SLURM_CONF");
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    assert_eq!(errors(&cluster, "controller", ""), ["controld", "slurmctld"]);
}

#[test]
fn an_outstanding_wipe_is_found() {
    let cluster = Cluster::with_whole_nodes();
    cluster.admin("sguard-sandbox inject secure1 stuck-bit");
    cluster.finish(
        cluster.submit("clinician", "--data-class=phi -o /dev/null -w secure1 --wrap=true"),
    );
    assert_eq!(errors(&cluster, "secure1", ""), ["clean"]);
}

#[test]
fn what_slurm_stores_of_a_job_and_leaves_unenforced_is_warned_of() {
    let cluster = Cluster::with("--accounting", sguard_e2e::EXAMPLE_POLICY);
    let warnings = || cluster.admin("sguard doctor | grep ^warning");
    let (stored, unenforced) = (["jobs' scripts", "jobs' environments"], "name any account");
    let before = warnings();
    assert!(before.contains("submit line"), "{before}");
    assert!(
        !stored.iter().any(|text| before.contains(text)) && !before.contains(unenforced),
        "{before}"
    );

    cluster.admin(
        "cd /etc/slurm
         echo AccountingStoreFlags=job_script,job_env >>slurm.conf; sed -i /^AccountingStorageEnforce/d slurm.conf",
    );
    let after = warnings();
    assert!(
        stored.iter().all(|text| after.contains(text)) && after.contains(unenforced),
        "{after}"
    );
}

#[test]
fn a_hung_file_system_stops_neither_the_other_checks_nor_a_scan_elsewhere() {
    let cluster = Cluster::start();
    let script = "echo plain >/tmp/notes; exec 7<>/dev/fuse 8<>/dev/fuse
        hang() { mount -ict fuse -o fd=$1,rootmode=40000,user_id=0,group_id=0 hung $2; }
        mkdir -p /var/lib/sguard/scratch; hang 7 /var/lib/sguard/scratch; hang 8 /vault
        sguard data scan /tmp/notes & sguard doctor --only scratch,clean || wait $!";
    let script = format!("unshare --mount bash -ec {}", sguard_e2e::quote(script));
    let said = cluster.on("secure1", &script).succeeds();
    let late = "ERROR   scratch            no answer within 12 s from the file system of scratch";
    for line in [late, "ok      clean", "sguard: scanned"] {
        assert!(said.contains(line), "{said}");
    }
}

#[test]
fn each_opening_that_is_the_sites_to_close_is_warned_of_by_its_check_alone() {
    let cluster = Cluster::start();
    let pattern = |text| {
        format!("echo '{text}' >pattern; mount --bind pattern /proc/sys/kernel/core_pattern")
    };
    let mounted = |kind, options| {
        format!(
            "{{ cat /proc/self/mountinfo; echo '999 1 0:999 / /vault/trial rw - {kind} files:/phi rw,{options}'; }} >mounts
             mount --bind mounts /proc/$$/task/$$/mountinfo"
        )
    };
    let epilogs = |own| {
        format!(
            "mkdir d; install /dev/null d/50; ln -s /usr/local/sbin/sguard-epilog d/{own}; sed -i \"s,^Epilog=.*,Epilog=$PWD/d/*,\" slurm.conf"
        )
    };
    let warnings = |breakage: &str| {
        findings(&cluster, "secure1", &format!("{}\n{breakage}", pattern("core")), "warning")
    };
    let usual = warnings("");
    for (breakage, check) in [
        (pattern("|/lib/systemd/systemd-coredump"), Some("core-dumps")),
        (mounted("nfs4", "sec=krb5i"), Some("store-transport")),
        (mounted("lustre", "flock"), Some("store-transport")),
        (mounted("nfs4", "sec=sys,xprtsec=tls"), None),
        (epilogs("10"), Some("epilog")),
        (epilogs("90"), None),
        ("ip address add 100.64.0.1 dev lo".into(), None),
        ("ip address add 203.0.113.7 dev lo".into(), Some("public-address")),
    ] {
        let new = Vec::from_iter(warnings(&breakage).into_iter().filter(|it| !usual.contains(it)));
        assert_eq!(new, Vec::from_iter(check), "{breakage}");
    }
}

#[test]
fn what_the_firewall_would_keep_from_a_job_is_warned_of_until_the_policy_lists_it() {
    let cluster = Cluster::start();
    let network = "ip link add ib0 type bridge; ip address add 10.99.0.21/24 dev ib0
        echo 10.99.0.21 secure1-ib >>/etc/hosts";
    cluster.on("secure1", network).succeeds();
    let advice = || {
        let script = "{ cat /proc/self/mountinfo; echo '999 1 0:999 / /work rw - beegfs beegfs_nodev rw'; } >/tmp/mounts
            mount --bind /tmp/mounts /proc/$$/task/$$/mountinfo; exec sguard doctor --only firewall";
        let script = format!("unshare --mount bash -ec {}", sguard_e2e::quote(script));
        let said = cluster.on("secure1", &script).succeeds();
        ["10.99.0.21 on ib0", "BeeGFS at /work"].map(|text| said.contains(text))
    };
    assert_eq!(advice(), [true, true]);
    cluster.edit_policy(
        r#"sed -i '/^sensitive/a egress = ["10.88.0.12:8003"]' sguard.toml
        printf '[network]\nnode_suffixes = ["-ib"]\n' >>sguard.toml"#,
    );
    assert_eq!(advice(), [false, false]);
}
