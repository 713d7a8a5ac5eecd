//! Ingest, verify, scan and expiry, by a steward through sudo.

use sguard_e2e::DiskFault::{Dead, Hung};
use sguard_e2e::{Cluster, EXAMPLE_POLICY, steps};

/// The example, with more keys in its store, which only its group may enter.
pub fn with_vault(keys: &str, tables: &str) -> Cluster {
    let keys = format!("[store.trial]\n{keys}\n#");
    let cluster = Cluster::with_policy(&(EXAMPLE_POLICY.replace("[store.trial]", &keys) + tables));
    cluster.admin("install -d -m 2770 -g clinical /vault/trial");
    cluster
}

/// A script that runs `sguard` for a steward, and sends it a signal at a system call.
fn signalled(signal: &str, call: &str, number: u32, line: &str) -> String {
    format!(
        "cd ~steward; SUDO_UID=$(id -u steward) strace -o /dev/null -e inject={call}:signal={signal}:when={number} sguard {line}"
    )
}

pub fn killed_at(cluster: &Cluster, call: &str, number: u32, line: &str) {
    let script = signalled("KILL", call, number, line);
    let outcome = cluster.on("controller", &format!("{script}; true"));
    assert_eq!(outcome.status, 137, "{outcome:?}");
}

#[test]
fn an_ingest_can_be_killed_and_run_again_and_verify_finds_what_changed() {
    let cluster = with_vault("", "");
    cluster.admin(
        "cd ~steward; mkdir -p Doe/{a,b,empty}; for n in 1 2 3; do head -c 700000 /dev/urandom >Doe/a/$n; done
         echo 1 >$'Doe/b/odd\\n\\xff'; chmod 4755 Doe/a/1; chown -R steward .; cp -r Doe /tmp/before",
    );
    let ingest = "data ingest Doe --store trial --into 2027 --origin 'site 4'";
    cluster.sudo("steward", "data verify trial").fails_with(&["no such manifest"]);
    for (call, number) in [("write", 5), ("linkat", 2), ("unlinkat", 4)] {
        killed_at(&cluster, call, number, ingest);
        // What has its name is whole.
        cluster.admin("cd /vault/trial/2027/Doe; find * -type f ! -name '.*' -exec cmp {} /tmp/before/{} ';' -o -type f ! -name '.*' -print | { ! grep .; }");
    }
    let done = cluster.sudo_json("steward", ingest)["summary"].take();
    assert!(done["already_there"].as_u64() > Some(0) && done["bytes"] == 2_100_002, "{done}");
    cluster.admin("diff -r /tmp/before ~steward/Doe; diff -r /tmp/before /vault/trial/2027/Doe");
    let owners = cluster.admin("cd /vault/trial/2027/Doe; stat -c '%U:%G %a' a a/1");
    assert_eq!(owners, "root:clinical 2770\nroot:clinical 640");
    let manifest = cluster.admin(&format!("cat {}", done["manifest"]));
    let sum = cluster.admin("sha256sum </tmp/before/a/2 | cut -c -64");
    assert!(
        [&sum, "\"site 4\"", "\"steward\""].iter().all(|it| manifest.contains(it)),
        "{manifest}"
    );
    cluster
        .srun("clinician", "--data-class=phi", "cat /data/phi/2027/Doe/a/1 >/data/phi/result")
        .succeeds();
    assert!(cluster.sudo("steward", "data verify trial").succeeds().contains("4 intact"));
    cluster.sudo("steward", "data verify trial --strict").fails_with(&["result: in no manifest"]);

    cluster.admin("cd /vault/trial/2027/Doe; cp a/3 a/2; rm a/3; ln -sf /tmp/before/a/1 a/1");
    let faults = ["a/1: not read: it is a symlink", "a/2: changed", "a/3: missing", "NOT match"];
    cluster.sudo("steward", "data verify trial").fails_with(&faults);
    cluster
        .sudo("steward", ingest)
        .fails_with(&["a/2: skipped: the store has another file", "1 copied"]);
    // As the store's own path, which is empty outside jobs.
    cluster
        .sudo("steward", "data ingest /data/phi --store trial --origin jobs")
        .fails_with(&["a/2: skipped: it has changed since an earlier", "0 copied, "]);
    let leak = "sguard data ingest /vault/trial/result --store reference --origin x";
    cluster.on("controller", leak).fails_with(&["only `sguard data export`"]);

    let on_terminal = "cd ~steward; TERM=xterm script -qec 'sguard data ingest Doe --store reference --origin x' /dev/null";
    assert!(cluster.admin(on_terminal).contains("sguard: copying"));
    let (report, forms) = cluster.report();
    assert_eq!(
        steps(&report, "ingest")[2..7],
        ["begin steward", "begin steward", "end steward", "begin steward", "!end steward"]
    );
    assert_eq!(steps(&report, "verify"), ["end steward", "!end steward", "!end steward"]);
    assert!(
        forms.contains("site 4")
            && cluster.on("controller", "grep -r Doe /var/log/sguard").status == 1
    );
}

