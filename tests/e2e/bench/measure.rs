//! The machine's speed drifts by more than the effects, so clusters run side by side and take
//! short turns, in an order that rotates.

use sguard_e2e::Cluster;
pub use sguard_e2e::random;

pub const ROUNDS: usize = 200;
const CALLS_PER_TURN: usize = 10;

/// Seconds for each of a turn's sbatch calls. Jobs are held, so that only submission is measured.
pub fn turn(cluster: &Cluster, options: &str) -> Vec<f64> {
    let script = format!(
        "cd /data/phi; for _ in {{0..{CALLS_PER_TURN}}}; do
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

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn report(what: &str, figure: &str, target: &str, is_met: bool, detail: &str) -> bool {
    println!(
        "{:<5}{what:<46}{figure:>8}  target {target:<9} {detail}",
        if is_met { "ok" } else { "MISS" }
    );
    is_met
}

/// For each side, the seconds of each of its calls, turn by turn.
pub fn take_turns(sides: &[(&Cluster, &str)], rounds: usize) -> Vec<Vec<Vec<f64>>> {
    let mut turns = vec![Vec::new(); sides.len()];
    for round in 0..rounds {
        for side in (0..sides.len()).map(|place| (place + round) % sides.len()) {
            turns[side].push(turn(sides[side].0, sides[side].1));
        }
    }
    turns
}

/// A side's throughput as a share of the baseline's, and a description of its spread.
pub fn share(side: &[Vec<f64>], baseline: &[Vec<f64>]) -> (f64, String) {
    let sums =
        |turns: &[Vec<f64>]| Vec::from_iter(turns.iter().map(|turn| turn.iter().sum::<f64>()));
    let (own, base) = (sums(side), sums(baseline));
    let (total, rounds) = (own.iter().sum::<f64>(), own.len() as f64);
    let ratio = base.iter().sum::<f64>() / total;
    let squares: f64 = base.iter().zip(&own).map(|(base, own)| (base - ratio * own).powi(2)).sum();
    let margin = 1.96 * (squares * rounds / (rounds - 1.0)).sqrt() / total;
    let ratios = Vec::from_iter(base.iter().zip(&own).map(|(base, own)| base / own));
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| quantile(&ratios, share));
    let rate = rounds * CALLS_PER_TURN as f64 / total;
    (
        ratio,
        format!(
            "+-{margin:.3} (95%), {rate:.0} jobs/s; quartiles of {rounds} rounds {low:.3}, {middle:.3}, {high:.3}"
        ),
    )
}

/// Restarts slurmctld with these job_submit plugins, and no jobs from earlier turns.
pub fn use_plugins(cluster: &Cluster, plugins: &str) {
    cluster.install_plugin("libstopwatch.so", "job_submit_stopwatch.so");
    cluster.write("/etc/slurm/job_submit.lua", include_str!("job_submit.lua"));
    cluster.stop("controller", "/run/slurmctld.pid");
    let setting =
        if plugins.is_empty() { String::new() } else { format!("JobSubmitPlugins={plugins}") };
    cluster.admin(&format!(
        "sed -i /^JobSubmitPlugins=/d $SLURM_CONF; echo {setting} >>$SLURM_CONF
         rm -rf /tmp/stopwatch /var/spool/slurmctld/{{job_state*,hash.*}}"
    ));
    cluster.start_slurmctld();
}

/// The seconds that the plugin between the two stopwatches took for each job of `rounds` turns.
pub fn stopwatch(cluster: &Cluster, rounds: usize) -> Vec<f64> {
    let logged = cluster.admin("cat /tmp/stopwatch");
    let times: Vec<f64> = logged.lines().map(|line| line.parse::<f64>().unwrap() / 1e9).collect();
    assert_eq!(times.len(), rounds * (CALLS_PER_TURN + 1), "the stopwatch missed submissions");
    times
}

/// The medians of what `turn` gives for each side, which take turns in an order that rotates.
pub fn medians<S, const N: usize>(
    sides: &[S; N],
    rounds: usize,
    turn: impl Fn(&S) -> Vec<f64>,
) -> [f64; N] {
    let mut values = [(); N].map(|()| Vec::new());
    for side in (0..rounds).flat_map(|round| (0..N).map(move |place| (place + round) % N)) {
        values[side].extend(turn(&sides[side]));
    }
    values.map(|values| quantile(&values, 0.5))
}

/// Each line holds two times in seconds.
pub fn milliseconds(output: &str) -> Vec<f64> {
    let apart = |line: &str| {
        let (before, after) = line.split_once(' ').unwrap();
        1e3 * (after.parse::<f64>().unwrap() - before.parse::<f64>().unwrap())
    };
    output.lines().map(apart).collect()
}

/// Has each run of the `prolog` or the `epilog` leave its start and its end in `/data/WHICH.times`.
pub fn time_script(cluster: &Cluster, which: &str) {
    let timed =
        format!("before=$EPOCHREALTIME; $real && echo $before $EPOCHREALTIME >/data/{which}.times");
    cluster.wrap(which, &timed);
}
