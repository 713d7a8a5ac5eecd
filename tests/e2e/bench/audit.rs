//! The audit log's figures, on made-up logs that the product's own code has chained and signed.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, from_value, json};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_audit_chain::{Chain, Rotate};
use sguard_e2e::{Cluster, PHI, built};
use sguard_policy::AuditSettings;

use crate::measure::{medians, milliseconds, quantile, random, report};

const NODES: u32 = 50;

fn record_of(job: u32, event: Event, message: &str) -> Record {
    let mut record = Record::new(event, Outcome::Success, message.into()).unwrap();
    let user = random(job, 400);
    (record.uid, record.user) = (Some((20_000 + user).to_string()), Some(format!("user{user}")));
    (record.account, record.class) = (Some(format!("lab{}", user / 10)), Some("phi".into()));
    (record.submission, record.policy) = (Some(format!("{job:032x}")), Some("ab".repeat(32)));
    record
}

fn submission(job: u32) -> Record {
    record_of(job, Event::Submit(None), "admitted as \"phi\" on partition \"secure\"")
}

pub fn append() -> bool {
    let (dir, is_over) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let (spool_dir, chain) = (dir.path().join("spool"), Chain::new(&dir.path().join("log"), "c"));
    let (spool, mut bare) =
        (Spool::new(&spool_dir, "plugin"), fs::File::create(dir.path().join("bare")).unwrap());
    let (mut own, mut base, line) =
        (Vec::new(), Vec::new(), serde_json::to_vec(&submission(0)).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                chain.open(Timestamp::now()).unwrap().collect(&spool_dir, |_| {}).unwrap();
                thread::sleep(Duration::from_millis(200));
            }
        });
        for job in 0..20_000 {
            let started = Instant::now();
            spool.append(&submission(job)).unwrap();
            let between = Instant::now();
            io::Write::write_all(&mut bare, &line).unwrap();
            base.push(between.elapsed().as_secs_f64() * 1e6);
            own.push((between - started).as_secs_f64() * 1e6);
            thread::sleep(Duration::from_micros(200));
        }
        is_over.store(true, Ordering::Relaxed);
    });
    let ([median, slow], base) =
        ([0.5, 0.99].map(|share| quantile(&own, share)), quantile(&base, 0.5));
    let detail = format!(
        "{:.1} bare writes; 99th percentile {slow:.0} us, while the chain syncs",
        median / base
    );
    report(
        "making and appending a record, median",
        &format!("{median:.1} us"),
        "< 20 us",
        median < 20.0,
        &detail,
    )
}

fn started_at(job: u32, jobs: u32) -> Timestamp {
    "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap()
        + SignedDuration::from_secs(i64::from(job) * 90 * 86_400 / i64::from(jobs))
}

/// A start and a receipt, as a node with two GPUs writes them.
fn stay(job: u32, node: &str) -> [Record; 2] {
    let gpu = json!({
        "bytes_free": 84_000_000_000_u64, "bytes_overwritten": 84_000_000_000_u64, "bytes_unreachable": 900_000_000,
        "bytes_verified": 84_000_000_000_u64, "check_microseconds": 30_000, "write_microseconds": 30_000,
        "shared_memory": { "multiprocessors": 132, "bytes_verified_each": 232_448, "bytes_unreachable_each": 1024 },
        "method": "cuda-overwrite", "uuid": "GPU-51a00000-0000-4000-8000-000015000000",
    });
    let start = json!({
        "node": node, "node_count": 1, "partition": "secure", "region": "eu", "mode": "enforce", "sensitive": true,
        "policy_at_submission": "ab".repeat(32), "protections": sguard_types::Protections::SENSITIVE,
        "gpus_to_wipe": [gpu["uuid"], gpu["uuid"]], "writable_stores": ["trial"],
    });
    let wipe = json!({ "by": "epilog", "gpus": [gpu, gpu], "scratch": { "method": "fscrypt-key-removal", "already_absent": false, "key": "ab".repeat(16) } });
    let events = [Event::Start(from_value(start).unwrap()), Event::Wipe(from_value(wipe).unwrap())];
    events.map(|event| {
        let is_start = matches!(event, Event::Start(_));
        let mut record =
            record_of(job, event, "started with encrypted scratch and 2 GPUs to wipe; confined");
        (record.job, record.restart) = (Some(job), Some(0));
        record.stores.extend(is_start.then(|| "trial".into()));
        record
    })
}

