//! Runs the site's own checks (`[check.NAME]`). Each has a task, so that a slow one delays no other.

use std::collections::BTreeSet;

use sguard_daemon::site_command::Runner;
use sguard_daemon::task::blocking;
use sguard_monitor::{checks, seconds};
use sguard_policy::Check;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::shared::Shared;

/// Keeps one task running for each check in the policy.
pub async fn run_all(shared: &'static Shared) {
    let mut edits = shared.common.subscribe_to_policy();
    let (mut tasks, mut running) = (JoinSet::new(), BTreeSet::new());
    loop {
        for name in shared.common.policy().iter().flat_map(|policy| policy.checks.keys()) {
            if running.insert(name.clone()) {
                tasks.spawn(run_while_listed(shared, name.clone()));
            }
        }
        tokio::select! {
            _ = edits.changed() => {}
            Some(Ok(name)) = tasks.join_next() => running.retain(|it| *it != name),
        }
    }
}

/// Returns `name` once the policy has dropped the check.
async fn run_while_listed(shared: &'static Shared, name: String) -> String {
    let (monitor, mut edits) = (&shared.monitor, shared.common.subscribe_to_policy());
    let listed = || -> Option<Check> { shared.common.policy()?.checks.get(&name).cloned() };
    let (mut runner, mut last_output) = (Runner::default(), None);
    while let Some(check) = listed() {
        let limit = seconds(check.timeout_seconds);
        let ran = runner.run(&check.command, &checks::variables(monitor), limit).await;
        let (name, observed) = (name.clone(), check.clone());
        last_output = blocking(move || {
            let output = checks::observe(monitor, &name, &observed, ran);
            if let Some(output) = output.as_ref().filter(|_| output != last_output) {
                tracing::warn!("check {name} printed: {output}");
            }
            output
        })
        .await;
        let edited =
            async { while listed().as_ref() == Some(&check) && edits.changed().await.is_ok() {} };
        let _ = timeout(seconds(check.every_seconds), edited).await;
    }
    blocking(|| checks::forget_removed(monitor)).await;
    name
}
