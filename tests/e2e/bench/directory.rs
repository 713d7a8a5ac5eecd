//! A directory server that is healthy, and then takes 5 s for each answer.

use std::thread;
use std::time::Duration;

use sguard_e2e::{Cluster, EXAMPLE_POLICY, Ldap};

use crate::measure::{quantile, report, take_turns};

const NEWCOMERS: u32 = 100;
const ROUNDS: usize = 100;

pub fn healthy_and_slow() -> bool {
    let cluster =
        Cluster::with_policy(&EXAMPLE_POLICY.replace("\"clinical\"", "\"clinical\", \"remote\""));
    let ldap = Ldap::start(&cluster, 2 * NEWCOMERS);
    let submit = |number: u32| {
        cluster.user(
            &format!("member{number}"),
            "sbatch --hold -D /data/phi --data-class=phi --wrap=true",
        )
    };
    let calls = || take_turns(&[(&cluster, "--data-class=phi")], ROUNDS).concat().concat();

    let accepted = (1..=NEWCOMERS).filter(|&number| submit(number).status == 0).count();
    let healthy = calls();
    ldap.delay(Duration::from_secs(5));
    let (slow, refused) = thread::scope(|scope| {
        let known = scope.spawn(calls);
        let newcomers =
            (NEWCOMERS + 1..=2 * NEWCOMERS).cycle().take_while(|_| !known.is_finished());
        let refused =
            newcomers.filter(|&number| submit(number).stderr.contains("try again")).count();
        (known.join().unwrap(), refused)
    });
    assert!(refused > 0, "no newcomer met the slow directory");

    let [usual, worst_before, worst] = [(&healthy, 0.5), (&healthy, 1.0), (&slow, 1.0)]
        .map(|(calls, share)| quantile(calls, share) * 1e3);
    let detail = format!(
        "slowest of {} calls {worst:.1} ms, beside {refused} newcomers; healthy: median {usual:.1} ms, slowest {worst_before:.1} ms",
        slow.len()
    );
    let (first, delay) = (format!("{accepted}/{NEWCOMERS}"), worst - usual);
    report(
        "first submissions accepted, healthy LDAP",
        &first,
        "all",
        accepted == NEWCOMERS as usize,
        "the group lists no members",
    ) & report(
        "longest delay for another user, 5 s LDAP",
        &format!("{delay:.0} ms"),
        "<= 50 ms",
        delay <= 50.0,
        &detail,
    )
}