/// Three records for each job, over 90 days. It leaves `log`, `keys` and `sacct` in `dir`.
fn make_log(dir: &Path, jobs: u32) {
    let make = |number: u32| {
        let host = if number == NODES { "controller".into() } else { format!("n{number}") };
        let own = dir.join(&host);
        let settings = AuditSettings { silent_seconds: u32::MAX, ..AuditSettings::default() };
        let (chain, spool) =
            (Chain::new(&own.join("log"), &host), Spool::new(&own.join("spool"), "bench"));
        let all = Vec::from_iter((1..=jobs).filter(|job| number == NODES || job % NODES == number));
        let mut key = String::new();
        // A batch spans a day at most, so that files begin as often as on a real host.
        for batch in all.chunks((all.len() / 90).clamp(1, 2000)) {
            let mut open = chain.open(started_at(batch[0], jobs)).unwrap();
            open.keep_up(&settings, Rotate::IfDue).unwrap();
            for &job in batch {
                let records =
                    if number == NODES { vec![submission(job)] } else { stay(job, &host).into() };
                for (minutes, mut record) in (0..).zip(records) {
                    record.time = started_at(job, jobs) + SignedDuration::from_mins(minutes);
                    spool.append(&record).unwrap();
                }
            }
            open.collect(&own.join("spool"), |_| {}).unwrap();
            key = format!("{}\n", open.signer.public);
        }
        fs::rename(own.join("log").join(&host), dir.join("log").join(&host)).unwrap();
        key
    };
    fs::create_dir(dir.join("log")).unwrap();
    let keys = thread::scope(|scope| {
        let some = scope.spawn(|| String::from_iter((0..NODES * 3 / 4).map(make)));
        String::from_iter((NODES * 3 / 4..=NODES).map(make)) + &some.join().unwrap()
    });
    fs::write(dir.join("keys"), keys).unwrap();
    let mut sacct = "JobIDRaw|User|Partition|Start|NodeList\n".to_owned();
    (1..=jobs + 1).for_each(|job| {
        writeln!(sacct, "{job}|user1|secure|{}|n1", started_at(job, jobs).strftime("%FT%T"))
            .unwrap()
    });
    fs::write(dir.join("sacct"), sacct).unwrap();
}

