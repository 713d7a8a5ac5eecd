//! `make bench`: what sguard costs at submission, beside the same cluster without it.
//!
//! The machine's speed drifts by more than the effect, so the clusters run side by side and take
//! short turns, and the order of the turns alternates.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::Instant;

use sguard_e2e::Cluster;

const ROUNDS: usize = 200;
const CALLS_PER_TURN: usize = 10;
const STARTS: usize = 5;

/// Seconds for each of a turn's sbatch calls. Jobs are held, so that only submission is measured.
fn turn(cluster: &Cluster, options: &str) -> Vec<f64> {
    let script = format!(
        "for _ in {{0..{CALLS_PER_TURN}}}; do
            before=$EPOCHREALTIME; sbatch --quiet --hold {options} --wrap=true; echo $before $EPOCHREALTIME
         done"
    );
    let seconds = |line: &str| {
        let (before, after) = line.split_once(' ').unwrap();
        after.parse::<f64>().unwrap() - before.parse::<f64>().unwrap()
    };
    // The first call only warms the caches that the other cluster's turn has cooled.
    cluster.user("clinician", &script).succeeds().lines().skip(1).map(seconds).collect()
}

fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

fn report(what: &str, figure: &str, target: &str, is_met: bool, detail: &str) -> bool {
    println!(
        "{:<5}{what:<40}{figure:>8}  target {target:<8} {detail}",
        if is_met { "ok" } else { "MISS" }
    );
    is_met
}

fn throughput() -> bool {
    let (plain, guarded) = (Cluster::without_sguard(), Cluster::start());
    let sides = [(&plain, "--partition=secure --exclusive"), (&guarded, "--data-class=phi")];
    let (mut totals, mut ratios) = ([0.0; 2], Vec::new());
    for round in 0..ROUNDS {
        let mut seconds = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            seconds[side] = turn(sides[side].0, sides[side].1).iter().sum();
            totals[side] += seconds[side];
        }
        ratios.push(seconds[0] / seconds[1]);
    }
    let calls = (ROUNDS * CALLS_PER_TURN) as f64;
    let detail = format!(
        "{:.0} against {:.0} jobs/s; quartiles of {ROUNDS} rounds {:.3}, {:.3}, {:.3}",
        calls / totals[1],
        calls / totals[0],
        quantile(&ratios, 0.25),
        quantile(&ratios, 0.5),
        quantile(&ratios, 0.75)
    );
    let ratio = totals[0] / totals[1];
    report(
        "sbatch throughput / without sguard",
        &format!("{ratio:.3}"),
        ">= 0.95",
        ratio >= 0.95,
        &detail,
    )
}

fn plugin_time() -> bool {
    let cluster = Cluster::start();
    cluster.install_plugin("libstopwatch.so", "job_submit_stopwatch.so");
    cluster.admin(
        "sed -i 's/^JobSubmitPlugins=.*/JobSubmitPlugins=stopwatch,sguard,stopwatch/' $SLURM_CONF",
    );
    cluster.restart_slurmctld();
    let calls: Vec<f64> = (0..ROUNDS).flat_map(|_| turn(&cluster, "--data-class=phi")).collect();
    let logged = cluster.admin("cat /tmp/stopwatch");
    let inside: Vec<f64> = logged.lines().map(|line| line.parse::<f64>().unwrap() / 1e9).collect();
    assert_eq!(inside.len(), ROUNDS * (CALLS_PER_TURN + 1), "the stopwatch missed submissions");

    let (plugin, call) = (quantile(&inside, 0.5), quantile(&calls, 0.5));
    let slowest = quantile(&inside, 0.99);
    let detail = format!(
        "medians {:.0} us and {:.0} us; the plugin's p99 {:.0} us",
        plugin * 1e6,
        call * 1e6,
        slowest * 1e6
    );
    let percent = 100.0 * plugin / call;
    report(
        "plugin's time / an sbatch call",
        &format!("{percent:.2}%"),
        "< 1%",
        percent < 1.0,
        &detail,
    )
}

fn sandbox_start() -> bool {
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

fn main() -> ExitCode {
    let results = [plugin_time(), throughput(), sandbox_start()];
    if results.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
