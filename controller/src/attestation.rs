//! Runs the site's verifier for each node that needs it, and keeps the verdicts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use sguard_attest::verdicts::{Verdict, Verdicts};
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_daemon::site_command::Runner;
use sguard_incident::notice::Notice;
use sguard_policy::AttestationSettings as Settings;
use sguard_slurm::NodeReport;
use sguard_state::files::{self, Replace};
use sguard_state::{format, paths};
use sguard_types::SiteCommand;
use sguard_types::text::printable;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::shared::Shared;

/// At one second for each node, this many at once verify 5,000 nodes in under three minutes.
static VERIFIERS: Semaphore = Semaphore::const_new(32);
/// The pause after a failure, so that a node that was still booting need not wait for a renewal.
const RETRY_SECONDS: u32 = 60;

type Nodes<'r> = BTreeMap<&'r String, &'r NodeReport>;
/// A node, the command that verified it, and the verdict.
type Verified = (String, SiteCommand, Verdict);

#[derive(Default)]
pub struct Attester {
    verifications: JoinSet<Verified>,
    /// The nodes whose verifier is running or waiting for its turn.
    under_way: BTreeSet<String>,
}

impl Attester {
    /// Brings the stored verdicts on `nodes` up to date. Each change goes to the audit log.
    pub fn round(&mut self, shared: &Shared, nodes: &Nodes, settings: &Settings) -> Result<()> {
        let before = Verdicts::read(&shared.conf, settings).ok();
        let mut verdicts = before.clone().unwrap_or(Verdicts::none(settings));
        self.collect(&mut verdicts);
        verdicts.nodes.retain(|node, _| nodes.contains_key(node));
        let renewed = self.renew(&mut verdicts, nodes, settings);
        if before.as_ref() != Some(&verdicts) {
            let file = paths::attestation_verdicts(&shared.conf);
            let how = Replace { durable: true, owner: Some(shared.slurm_uid) };
            let written = format::ATTESTATION_VERDICTS.write(&file, &verdicts, how);
            // If the write fails, as on a full disk, remove the old file: its passes may be void.
            written.inspect_err(|_| drop(files::remove(&file)))?;
        }
        renewed
    }

    fn collect(&mut self, verdicts: &mut Verdicts) {
        while let Some(Ok((node, command, verdict))) = self.verifications.try_join_next() {
            self.under_way.remove(&node);
            if command != verdicts.command {
                continue;
            }
            let notice =
                |step, words| Notice::new(Event::Attest, step, &node, format!("{node} is {words}"));
            let notice = match &verdict.failure {
                None => notice(NodeStep::Pass, "attested".into()),
                Some(cause) => notice(NodeStep::Fail, format!("not attested: {cause}")).failed(),
            };
            let has_failed = verdict.failure.is_some();
            let is_news =
                verdicts.nodes.get(&node).is_none_or(|it| it.failure.is_some() != has_failed);
            let recorded = match (is_news, has_failed) {
                (false, _) => Ok(()),
                (true, true) => notice.record(),
                (true, false) => notice.record_durably(),
            };
            // A pass counts only once it is in the audit log. A failure always counts.
            if recorded.is_ok() || has_failed {
                verdicts.nodes.insert(node, verdict);
            }
            recorded
                .unwrap_or_else(|error| tracing::error!("cannot record an attestation: {error}"));
        }
    }

    /// Removes the passes that have expired, and starts the verifications that are due.
    fn renew(&mut self, verdicts: &mut Verdicts, nodes: &Nodes, settings: &Settings) -> Result<()> {
        let now = Timestamp::now();
        for (&node, report) in nodes {
            if let Some(&Verdict { at, failure: None }) = verdicts.nodes.get(node)
                && !settings.trusts(at, report.booted_at, now)
            {
                let is_old = !settings.trusts(at, Some(Timestamp::UNIX_EPOCH), now);
                let cause =
                    if is_old { "it was not renewed in time" } else { "the node has rebooted" };
                let message = format!("the attestation of {node} has expired: {cause}");
                verdicts.nodes.remove(node);
                Notice::new(Event::Attest, NodeStep::Expire, node, message).record()?;
            }
            let uptime = report.booted_at.map(|at| now.duration_since(at));
            let is_up = uptime.is_some_and(|time| time > Settings::BOOT_SLACK);
            let is_due = verdicts.nodes.get(node).is_none_or(|last| {
                let most = if last.failure.is_some() { RETRY_SECONDS } else { u32::MAX };
                let pause = SignedDuration::from_secs(settings.every_seconds.min(most).into());
                !(SignedDuration::ZERO..pause).contains(&now.duration_since(last.at))
            });
            if is_up && is_due && self.under_way.insert(node.clone()) {
                self.verifications.spawn(verify(node.clone(), settings.clone()));
            }
        }
        Ok(())
    }
}

async fn verify(node: String, settings: Settings) -> Verified {
    let _permit = VERIFIERS.acquire().await;
    let (at, timeout) = (Timestamp::now(), Duration::from_secs(settings.timeout_seconds.into()));
    let command = SiteCommand([&settings.command.0[..], std::slice::from_ref(&node)].concat());
    let failure = match Runner::default().run(&command, &[("SGUARD_NODE", &node)], timeout).await {
        Ok(ran) => ran.failure.map(|how| match ran.output.trim_start_matches("sguard: ") {
            "" => how,
            said => printable(said, 300),
        }),
        Err(error) => Some(error.to_string()),
    };
    (node, settings.command, Verdict { at, failure })
}