/// Seconds, the most memory in MiB, and the exit status.
fn timed(dir: &Path, command: &mut Command) -> (f64, f64, Option<i32>) {
    let (started, mut most) = (Instant::now(), 0.0);
    command
        .current_dir(dir)
        .env("SLURM_CONF", "/nonexistent")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    loop {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
        });
        most = peak.map_or(most, |kib| kib / 1024.0);
        if let Some(status) = child.try_wait().unwrap() {
            return (started.elapsed().as_secs_f64(), most, status.code());
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn verify_beside_sha256sum(records: u32) -> bool {
    let dir = tempfile::tempdir().unwrap();
    make_log(dir.path(), records.div_ceil(3));
    let turn = |_| {
        let hashed = timed(dir.path(), Command::new("sh").args(["-c", "sha256sum log/*/*.jsonl"]));
        let verified = timed(
            dir.path(),
            Command::new(built("sguard")).args(["audit", "verify", "log", "--keys=keys"]),
        );
        assert_eq!((hashed.2, verified.2), (Some(0), Some(0)));
        (hashed.0 / verified.0, hashed.0, verified.0, verified.1)
    };
    let mut turns = [(); 3].map(turn);
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((ratio, base, own, memory), what) =
        (turns[1], format!("verify of {} million records", records / 1_000_000));
    let size = sguard_audit_chain::bytes(&dir.path().join("log")).unwrap() as f64 / 1e9;
    report(
        &format!("{what} / sha256sum"),
        &format!("{ratio:.2}"),
        ">= 0.5",
        ratio >= 0.5,
        &format!("{own:.1} and {base:.1} s, {size:.1} GB"),
    ) & report(
        &format!("{what}, memory"),
        &format!("{memory:.0} MiB"),
        "< 50 MiB",
        memory < 50.0,
        "",
    )
}

pub fn verify_small() -> bool {
    verify_beside_sha256sum(1_000_000)
}

pub fn verify_large() -> bool {
    verify_beside_sha256sum(10_000_000)
}

pub fn show() -> bool {
    let dirs = [2_000_u32, 200_000].map(|records| {
        let dir = tempfile::tempdir().unwrap();
        make_log(dir.path(), records.div_ceil(3));
        dir
    });
    let show = |dir: &Path, options: &[&str]| {
        let command = &mut Command::new(built("sguard"));
        let (seconds, memory, status) =
            timed(dir, command.args(["audit", "show", "log"]).args(options));
        assert_eq!(status, Some(0));
        (seconds, memory)
    };
    let [(_, few), (whole, many)] = dirs.each_ref().map(|dir| show(dir.path(), &[]));
    let (last_day, _) = show(dirs[1].path(), &["--from=2026-03-31"]);
    report(
        "audit show, memory for 200,000 / 2,000 matches",
        &format!("{:.2}", many / few),
        "< 1.5",
        many / few < 1.5,
        &format!("{many:.1} and {few:.1} MiB"),
    ) & report(
        "audit show, last day of 90 / the whole log",
        &format!("{:.3}", last_day / whole),
        "< 0.05",
        last_day / whole < 0.05,
        &format!("{last_day:.2} and {whole:.2} s"),
    )
}

pub fn million_jobs() -> bool {
    let dir = tempfile::tempdir().unwrap();
    make_log(dir.path(), 1_000_000);
    let (base, ..) = timed(dir.path(), Command::new("sh").args(["-c", "sha256sum log/*/*.jsonl"]));
    let options =
        ["report", "--from=2026-01-01", "--to=2026-04-30", "--keys=keys", "--sacct=sacct", "log"];
    let (seconds, memory, _) = timed(dir.path(), Command::new(built("sguard")).args(options));
    let made: Value =
        serde_json::from_slice(&fs::read(dir.path().join("sguard-report.json")).unwrap()).unwrap();
    assert_eq!(
        (&made["totals"]["jobs"], &made["exception_counts"]),
        (&json!(1_000_000), &json!({ "not_in_log": 1 }))
    );
    let detail = format!("in all three forms; {:.2} of sha256sum's time", seconds / base);
    report(
        "report over a million jobs",
        &format!("{seconds:.1} s"),
        "< 30 s",
        seconds < 30.0,
        &detail,
    ) & report(
        "report over a million jobs, memory",
        &format!("{memory:.0} MiB"),
        "< 500 MiB",
        memory < 500.0,
        "",
    )
}

/// It has no target: the manual states the cost.
pub fn file_records() -> bool {
    let sides = ["file_records = \"paths\"", ""].map(|keys| {
        let cluster = Cluster::with_phi(keys, "");
        cluster
            .admin("cd /vault/trial; head -c 200M /dev/zero | split --bytes=20K --suffix-length=5");
        cluster
    });
    let in_job = |cluster: &Cluster, script: &str| {
        let before = "before=$EPOCHREALTIME; export before; cd /data/phi";
        milliseconds(&cluster.user("clinician", &format!("{before}; srun --quiet {PHI} bash -c '{script}; echo $before $EPOCHREALTIME'")).succeeds())
    };
    let [with, without] = medians(&sides, 15, |it| {
        in_job(it, "set -- *; before=$EPOCHREALTIME; cat \"$@\" >/dev/null")
    });
    let [late, early] = medians(&sides, 15, |it| in_job(it, "true"));
    let gaps = sides[0].messages("files").iter().filter(|it| it.contains("missing")).count();
    let detail = format!(
        "{with:.0} and {without:.0} ms for 10,240 files in memory; gaps: {gaps}; start {late:.0} and {early:.0} ms"
    );
    report(
        "file records, for each file that is read",
        &format!("{:+.1} us", (with - without) / 10.24),
        "none",
        true,
        &detail,
    )
}