#[test]
fn a_closed_store_does_not_pass_for_an_empty_folder() {
    let cluster = with_vault("", "");
    cluster.admin("echo 123-45-6789 >/vault/trial/notes");
    let closed = ["/data/phi: not read: store \"trial\" is closed", "with sudo as a steward"];
    cluster.user("clinician", "sguard data scan /data/phi").fails_with(&closed);
    cluster.sudo("steward", "data scan /data").fails_with(&closed);
    cluster.sudo("steward", "data scan /data/phi").fails_with(&["/data/phi/notes: 1 ssn"]);
    cluster.user("clinician", "sguard data verify trial").fails_with(&["this needs root"]);
    cluster
        .sudo("steward", "data ingest /data/phi --store reference --origin x")
        .fails_with(&["a source is in store \"trial\""]);
}

#[test]
fn a_broken_store_stops_only_the_commands_that_could_take_its_files_for_others() {
    let stores = "\n[store.far]\npath = '/data/far'\nclass = 'public'\n\
                  [store.near]\npath = '/data/near'\nclass = 'public'\nretention_days = 1\n";
    let cluster = with_vault("legal_hold = 'case 7'", stores);
    cluster.admin(
        "mkdir -p /data/near /tmp/filer/far; ln -s /tmp/filer/far /data/far; echo 1 >/tmp/in",
    );
    let run = |line: &str| cluster.on("controller", &format!("sguard data {line}"));
    let ingest = "ingest /tmp/in --store near --origin x";

    cluster.break_dir("controller", "/vault", Dead);
    for line in [ingest, "scan /data/near", "expire near"] {
        run(line).fails_with(&[r#"cannot tell which files belong to store "trial""#, "repair"]);
    }
    cluster.repair_dir("controller", "/vault", Dead);

    // A store that is a mount point cannot lie anywhere else.
    cluster.break_dir("controller", "/vault/trial", Dead);
    run(ingest).succeeds();
    run("expire near").succeeds();
    cluster.repair_dir("controller", "/vault/trial", Dead);

    // Only an expiry depends on a store that is not secret.
    cluster.break_dir("controller", "/tmp/filer", Dead);
    run("verify near").succeeds();
    run("expire near").fails_with(&[r#"cannot tell which files belong to store "far""#]);
    let listed = cluster.admin("runuser -u student -- sguard data export list 2>&1");
    assert!(listed.contains(r#"store "far" does not work"#), "{listed}");
    cluster.repair_dir("controller", "/tmp/filer", Dead);

    // A hang of one store leaves the next one's symlink resolved.
    cluster.admin("cd /vault; mv trial moved; ln -s moved trial; echo 1 >moved/result");
    cluster.break_dir("controller", "/tmp/filer", Hung);
    let leak = run("ingest /vault/moved/result --store near --origin x");
    cluster.repair_dir("controller", "/tmp/filer", Hung);
    leak.fails_with(&["only `sguard data export`"]);
}

#[test]
fn a_closed_store_counts_as_scanned_only_if_all_of_it_is() {
    let cluster = with_vault("", "");
    cluster.admin("echo fine >/vault/trial/README");
    let closed = ["/data/phi: not read: store \"trial\" is closed"];
    cluster.sudo("steward", "data scan /data /data/phi/README").fails_with(&closed);
    cluster.sudo("steward", "data scan /data/phi/README").succeeds();
    let whole = cluster.sudo("steward", "data scan /data /data/phi /data/phi/README").stdout;
    assert!(whole.contains("sguard: scanned") && !whole.contains("is closed"), "{whole}");
}

#[test]
fn a_store_that_its_server_withholds_does_not_pass_a_stewards_scan() {
    let atlas =
        "[store.atlas]\npath = \"/data/atlas\"\nclosed_by_server = true\nclass = \"public\"\n";
    let cluster = with_vault("", atlas);
    cluster.admin("mkdir -p /data/atlas");
    cluster.sudo("steward", "data scan /data/atlas").fails_with(&["store \"atlas\" is closed"]);
    cluster.admin("echo fine >/data/atlas/map");
    cluster.sudo("steward", "data scan /data/atlas").succeeds();
}

#[test]
fn an_ingest_from_a_store_that_its_server_withholds_is_not_sent_to_a_source() {
    let atlas =
        "[store.atlas]\npath = \"/data/atlas\"\nclosed_by_server = true\nclass = \"public\"\n";
    let cluster = with_vault("", atlas);
    cluster.admin("mkdir -p /data/atlas");
    cluster
        .on("controller", "sguard data ingest /data/atlas --store reference --origin x")
        .fails_with(&["store \"atlas\" is closed", "a host that its file server shows it to"]);
}

#[test]
fn an_ingest_from_a_closed_store_that_is_not_sensitive_names_its_source() {
    let atlas =
        "[store.atlas]\npath = \"/data/atlas\"\nsource = \"/vault/atlas\"\nclass = \"public\"\n";
    let cluster = with_vault("", atlas);
    cluster.admin("mkdir /data/atlas /vault/atlas; echo 1 >/vault/atlas/map");
    let ingest = |from| {
        cluster.on("controller", &format!("sguard data ingest {from} --store reference --origin x"))
    };
    ingest("/data/atlas").fails_with(&["store \"atlas\" is closed", "name its `source`"]);
    assert!(ingest("/vault/atlas").succeeds().contains("1 copied"));
}

#[test]
fn a_scan_gives_places_and_no_values_and_says_what_it_could_not_see() {
    let cluster =
        with_vault("", "[data]\nscan_roots = [\"/home\"]\n[pattern.mrn]\nregex = 'MRN-[0-9]{6}'\n");
    cluster.admin(
        "cd ~student; chmod 700 .; printf 'a\\nb 123-45-6789\\n' >list; echo 4111 1111 1111 1111 | gzip >cards.gz
         echo fine >MRN-123456.txt; printf 'PK\\3\\4' >sheet.xlsx; echo fine >fine; mkfifo pipe
         echo MRN-654321 >/vault/trial/notes",
    );
    let found = cluster.sudo("steward", "data scan /home/student /data/phi");
    assert_eq!(
        found.stdout,
        "/home/student/**********.txt: 1 pattern.mrn (in its name)\n\
         /home/student/cards.gz: 1 card (line 1)\n\
         /home/student/list: 1 ssn (line 2)\n\
         /home/student/sheet.xlsx: not understood: a zip archive, such as .xlsx, .npz or .pt\n\
         /data/phi/notes: 1 pattern.mrn (line 1)\n\
         sguard: scanned 6 files: 4 with likely identifiers, 1 not understood, 0 not read; 0 symlinks not followed"
    );
    assert_eq!(found.status, 1);
    cluster.sudo("steward", "data scan /home/student/fine /home/student/sheet.xlsx").succeeds();
    cluster.sudo("steward", "data scan /home/student/sheet.xlsx --strict").fails_with(&[]);
    cluster
        .user("analyst", "sguard data scan /home")
        .fails_with(&["/home/student: not read: Permission denied"]);
    let (report, _) = cluster.report();
    assert_eq!(steps(&report, "scan"), ["!end steward", "end steward", "!end steward"]);
    assert_eq!(
        cluster.on("controller", "grep -rE 'MRN|123-45-6789|xlsx' /var/log/sguard").status,
        1
    );
}

#[test]
fn expiry_deletes_only_a_confirmed_list_and_nothing_under_a_hold() {
    let inner = "[store.inner]\npath = \"/data/phi/inner\"\nsource = \"/vault/trial/inner\"\nclass = \"phi\"\n";
    let cluster = with_vault("retention_days = 365", inner);
    cluster.admin("cd ~steward; mkdir -p in; for name in a b c d edited linked; do echo $name >in/$name; done; mkdir /vault/trial/inner");
    cluster.sudo("steward", "data ingest in/. --store trial --origin x").succeeds();
    cluster.admin(
        "cd /vault/trial; mkdir swapped /outside; touch swapped/file inner/old /outside/file; ln linked /vault/kept
         touch -d '2 years ago' * swapped/file inner/old /outside/file; touch -d '364 days ago' young",
    );
    let there = || cluster.admin("cd /vault/trial; find * /outside -type f | xargs");
    let today = cluster.sudo("steward", "data expire").succeeds();
    assert!(today.contains("has 0 files") && today.contains("7 files with an old date"), "{today}");
    // No clock can be set here, so the record of their arrival is aged.
    cluster.admin(
        r#"sed -i '/young/!s/"arrived":"[^"]*"/"arrived":"2020-01-01T00:00:00Z"/' /var/lib/sguard/data/trial/*.arrivals"#,
    );
    let listed = cluster.sudo_json("steward", "data expire");
    let due = listed["files"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
    assert_eq!(Vec::from_iter(due).join(" "), "a b c d edited linked swapped/file");
    let confirm = format!("data expire --confirm {}", listed["summary"]["stores"][0]["list"]);
    let before = there();

    cluster.on("controller", &format!("sguard {confirm}")).fails_with(&["a person's name"]);
    cluster.sudo("steward", "data expire --confirm 0123456789ab").fails_with(&["there is no list"]);
    cluster.admin("sed -i '/^retention_days/a legal_hold = \"case 7\"' /etc/slurm/sguard.toml");
    cluster.sudo("steward", &confirm).fails_with(&["nothing is deleted", "legal hold \"case 7\""]);
    cluster.sudo("steward", "data expire trial").fails_with(&["legal hold"]);
    cluster.sudo("steward", "data expire inner").fails_with(&["legal hold"]);
    // A hold with a slip in it must not give way to the last good policy.
    cluster.admin("sed -i s/^legal_hold/legal_hodl/ /etc/slurm/sguard.toml");
    cluster.sudo("steward", &confirm).fails_with(&["legal_hodl"]);
    cluster.admin("sed -i /^legal_hodl/d /etc/slurm/sguard.toml");
    assert_eq!(there(), before);

    cluster.admin("cd /vault/trial; touch edited; touch -d '3 years ago' unlisted; mv swapped moved; ln -s /outside swapped");
    // No interruption deletes a file that no receipt names.
    let last_receipt =
        || cluster.admin("cat $(ls /var/lib/sguard/data/trial/*.receipt | tail -n 1)");
    let interrupted = cluster.on("controller", &signalled("INT", "unlinkat", 1, &confirm));
    interrupted.fails_with(&["was cut short: 1 file (", "confirm the list again"]);
    let hold = "sed -i '/^retention_days/a legal_hold = \"late\"' /etc/slurm/sguard.toml";
    let held = format!(
        "{} & until pid=$(pgrep -x sguard -r t,T) && [ ! -e /vault/trial/b ]; do sleep 0.05; done
         {hold}; sleep 0.6; until [ ! -e /proc/$pid ]; do kill -CONT $pid || true; sleep 0.05; done; wait $!",
        signalled("STOP", "unlinkat", 1, &confirm)
    );
    cluster.on("controller", &held).fails_with(&["cut short: 1 file (", "legal hold \"late\""]);
    cluster.admin("sed -i /^legal_hold/d /etc/slurm/sguard.toml");
    killed_at(&cluster, "unlinkat", 2, &confirm);
    let receipt = last_receipt();
    let has = |name, fate| receipt.contains(&format!("\"{name}\",\"bytes\":2,\"fate\":\"{fate}\""));
    assert!(has("c", "deleted") && has("d", "deleting") && !has("d", "deleted"), "{receipt}");
    assert!(cluster.sudo("steward", "data verify trial").succeeds().contains("3 intact"));
    // The killed run has announced this one too, but cannot have reached it.
    cluster.admin("mv /vault/trial/edited /vault");
    cluster.sudo("steward", "data verify trial").fails_with(&["edited: missing"]);
    cluster.admin("mv /vault/edited /vault/trial");
    let said = [
        "2 files (",
        "3 gone already, 1 kept, 1 failed",
        "linked: deleted, but another hard link",
        "not overwritten",
    ];
    cluster.sudo("steward", &confirm).fails_with(&said);
    assert_eq!(there(), "edited inner/old moved/file unlisted young /outside/file");
    assert!(cluster.sudo("steward", "data verify trial").succeeds().contains("1 intact"));
    let receipt = cluster.record("expire", "3 gone already")["sguard.details"].take();
    let summed = cluster.admin(&format!("sha256sum {} | cut -c -64", receipt["receipt"]));
    assert_eq!([&receipt["method"], &receipt["receipt_sha256"]], ["unlink", &summed]);

    let (report, forms) = cluster.report();
    let expected = [
        "list steward",
        "list steward",
        "!refuse root",
        "!refuse steward",
        "!refuse steward",
        "!refuse steward",
        "begin steward",
        "!end steward",
        "begin steward",
        "!end steward",
        "begin steward",
        "begin steward",
        "!end steward",
    ];
    assert_eq!(steps(&report, "expire"), expected);
    assert!(forms.contains("365 days"));
}

#[test]
fn a_copy_that_has_expired_from_a_lasting_home_is_made_anew() {
    let cluster = with_vault("retention_days = 365", "");
    let run = || cluster.user("clinician", "cd; srun --data-class=phi cat code").succeeds();
    cluster.user("clinician", "cd; echo old >code; touch -d '2 years ago' code").succeeds();
    assert_eq!(run(), "old");
    cluster.sudo("steward", "data expire").succeeds();
    cluster.admin(
        r#"sed -i '/code/s/"arrived":"[^"]*"/"arrived":"2020-01-01T00:00:00Z"/' /var/lib/sguard/data/trial/*.arrivals"#,
    );
    let list = cluster.sudo_json("steward", "data expire")["summary"]["stores"][0]["list"].clone();
    cluster.sudo("steward", &format!("data expire --confirm {list}")).succeeds();
    cluster.admin("test ! -e /vault/trial/sguard-home/clinician/code");
    assert_eq!(run(), "old");
}
