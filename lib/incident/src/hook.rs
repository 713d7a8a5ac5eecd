//! Queues calls of the site's hook (`[incident] hook`), so that a slow hook never delays a drain.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::Waker;
use std::time::Duration;

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_policy::Policy;
use sguard_policy_file::site_command::Runner;
use sguard_sys::thread::locked;
use sguard_types::{Mode, SiteCommand};

use crate::notice::Notice;

const MOST_WAITING: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Logs and records notices, and queues a call of the hook for each.
///
/// A daemon takes the calls from the queue as they come. A command leaves them there, and they run
/// when the notifier is dropped.
#[derive(Default)]
pub struct Notifier {
    queue: Mutex<VecDeque<(SiteCommand, Notice)>>,
    on_queued: Option<Waker>,
}

impl Notifier {
    /// `on_queued` wakes the daemon's task that runs the calls.
    pub fn waking(on_queued: Waker) -> Self {
        Self { queue: Mutex::default(), on_queued: Some(on_queued) }
    }

    pub fn announce(&self, notice: Notice, policy: Option<&Policy>) {
        notice.log_and_record();
        self.queue_hook(notice, policy);
    }

    /// In observe mode, only a quarantine calls the hook.
    pub fn queue_hook(&self, notice: Notice, policy: Option<&Policy>) {
        let is_quarantine = matches!(notice.event(), Event::Quarantine(_));
        let policy = policy.filter(|it| it.health.mode == Mode::Enforce || is_quarantine);
        let Some(command) = policy.and_then(|it| it.incident.hook.clone()) else { return };
        let mut queue = locked(&self.queue);
        if queue.len() < MOST_WAITING {
            queue.push_back((command, notice));
            self.on_queued.iter().for_each(Waker::wake_by_ref);
        } else {
            drop(queue);
            record_call(&notice, Some(format!("{MOST_WAITING} calls are waiting")));
        }
    }

    /// Runs the queued calls, one at a time, until none is left.
    pub fn run_queued(&self, runner: &mut Runner) {
        // The queue is not locked while a call runs.
        let next = || locked(&self.queue).pop_front();
        while let Some((command, notice)) = next() {
            let variables = [
                ("SGUARD_EVENT", notice.details.event.into()),
                ("SGUARD_NODE", notice.node()),
                ("SGUARD_SIGNAL", notice.details.signal.as_deref().unwrap_or_default()),
                ("SGUARD_MESSAGE", &notice.message),
            ];
            let failure = match runner.run(&command, &variables, TIMEOUT) {
                Ok(it) => it.failure.inspect(|_| tracing::warn!("the hook printed: {}", it.output)),
                Err(error) => Some(error.to_string()),
            };
            record_call(&notice, failure);
        }
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.run_queued(&mut Runner::default());
    }
}

/// Logs and records how the hook's call for `cause` has ended.
fn record_call(cause: &Notice, failure: Option<String>) {
    let result = failure.as_ref().map_or("has run".into(), |why| format!("failed: {why}"));
    let message = format!("the hook for \"{}\" {result}", <&str>::from(cause.details.event));
    let notice = Notice::new(Event::Incident, NodeStep::Hook, cause.node(), message);
    if failure.is_some() { notice.failed() } else { notice }.log_and_record();
}
