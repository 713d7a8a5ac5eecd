//! How soon a fault shows in `sinfo` as a drain, and what the daemon costs.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use sguard_e2e::{Cluster, built};
use sguard_monitor::gpus::GpuProbe;
use sguard_monitor::{Monitor, NodeConfig, Role};
use sguard_slurm::Node;

use crate::measure::{milliseconds, quantile, report};

pub fn to_drain() -> bool {
    let cluster = Cluster::with_phi("", "[health]\nmax_drained_percent = 100");
    cluster.until_watched();
    let seconds = |node: &str, fault: &str| {
        let script = format!(
            "before=$EPOCHREALTIME; sguard-sandbox inject {node} {fault}
             until sinfo --noheader -R --nodes={node} | grep -q sguard; do sleep 0.01; done
             echo $before $EPOCHREALTIME"
        );
        milliseconds(&cluster.admin(&script))[0] / 1e3
    };
    let xids = [46, 48, 54, 62, 64, 74, 79, 95, 110].map(|xid| {
        cluster.undrain("open1");
        seconds("open1", &format!("xid={xid}"))
    });
    let figures = [
        ("a fatal Xid, slowest of 9", quantile(&xids, 1.0), 1.0),
        ("an ECC fault", seconds("open2", "ecc"), 15.0),
        ("a hot GPU", seconds("secure1", "hot"), 15.0),
        ("a hung driver", seconds("secure2", "hang"), 30.0),
    ];
    let met = figures.map(|(what, took, most)| {
        let (what, target) = (format!("to the drain from {what}"), format!("< {most} s"));
        report(&what, &format!("{took:.2} s"), &target, took < most, "")
    });
    !met.contains(&false)
}

const MOST_MIB: f64 = 15.0;

/// The KiB that are resident, and the seconds on a CPU, of the node's daemon and of its NVML child.
fn usage(cluster: &Cluster, node: &str) -> [[f64; 2]; 2] {
    let script = "own=$(cat /run/sguard/sguard-healthd.pid); for pid in $own $(pgrep -P $own -x exe) $(pgrep -P $own sguard); do
        awk '/^VmRSS/ {print $2}' /proc/$pid/status; awk '{sum += $1} END {print sum / 1e9}' /proc/$pid/task/*/schedstat; done";
    let figures =
        Vec::from_iter(cluster.on(node, script).succeeds().lines().map(|it| it.parse().unwrap()));
    [[figures[0], figures[1]], [figures[2], figures[3]]]
}

fn with_eight_gpus(cluster: &Cluster, node: &str) {
    cluster.inject(node, &["gpus=8"]);
    cluster.metric(node, &["DCGM_FI_DEV_GPU_TEMP", "gpu=\"7\""]);
}

pub fn idle() -> bool {
    const WINDOW: Duration = Duration::from_secs(1320);
    let cluster = Cluster::start();
    with_eight_gpus(&cluster, "open1");
    // From here on, only the four nodes ask slurmctld about a node or a partition.
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.admin("sdiag --reset");
    let (before, started) = (usage(&cluster, "open1"), Instant::now());
    thread::sleep(WINDOW);
    let (after, seconds) = (usage(&cluster, "open1"), started.elapsed().as_secs_f64());
    let count = "sdiag | awk '/REQUEST_.*_INFO/ && !/STATS/ {sub(/.*count:/, \"\"); sum += $1} END {print sum + 0}'";
    let requests = cluster.admin(count).parse::<f64>().unwrap() / 4.0 * 300.0 / seconds;
    let [own, child] = [0, 1].map(|at| 100.0 * (after[at][1] - before[at][1]) / seconds);
    let [own_mib, child_mib] = after.map(|[kib, _]| kib / 1024.0);
    let (percent, mib) = (own + child, own_mib + child_mib);
    report(
        "the daemon's share of a core, with 8 GPUs",
        &format!("{percent:.3}%"),
        "< 0.1%",
        percent < 0.1,
        &format!("{child:.3}% of it in the NVML child"),
    ) & report(
        "its resident memory",
        &format!("{mib:.1} MiB"),
        "< 15 MiB",
        mib < MOST_MIB,
        &format!("{child_mib:.1} of it in the child"),
    ) & report(
        "a healthy node's requests in five minutes",
        &format!("{requests:.2}"),
        "<= 1",
        requests > 0.0 && requests <= 1.0,
        "",
    )
}

pub fn flood() -> bool {
    let cluster = Cluster::start();
    with_eight_gpus(&cluster, "open1");
    let started = Instant::now();
    let lines = "seq 100000 | sed 's/.*/4,&,1,-;NVRM: Xid (PCI:0000:3b:00): 95, pid=7, Uncontained/' >>/dev/kmsg";
    cluster.on("open1", lines).succeeds();
    cluster.metric("open1", &["sguard_xids_total", " 100000\n"]);
    let (seconds, mib) =
        (started.elapsed().as_secs_f64(), usage(&cluster, "open1").map(|it| it[0] / 1024.0));
    cluster.record("drain", "Xid 95");
    let (drains, mib) = (cluster.messages("drain").len(), mib[0] + mib[1]);
    let detail = format!("read in {seconds:.1} s; then {mib:.1} MiB resident");
    report(
        "drains for 100,000 lines",
        &drains.to_string(),
        "1",
        drains == 1 && mib < MOST_MIB,
        &detail,
    )
}

pub const POLL_HERE: &str = "--poll-here";

/// The daemon's own poll, without the pauses. Prints the KiB that it and its child have, early and at the end.
pub fn poll_here() -> ExitCode {
    let monitor = Arc::new(Monitor::new(
        Node::named("open1"),
        NodeConfig::default(),
        Role::Daemon,
        Box::new(|_| {}),
    ));
    let mut probe = GpuProbe::default();
    for polls in [10_000, 990_000] {
        (0..polls).for_each(|_| probe.sample(&monitor));
        assert_eq!(monitor.state().gpus.len(), 8);
        let kib = |pid: &str| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            status
                .split("RssAnon:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        let child = fs::read_to_string("/proc/thread-self/children").unwrap();
        println!("{}", kib("self") + kib(child.trim()));
    }
    ExitCode::SUCCESS
}

pub fn million_polls() -> bool {
    let cluster = Cluster::start();
    with_eight_gpus(&cluster, "open1");
    cluster.stop_healthd("open1");
    fs::copy(built("sguard-bench"), cluster.path("/usr/local/bin/sguard-bench")).unwrap();
    cluster
        .on(
            "open1",
            &format!(
                "setsid --fork sh -c 'sguard-bench {POLL_HERE} >/tmp/kib 2>&1; mv /tmp/kib /data'"
            ),
        )
        .succeeds();
    while !cluster.path("/data/kib").exists() {
        thread::sleep(Duration::from_secs(1));
    }
    let kib = Vec::from_iter(
        cluster.admin("cat /data/kib").lines().map(|it| it.parse::<i64>().expect(it)),
    );
    // A leak of one byte in ten polls would be more.
    let (growth, detail) = (kib[1] - kib[0], format!("from {} KiB of its own", kib[0]));
    report(
        "growth over a million polls of 8 GPUs",
        &format!("{growth} KiB"),
        "< 64 KiB",
        growth < 64,
        &detail,
    )
}
