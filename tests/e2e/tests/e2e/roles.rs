//! The shipped sudo rules, with the real sudo.

use sguard_e2e::{Cluster, Outcome, PHI, phi_with, steps};

const PERIOD: &str = "--from 2020-01-01 --to 2100-01-01";

#[test]
fn each_role_has_its_own_commands_and_no_others() {
    let cluster = Cluster::start();
    cluster.admin("visudo --check --strict");
    for (line, allowed) in [
        ("status", "manager technician steward auditor"),
        ("grant list", "manager technician steward auditor"),
        ("grant student phi --for 1h --reason cover", "manager"),
        ("doctor --only policy", "manager technician"),
        ("quarantine open1 --release", "manager"),
        ("wipe --abandon 1 --reason gone", "manager"),
        ("audit show", "manager auditor"),
        ("data expire", "steward"),
        ("data lineage --store trial", "manager steward auditor"),
        ("audit enroll", ""),
        ("audit key --rotate", ""),
        ("disable", ""),
        ("init", ""),
    ] {
        let is_allowed = |user: &&str| {
            let Outcome { status, stderr: said, .. } = cluster.sudo(user, line);
            // Neither a slip in the line nor a crash.
            assert!(status <= 1, "{line}: {said}");
            ![
                "not allowed to",
                "NOT in",
                "not in the sudoers",
                "no role",
                "needs one of the groups",
            ]
            .iter()
            .any(|it| said.contains(it))
        };
        let users = ["manager", "technician", "steward", "auditor", "student"];
        assert_eq!(
            Vec::from_iter(users.into_iter().filter(is_allowed)).join(" "),
            allowed,
            "{line}"
        );
    }

    // sudo goes by the groups of a session, which outlast a removal.
    let stale = "gid=$(getent group sguard-auditor | cut -d: -f3)
        setpriv --reuid=student --regid=$gid --groups=$gid sudo sguard audit show";
    cluster
        .on("controller", stale)
        .fails_with(&["needs one of the groups sguard-admin, sguard-auditor"]);
    let (report, forms) = cluster.report();
    assert_eq!(report["roles"]["sguard-steward"][0], "steward");
    assert!(steps(&report, "role").contains(&"! technician".into()));
    assert!(forms.contains("no role has `sguard audit enroll`"));
}

#[test]
fn no_role_reads_or_writes_a_file_as_root() {
    let policy = phi_with("", "stewards = [\"finance\"]\n");
    let cluster = Cluster::with_policy(&policy);
    cluster.srun("clinician", PHI, "true").succeeds();
    cluster.receipt(1);
    cluster.admin(
        "echo 'ROOTS 123-45-6789' | tee /vault/{secret,page.html} /etc/secret; chmod 600 /etc/secret
         for home in /home/*; do ln -s /vault/page.html $home/link.html; ln -s /vault $home/vault; done
         ln -s /etc/secret /vault/trial/link; ln -s /etc /vault/trial/etc; echo x >/home/steward/x",
    );
    let (denied, no_role) = ("ermission denied", "no role may");
    let attempts = [
        ("auditor", format!("report {PERIOD} -o /vault/page.html"), "cannot write"),
        ("auditor", format!("report {PERIOD} -o link.html"), denied),
        ("auditor", format!("report {PERIOD} -o /etc/new.json"), denied),
        ("auditor", "certificate 1 -o /etc/secret".into(), denied),
        ("auditor", "certificate 1 -o /proc/self/comm".into(), "cannot write"),
        ("auditor", "certificate 1 -o /proc/self/root/etc/secret".into(), "cannot write"),
        ("auditor", format!("report {PERIOD} --sacct /etc/secret"), no_role),
        ("auditor", "audit verify --keys /etc/secret".into(), no_role),
        ("auditor", "audit show /vault".into(), no_role),
        ("auditor", "certificate --verify /etc/secret".into(), no_role),
        ("technician", "policy check /etc/secret".into(), no_role),
        ("technician", "health replay /etc/secret".into(), "no role has"),
        ("manager", "explain --policy /etc/secret".into(), no_role),
        ("manager", "doctor --canary --canary-user root".into(), no_role),
        ("steward", "data scan /etc/secret".into(), denied),
        ("steward", "data scan vault/secret".into(), denied),
        ("steward", "data scan /data/phi/etc/secret".into(), "symlink"),
        ("steward", "data scan /data/phi/../../etc/secret".into(), "not a plain path"),
        ("steward", "data scan /data/public".into(), "stewards are those in finance"),
        ("steward", "data scan x --policy /etc/secret".into(), no_role),
        ("steward", "data ingest /etc/secret --store trial --origin x".into(), denied),
        ("steward", "data ingest vault/secret --store trial --origin x".into(), denied),
        ("steward", "data ingest x --store trial --into etc --origin x".into(), "symlink"),
        (
            "steward",
            "data ingest x --store trial --into ../../etc --origin x".into(),
            "not a plain path",
        ),
        (
            "steward",
            "data ingest x --store trial --into /etc --origin x".into(),
            "not a plain path",
        ),
    ];
    for (user, line, cause) in &attempts {
        let outcome = cluster.sudo(user, line);
        assert!(
            !format!("{outcome:?}").contains("ROOTS") && !outcome.stdout.contains("1 ssn"),
            "{outcome:?}"
        );
        outcome.fails_with(&[cause]);
    }
    let as_steward = |script: &str| {
        cluster.on("controller", &format!("cd /home/steward; runuser -u steward -- {script}"))
    };
    as_steward("sudo SLURM_CONF=/home/steward/slurm.conf sguard status")
        .fails_with(&["not allowed"]);
    as_steward("env SLURM_CONF=/nonexistent SUDO_UID=0 sudo sguard policy show").succeeds();
    as_steward("bash -c 'mkdir \"a b\"; ln -s /usr/local/bin/sguard \"a b\"; sudo \"a b/sguard\" policy show /etc/secret'").fails_with(&[no_role]);
    let left = "cat /vault/page.html /etc/secret | uniq; ls -A /vault/trial; ls /etc/new.json /etc/x 2>/dev/null || true";
    assert_eq!(cluster.admin(left), "ROOTS 123-45-6789\netc\nlink\nsguard-home");

    cluster.admin("echo kept >/home/shared; chmod 666 /home/shared; seq 99999 >~auditor/own.json; chown auditor ~auditor/own.json; chmod 600 ~auditor/own.json");
    cluster
        .sudo("auditor", "certificate 1 -o /home/shared")
        .fails_with(&["not a regular file that you own"]);
    cluster.sudo("auditor", "certificate 1 -o own.json").succeeds();
    assert_eq!(
        cluster.admin("cat /home/shared; ! grep ^99999 ~auditor/own.json; rm ~auditor/own.json"),
        "kept"
    );
    cluster.sudo("auditor", "certificate 1 -o own.json").succeeds();
    assert_eq!(cluster.admin("stat -c '%U %a' ~auditor/own.json"), "auditor 600");
    // With root's own rights, the same commands do reach those files.
    cluster.admin("echo 'auditor ALL=(ALL) ALL' >/etc/sudoers.d/auditor");
    cluster.sudo("auditor", "data scan /etc/secret").fails_with(&["1 ssn"]);
    cluster.sudo("auditor", "certificate 1 -o /etc/secret").succeeds();
    cluster.admin("grep -q signature /etc/secret");
}
