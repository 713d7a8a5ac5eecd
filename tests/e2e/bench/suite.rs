//! All of sguard, beside a cluster without any of it.

use std::time::Instant;

use sguard_e2e::{Cluster, PHI};

use crate::baselines::with_empty_hooks;
use crate::confined::PLAIN;
use crate::measure::{ROUNDS, quantile, report, share, take_turns};

const SETS_OF_CLUSTERS: usize = 4;
const STARTS: usize = 5;

pub fn throughput() -> bool {
    let options = [PLAIN, &format!("{PLAIN} {PHI}"), PHI];
    let mut turns = options.map(|_| Vec::new());
    // Two clusters that are set up alike can differ by a percent, so each side gets several.
    for _ in 0..SETS_OF_CLUSTERS {
        let clusters = [Cluster::without_sguard(), with_empty_hooks(), Cluster::start()];
        let taken = take_turns(&Vec::from_iter(clusters.iter().zip(options)), ROUNDS);
        turns.iter_mut().zip(taken).for_each(|(all, more)| all.extend(more));
    }
    let beside = |what: &str, baseline| {
        let (ratio, spread) = share(&turns[2], baseline);
        let what = format!("sbatch throughput / {what}");
        report(&what, &format!("{ratio:.3}"), ">= 0.98", ratio >= 0.98, &spread)
    };
    beside("without sguard", &turns[0]) & beside("empty hooks", &turns[1])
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
