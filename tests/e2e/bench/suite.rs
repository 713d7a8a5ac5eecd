//! All of sguard, beside a cluster without any of it.

use std::time::Instant;

use sguard_e2e::{Cluster, PHI};

use crate::baselines::with_empty_spank_plugin;
use crate::measure::{ROUNDS, quantile, report, share, take_turns};

const STARTS: usize = 5;

pub fn throughput() -> bool {
    let clusters = [Cluster::without_sguard(), with_empty_spank_plugin(), Cluster::start()];
    let by_hand = "--partition=secure --exclusive";
    let options = [by_hand, &format!("{by_hand} {PHI}"), PHI];
    let turns = take_turns(&Vec::from_iter(clusters.iter().zip(options)), 2 * ROUNDS);
    let beside = |what: &str, baseline| {
        let (ratio, spread) = share(&turns[2], baseline);
        let what = format!("sbatch throughput / {what}");
        report(&what, &format!("{ratio:.3}"), ">= 0.98", ratio >= 0.98, &spread)
    };
    beside("without sguard", &turns[0]) & beside("an empty SPANK plugin", &turns[1])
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
