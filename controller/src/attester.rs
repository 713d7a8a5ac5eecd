//! Runs the site's verifier for each node that needs it, and keeps the verdicts.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use sguard_attest::verdicts::{Verdict, Verdicts};
use sguard_audit::Action;
use sguard_incident::notice::Notice;
use sguard_policy::AttestationSettings;
use sguard_policy_file::site_command::Runner;
use sguard_slurm::NodeReport;
use sguard_sys::thread::{locked, spawn};
use sguard_types::SiteCommand;
use sguard_types::text::printable;

/// At a second a node, they get through 5,000 in less than three minutes.
const THREADS: usize = 32;
/// After a failure. A node that is booting should not wait for the next renewal.
const RETRY_SECONDS: u32 = 60;

pub struct Attester {
    orders: Sender<(String, AttestationSettings)>,
    results: Receiver<(String, SiteCommand, Verdict)>,
    under_way: BTreeSet<String>,
}

impl Attester {
    pub fn start() -> io::Result<Self> {
        let ((orders, queue), (sender, results)) = (mpsc::channel(), mpsc::channel());
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let (queue, sender) = (Arc::clone(&queue), sender.clone());
            let next = move || locked(&queue).recv().ok();
            spawn("attest", move || {
                for (node, settings) in std::iter::from_fn::<(String, _), _>(next) {
                    let verdict = verify(&node, &settings);
                    let _ = sender.send((node, settings.command, verdict));
                }
            })?;
        }
        Ok(Self { orders, results, under_way: BTreeSet::new() })
    }

    /// Takes in what has come, and starts what is due for `nodes`. Each change of a verdict is recorded.
    pub fn round(
        &mut self,
        verdicts: &mut Verdicts,
        nodes: &BTreeMap<&String, &NodeReport>,
        settings: &AttestationSettings,
    ) -> io::Result<()> {
        for (node, command, verdict) in Vec::from_iter(self.results.try_iter()) {
            self.under_way.remove(&node);
            let before = verdicts.nodes.get(&node).map(|it| it.failure.clone());
            if command != settings.command {
                continue;
            }
            let notice =
                |event, words| Notice::new(Action::Attest, event, &node, format!("{node} {words}"));
            let news = (before.as_ref().map(Option::is_some) != Some(verdict.failure.is_some()))
                .then(|| match &verdict.failure {
                    None => notice("pass", "is attested".into()),
                    Some(cause) => notice("fail", format!("is not attested: {cause}")).failed(),
                });
            let recorded = news.map_or(Ok(()), |notice| notice.record());
            // A pass counts only once it is on record, and a failure in any case.
            if recorded.is_ok() || verdict.failure.is_some() {
                verdicts.nodes.insert(node, verdict);
            }
            recorded
                .unwrap_or_else(|error| tracing::error!("cannot record an attestation: {error}"));
        }
        verdicts.nodes.retain(|node, _| nodes.contains_key(node));

        let now = Timestamp::now();
        for (&node, report) in nodes {
            let is_ended = |it: &Verdict| {
                it.failure.is_none() && !settings.trusts(it.at, report.booted_at, now)
            };
            if let Some(ended) = verdicts.nodes.get(node).filter(|it| is_ended(it)) {
                let is_old = !settings.trusts(ended.at, Some(Timestamp::UNIX_EPOCH), now);
                let cause =
                    if is_old { "it was not renewed in time" } else { "the node has rebooted" };
                let message = format!("the attestation of {node} has expired: {cause}");
                verdicts.nodes.remove(node);
                Notice::new(Action::Attest, "expire", node, message).record()?;
            }
            if is_due(verdicts.nodes.get(node), report, settings, now)
                && self.under_way.insert(node.clone())
            {
                self.orders.send((node.clone(), settings.clone())).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }
}

fn is_due(
    last: Option<&Verdict>,
    report: &NodeReport,
    settings: &AttestationSettings,
    now: Timestamp,
) -> bool {
    let is_up =
        report.booted_at.is_some_and(|at| now.duration_since(at) > AttestationSettings::BOOT_SLACK);
    is_up
        && last.is_none_or(|last| {
            let most = if last.failure.is_some() { RETRY_SECONDS } else { u32::MAX };
            let pause = SignedDuration::from_secs(settings.every_seconds.min(most).into());
            !(SignedDuration::ZERO..pause).contains(&now.duration_since(last.at))
        })
}

fn verify(node: &str, settings: &AttestationSettings) -> Verdict {
    let (at, timeout) = (Timestamp::now(), Duration::from_secs(settings.timeout_seconds.into()));
    let command = SiteCommand([&settings.command.0[..], &[node.to_owned()]].concat());
    let failure = match Runner::default().run(&command, &[("SGUARD_NODE", node)], timeout) {
        Ok(ran) => ran.failure.map(|how| match ran.output.trim_start_matches("sguard: ") {
            "" => how,
            said => printable(said, 300),
        }),
        Err(error) => Some(error.to_string()),
    };
    Verdict { at, failure }
}
