//! Queues calls of the site's hook (`[incident] hook`), so that a slow hook never delays a drain.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Mutex;
use std::task::{Poll, Waker};
use std::time::Duration;

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_policy::Policy;
use sguard_policy_file::site_command::{Ran, Runner};
use sguard_sys::thread::locked;
use sguard_types::{Mode, SiteCommand};

use crate::notice::Notice;

const MOST_WAITING: usize = 100;

/// Logs and records notices, and queues a call of the hook for each.
///
/// A daemon takes the calls from the queue as they come. A command leaves them there, and they run
/// when the notifier is dropped.
#[derive(Default)]
pub struct Notifier {
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    calls: VecDeque<HookCall>,
    /// The daemon's task that waits for the next call.
    task: Option<Waker>,
}

impl Notifier {
    pub fn announce(&self, notice: Notice, policy: Option<&Policy>) {
        notice.log_and_record();
        self.queue_hook(notice, policy);
    }

    /// In observe mode, only a quarantine calls the hook.
    pub fn queue_hook(&self, notice: Notice, policy: Option<&Policy>) {
        let is_quarantine = matches!(notice.event(), Event::Quarantine(_));
        let policy = policy.filter(|it| it.health.mode == Mode::Enforce || is_quarantine);
        let Some(command) = policy.and_then(|it| it.incident.hook.clone()) else { return };
        let (call, mut queue) = (HookCall { command, notice }, locked(&self.queue));
        if queue.calls.len() < MOST_WAITING {
            queue.calls.push_back(call);
            queue.task.iter().for_each(Waker::wake_by_ref);
        } else {
            drop(queue);
            call.record_outcome(Some(format!("{MOST_WAITING} calls are waiting")));
        }
    }

    /// Waits until a call is queued. Only one task may wait.
    pub fn next_call(&self) -> impl Future<Output = HookCall> {
        poll_fn(|context| {
            let mut queue = locked(&self.queue);
            queue.task = Some(context.waker().clone());
            queue.calls.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        let mut runner = Runner::default();
        for call in &locked(&self.queue).calls {
            call.record(runner.run(&call.command, &call.variables(), HookCall::TIMEOUT));
        }
    }
}

pub struct HookCall {
    pub command: SiteCommand,
    notice: Notice,
}

impl HookCall {
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    pub fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("SGUARD_EVENT", self.notice.details.event.into()),
            ("SGUARD_NODE", self.notice.node()),
            ("SGUARD_SIGNAL", self.notice.details.signal.as_deref().unwrap_or_default()),
            ("SGUARD_MESSAGE", &self.notice.message),
        ]
    }

    pub fn record(&self, ran: io::Result<Ran>) {
        self.record_outcome(match ran {
            Ok(ran) => ran.failure.inspect(|_| tracing::warn!("the hook printed: {}", ran.output)),
            Err(error) => Some(error.to_string()),
        });
    }

    fn record_outcome(&self, failure: Option<String>) {
        let result = failure.as_ref().map_or("has run".into(), |why| format!("failed: {why}"));
        let message =
            format!("the hook for \"{}\" {result}", <&str>::from(self.notice.details.event));
        let notice = Notice::new(Event::Incident, NodeStep::Hook, self.notice.node(), message);
        if failure.is_some() { notice.failed() } else { notice }.log_and_record();
    }
}
