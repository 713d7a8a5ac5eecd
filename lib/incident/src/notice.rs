//! Tells of a step in an incident: in the log, in the audit trail, and to the site's hook.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_policy::Policy;
use sguard_policy_file::site_command::Runner;
use sguard_types::text::printable;
use sguard_types::{Mode, SiteCommand};

const HOOK_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_WAITING: usize = 100;

#[derive(Clone, Debug)]
pub struct Notice {
    pub action: Action,
    pub outcome: Outcome,
    /// What the hook gets as `SGUARD_EVENT`.
    pub event: &'static str,
    pub node: String,
    /// The name of the signal, if it is about one.
    pub signal: &'static str,
    pub message: String,
    pub job: Option<u32>,
    /// An object.
    pub details: Value,
}

impl Notice {
    pub fn new(action: Action, event: &'static str, node: &str, message: String) -> Self {
        let (outcome, node, details) = (Outcome::Success, node.to_owned(), json!({}));
        Self { action, outcome, event, node, signal: "", message, job: None, details }
    }

    pub fn failed(self) -> Self {
        Self { outcome: Outcome::Failure, ..self }
    }

    pub fn record(&self) -> io::Result<()> {
        let mut record = Record::new(self.action, self.outcome, printable(&self.message, 2000))?;
        let mut details = self.details.clone();
        for (key, text) in [("event", self.event), ("node", &self.node), ("signal", self.signal)] {
            if !text.is_empty() {
                details[key] = text.into();
            }
        }
        (record.job, record.details) = (self.job, Some(details));
        Spool::of_root().append_durably(&record)
    }

    fn log_and_record(&self) {
        tracing::warn!("{}", self.message);
        self.record().unwrap_or_else(|error| tracing::error!("cannot record that: {error}"));
    }

    fn about_hook(&self, failure: Option<String>) -> Self {
        let fate = failure.as_ref().map_or("has run".into(), |why| format!("failed: {why}"));
        let message = format!("the hook for \"{}\" {fate}", self.event);
        let notice = Self::new(Action::Incident, "hook", &self.node, message);
        if failure.is_some() { notice.failed() } else { notice }
    }
}

type Call = (SiteCommand, Notice);

/// Calls the hook on a thread of its own, so that a slow one delays no drain. A drop waits for it.
pub struct Herald(Option<(SyncSender<Call>, JoinHandle<()>)>);

impl Herald {
    pub fn start() -> io::Result<Self> {
        let ((sender, calls), mut runner) = (mpsc::sync_channel(MOST_WAITING), Runner::default());
        let call_all = move || calls.iter().for_each(|(hook, it)| call(&mut runner, &hook, &it));
        Ok(Self(Some((sender, thread::Builder::new().name("hook".into()).spawn(call_all)?))))
    }

    pub fn announce(&self, notice: Notice, policy: Option<&Policy>) {
        notice.log_and_record();
        self.call_hook(notice, policy);
    }

    pub fn call_hook(&self, notice: Notice, policy: Option<&Policy>) {
        let acts =
            |it: &&Policy| it.health.mode == Mode::Enforce || notice.action == Action::Quarantine;
        let hook = policy.filter(acts).and_then(|policy| policy.incident.hook.clone());
        if let Some((hook, (sender, _))) = hook.zip(self.0.as_ref())
            && sender.try_send((hook, notice.clone())).is_err()
        {
            notice.about_hook(Some(format!("{MOST_WAITING} calls are waiting"))).log_and_record();
        }
    }
}

impl Drop for Herald {
    fn drop(&mut self) {
        let _ = self.0.take().map(|(_, thread)| thread).map(JoinHandle::join);
    }
}

fn call(runner: &mut Runner, hook: &SiteCommand, notice: &Notice) {
    let variables = [
        ("SGUARD_EVENT", notice.event),
        ("SGUARD_NODE", &notice.node),
        ("SGUARD_SIGNAL", notice.signal),
        ("SGUARD_MESSAGE", &notice.message),
    ];
    let failure = match runner.run(hook, &variables, HOOK_TIMEOUT) {
        Ok(ran) => ran.failure.inspect(|_| tracing::warn!("the hook printed: {}", ran.output)),
        Err(error) => Some(error.to_string()),
    };
    notice.about_hook(failure).log_and_record();
}
