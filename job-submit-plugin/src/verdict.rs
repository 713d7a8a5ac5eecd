//! The decision on one request, and its audit record.

use std::io;
use std::sync::LazyLock;

use sguard_audit::event::SentText;
use sguard_audit::{Action, Event, Outcome, Record, Spool};
use sguard_policy::{Admission, Owner, Reason, Refusal, Request, decide};
use sguard_policy_file::snapshot::PLUGIN_SPOOL;
use sguard_slurm_plugin::{JobDesc, log_error};
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{JobId, Mode, host_list};

use crate::facts::{Facts, MOST_NODES};
use crate::nested::Objection;
use crate::sender::Sender;

static SPOOL: LazyLock<Spool> = LazyLock::new(|| Spool::of(PLUGIN_SPOOL));

/// The audit record of one request, while it is being decided. Each `String` that a method returns
/// is the message for the user.
pub struct Verdict {
    pub record: Record,
    by_uid: u32,
}

impl Verdict {
    pub fn new(event: Event, by_uid: u32) -> Result<Self, String> {
        let mut record = Record::new(event, Outcome::Failure, String::new())
            .map_err(|error| internal_error(&error.to_string()))?;
        record.uid = Some(by_uid.to_string());
        Ok(Self { record, by_uid })
    }

    /// Notes in the record how much text came from a user who has a sensitive job, but not the text.
    pub fn record_text(&mut self, sender: &Sender, bytes: usize) -> Result<(), String> {
        let text = Some(SentText {
            text_bytes: bytes as u64,
            sent_from: sender.place,
            sender_job: sender.job.id.map(JobId::get),
            sender_class: sender.job.class.clone(),
        });
        let is_new = self.record.action() == Action::Submit;
        let event = if is_new { Event::Submit(text) } else { Event::Modify(text) };
        self.record.set_event(event).map_err(|error| self.cannot_decide(&error.to_string()))
    }

    /// Adds the fields that submissions and changes share, and decides. Records a refusal.
    pub fn decide<'f>(
        &mut self,
        facts: &'f Facts,
        job: &JobDesc,
        request: Request,
    ) -> Result<Admission<'f>, String> {
        let (owner, qos) = (facts.user(job.owner()), job.qos());
        let nodes =
            job.required_nodes().and_then(|list| host_list::expand_up_to(&list, MOST_NODES).ok());
        let request = Request {
            owner: owner.as_deref().map_or(Owner::Unknown, Owner::from),
            qos: qos.as_deref(),
            starts_at: job.begins_at().max(Some(self.record.time)),
            gpus: job.gpus(),
            node_count: job.node_count(),
            nodes: nodes.as_deref().unwrap_or_default(),
            layout: Some(&facts.snapshot.layout),
            permits: facts.snapshot.permits.get(&job.owner()).map_or(&[], Vec::as_slice),
            ..request
        };
        if self.by_uid == job.owner() {
            self.record.user = owner.as_ref().and_then(|owner| owner.name.clone());
        }
        self.record.account = request.account.map(|name| printable(&name.to_lowercase(), 64));
        self.record.policy = Some(facts.policy().digest.clone());
        decide(facts.policy(), &request).map_err(|refusal| self.refuse_by_rule(facts, &refusal))
    }

    pub fn refuse_by_rule(&mut self, facts: &Facts, refusal: &Refusal) -> String {
        self.record.class = refusal.class.as_ref().map(ToString::to_string);
        self.record.rules = Reason::rules(&refusal.reasons);
        self.refuse(&refusal.summary());
        refusal.message(facts.policy().contact.as_deref())
    }

    pub fn refuse_sender(&mut self, facts: &Facts, sender: &Sender, why: Objection) -> String {
        let Objection { problem, remedy } = why;
        self.name_user(facts);
        self.record.class = Some(sender.job.class.to_string());
        self.record.rules = vec![format!("class.{}.sensitive", sender.job.class)];
        self.refuse(&problem);
        let what = if self.record.action() == Action::Submit { "job" } else { "change" };
        let help = facts.policy().contact.as_ref().map(|contact| format!(" Help: {contact}"));
        format!("sguard: {what} refused: {problem}.\nsguard: {remedy}.{}", help.unwrap_or_default())
    }

    pub fn refuse_change(&mut self, cause: &str) -> String {
        self.refuse(cause);
        format!("sguard: change refused: {cause}.\nsguard: cancel the job, and submit it anew.")
    }

    /// Admits a change that no rule checks, and records how much text it had.
    pub fn admit_without_rules(mut self, facts: &Facts, sender: &Sender) -> Result<(), String> {
        self.name_user(facts);
        (self.record.outcome, self.record.message) = (Outcome::Success, "admitted".into());
        let class = facts.policy().classes.get(&sender.job.class);
        self.finish(facts.policy().audit.when_full.refuses(class, Mode::Enforce))
    }

    pub fn name_user(&mut self, facts: &Facts) {
        self.record.user = facts.user(self.by_uid).and_then(|user| user.name.clone());
        self.record.policy = Some(facts.policy().digest.clone());
    }

    pub fn admit(
        mut self,
        facts: &Facts,
        admission: &Admission,
        partition: Option<&str>,
    ) -> Result<(), String> {
        self.record.class = admission.name().map(ToString::to_string);
        let needs_record =
            facts.policy().audit.when_full.refuses(admission.enforced(), admission.mode);
        if needs_record && facts.snapshot.is_log_full && self.record.action() == Action::Submit {
            return Err(self.cannot_decide("the audit log cannot be written: its disk is full"));
        }
        self.record.outcome = Outcome::Success;
        self.record.rules = Reason::rules(&admission.waived);
        let admitted = admission.name().filter(|_| admission.waived.is_empty());
        self.record.message = match (admitted, partition.map(quoted)) {
            (Some(class), Some(name)) => format!("admitted as \"{class}\" on partition {name}"),
            (Some(class), None) => format!("admitted as \"{class}\""),
            (None, _) => format!("would be refused: {}", Reason::summary(&admission.waived)),
        };
        if !admission.permits.is_empty() {
            let ids = listed(admission.permits.iter().map(|permit| &permit.id));
            self.record.message += &format!(", under grant {ids}");
        }
        self.finish(needs_record)
    }

    /// Writes the record of an admission. A job that needs a record is refused unless the disk takes it.
    fn finish(mut self, needs_record: bool) -> Result<(), String> {
        if !needs_record {
            self.append();
            return Ok(());
        }
        SPOOL.append_to_disk(&self.record).map_err(|error| {
            log_failure(error);
            self.record.outcome = Outcome::Failure;
            self.record.rules.clear();
            self.cannot_decide("the audit log cannot be written")
        })
    }

    pub fn refuse(&mut self, cause: &str) {
        self.record.message = format!("refused: {cause}");
        self.append();
    }

    pub fn cannot_decide(&mut self, cause: &str) -> String {
        self.refuse(cause);
        internal_error(cause)
    }

    fn append(&self) {
        SPOOL.append(&self.record).unwrap_or_else(log_failure);
    }
}

fn log_failure(error: io::Error) {
    log_error(&format!("sguard: cannot write an audit record: {error}"));
}

fn internal_error(cause: &str) -> String {
    format!(
        "sguard: job refused: {cause}. This is not a fault in your job.\n\
         sguard: ask your admin to run `sguard doctor` on the controller."
    )
}
