//! Runs the site's verifier for each node that needs it, and keeps the verdicts.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use sguard_attest::verdicts::{Verdict, Verdicts};
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_daemon::task::blocking;
use sguard_incident::notice::Notice;
use sguard_policy::AttestationSettings;
use sguard_policy_file::site_command::Runner;
use sguard_slurm::NodeReport;
use sguard_types::SiteCommand;
use sguard_types::text::printable;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// At one second for each node, this many at once verify 5,000 nodes in under three minutes.
static VERIFIERS: Semaphore = Semaphore::const_new(32);
/// The pause after a failure, so that a node that was still booting need not wait for a renewal.
const RETRY_SECONDS: u32 = 60;

/// A node, the command that verified it, and the verdict.
type Verified = (String, SiteCommand, Verdict);

#[derive(Default)]
pub struct Attester {
    verifications: JoinSet<Verified>,
    /// The nodes whose verifier is running or waiting for its turn.
    under_way: BTreeSet<String>,
}

impl Attester {
    /// Enters the finished verifications in `verdicts`, and starts those that are due for `nodes`.
    /// Each change of a verdict goes to the audit log.
    pub fn round(
        &mut self,
        verdicts: &mut Verdicts,
        nodes: &BTreeMap<&String, &NodeReport>,
        settings: &AttestationSettings,
    ) -> io::Result<()> {
        while let Some(Ok((node, command, verdict))) = self.verifications.try_join_next() {
            self.under_way.remove(&node);
            let before = verdicts.nodes.get(&node).map(|it| it.failure.clone());
            if command != settings.command {
                continue;
            }
            let notice =
                |event, words| Notice::new(Event::Attest, event, &node, format!("{node} {words}"));
            let news = (before.as_ref().map(Option::is_some) != Some(verdict.failure.is_some()))
                .then(|| match &verdict.failure {
                    None => notice(NodeStep::Pass, "is attested".into()),
                    Some(cause) => {
                        notice(NodeStep::Fail, format!("is not attested: {cause}")).failed()
                    }
                });
            let recorded = news.map_or(Ok(()), |notice| notice.record());
            // A pass counts only once it is in the audit log. A failure always counts.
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
                Notice::new(Event::Attest, NodeStep::Expire, node, message).record()?;
            }
            if is_due(verdicts.nodes.get(node), report, settings, now)
                && self.under_way.insert(node.clone())
            {
                let (node, settings) = (node.clone(), settings.clone());
                self.verifications.spawn(async {
                    let _permit = VERIFIERS.acquire().await;
                    blocking(|| verify(node, settings)).await
                });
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

fn verify(node: String, settings: AttestationSettings) -> Verified {
    let (at, timeout) = (Timestamp::now(), Duration::from_secs(settings.timeout_seconds.into()));
    let command = SiteCommand([&settings.command.0[..], std::slice::from_ref(&node)].concat());
    let failure = match Runner::default().run(&command, &[("SGUARD_NODE", &node)], timeout) {
        Ok(ran) => ran.failure.map(|how| match ran.output.trim_start_matches("sguard: ") {
            "" => how,
            said => printable(said, 300),
        }),
        Err(error) => Some(error.to_string()),
    };
    (node, settings.command, Verdict { at, failure })
}
