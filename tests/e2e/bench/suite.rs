//! All of sguard, beside a cluster without any of it.

use std::time::Instant;

use sguard_e2e::Cluster;

use crate::measure::{ROUNDS, quantile, report, share, take_turns};

const STARTS: usize = 5;

pub fn throughput() -> bool {
    let (plain, guarded) = (Cluster::without_sguard(), Cluster::start());
    let turns = take_turns(
        &[(&plain, "--partition=secure --exclusive"), (&guarded, "--data-class=phi")],
        2 * ROUNDS,
    );
    let (ratio, spread) = share(&turns[1], &turns[0]);
    report(
        "sbatch throughput / without sguard",
        &format!("{ratio:.3}"),
        ">= 0.95",
        ratio >= 0.95,
        &spread,
    )
}

pub fn sandbox_start() -> bool {
    let time = |start: fn() -> Cluster| {
        let started = Instant::now();
        let _cluster = start();
        started.elapsed().as_secs_f64()
    };
    let (plain, guarded): (Vec<_>, Vec<_>) =
        (0..STARTS).map(|_| (time(Cluster::without_sguard), time(Cluster::start))).unzip();
    let (slowest, ratio) =
        (quantile(&guarded, 1.0), quantile(&guarded, 0.5) / quantile(&plain, 0.5));
    let detail = format!("slowest of {STARTS}; the median is {ratio:.2} of that without sguard");
    report("start of the sandbox", &format!("{slowest:.2} s"), "< 5 s", slowest < 5.0, &detail)
}
