//! The plugin in slurmctld. Every side has the SPANK plugin, so that only this one differs.

use sguard_e2e::{Cluster, EXAMPLE_POLICY, PHI};

use crate::measure::{ROUNDS, quantile, report, share, stopwatch, take_turns, use_plugins};

fn median_us(seconds: &[f64]) -> f64 {
    quantile(seconds, 0.5) * 1e6
}

pub fn time_beside_lua() -> bool {
    let clusters = [Cluster::start(), Cluster::start()];
    for (cluster, plugin) in clusters.iter().zip(["sguard", "lua"]) {
        use_plugins(cluster, &format!("stopwatch,{plugin},stopwatch"));
    }
    let calls = take_turns(&clusters.each_ref().map(|cluster| (cluster, PHI)), ROUNDS)[0].concat();
    let [own, lua] = clusters.each_ref().map(|cluster| stopwatch(cluster, ROUNDS));
    for cluster in &clusters {
        assert_eq!(cluster.job(1, "admin_comment"), "data-class=phi");
        cluster.user("student", "sbatch --data-class=phi --wrap=true").fails_with(&["job refused"]);
    }

    let (call, slowest) = (median_us(&calls), quantile(&own, 0.99) * 1e6);
    let (own, lua) = (median_us(&own), median_us(&lua));
    let (percent, ratio) = (100.0 * own / call, own / lua);
    let of_call = format!("medians {own:.0} us and {call:.0} us; the plugin's p99 {slowest:.0} us");
    report(
        "plugin's time / an sbatch call",
        &format!("{percent:.2}%"),
        "< 1%",
        percent < 1.0,
        &of_call,
    ) & report(
        "plugin's time / job_submit.lua's",
        &format!("{ratio:.2}"),
        "< 1",
        ratio < 1.0,
        &format!("medians {own:.0} us and {lua:.0} us"),
    )
}

pub fn throughput() -> bool {
    let by_hand = "--data-class=phi --partition=secure --exclusive --time=2-0";
    let roles = ["", "lua", "sguard"];
    let clusters = roles.map(|_| Cluster::start());
    let mut turns = roles.map(|_| Vec::new());
    // Each cluster plays each role, as two that are set up alike can differ by a percent.
    for shift in 0..roles.len() {
        let cast = |role: usize| &clusters[(role + shift) % roles.len()];
        let sides = [0, 1, 2].map(|role| (cast(role), by_hand));
        (0..roles.len()).for_each(|role| use_plugins(cast(role), roles[role]));
        turns.iter_mut().zip(take_turns(&sides, ROUNDS)).for_each(|(all, more)| all.extend(more));
    }
    let ((own, spread), (lua, _)) = (share(&turns[2], &turns[0]), share(&turns[1], &turns[0]));
    let detail = format!("{spread}; Lua's is {lua:.3}");
    report(
        "sbatch throughput / no job_submit plugin",
        &format!("{own:.3}"),
        ">= 0.98",
        own >= 0.98,
        &detail,
    )
}

pub fn large_policy() -> bool {
    let classes = (2..1000).map(|n| {
        format!("[class.c{n}]\nsensitive = true\npartitions = [\"secure\"]\ngroups = [\"finance\"]\naccounts = [\"a{n}\"]\n")
    });
    let stores = (2..10_000)
        .map(|n| format!("[store.s{n}]\npath = \"/data/s{n}\"\nclass = \"c{}\"\n", 2 + n % 998));
    let large = EXAMPLE_POLICY.to_owned() + &classes.chain(stores).collect::<String>();
    let clusters = [Cluster::with_policy(&large), Cluster::start()];
    clusters[0].admin("sguard policy check --offline | grep '1000 classes, 10000 stores'");
    clusters.iter().for_each(|cluster| use_plugins(cluster, "stopwatch,sguard,stopwatch"));
    take_turns(&clusters.each_ref().map(|cluster| (cluster, PHI)), ROUNDS / 2);
    let [large, small] =
        clusters.each_ref().map(|cluster| median_us(&stopwatch(cluster, ROUNDS / 2)));
    let (ratio, detail) = (large / small, format!("medians {large:.0} us and {small:.0} us"));
    report(
        "plugin's time, 1,000 classes / 2 classes",
        &format!("{ratio:.2}"),
        "<= 2",
        ratio <= 2.0,
        &detail,
    )
}
