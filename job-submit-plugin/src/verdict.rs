//! The decision on one request, and its audit record.

use std::path::Path;
use std::sync::LazyLock;

use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_policy::{Admission, Owner, Reason, Refusal, Request, decide};
use sguard_policy_file::snapshot::PLUGIN_SPOOL;
use sguard_slurm_plugin::{JobDesc, log_error};
use sguard_state::paths::SPOOL_DIR;
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{Mode, host_list};

use crate::facts::Facts;
use crate::nested::Objection;
use crate::sender::Sender;

/// A longer list of required nodes is left to the check at the start, which holds no locks.
pub const MOST_NODES: usize = 1024;

static SPOOL: LazyLock<Spool> = LazyLock::new(|| Spool::new(Path::new(SPOOL_DIR), PLUGIN_SPOOL));

/// Each error that it gives is the message for the user.
pub struct Verdict {
    pub record: Record,
    by_uid: u32,
}

impl Verdict {
    pub fn new(action: Action, by_uid: u32) -> Result<Self, String> {
        let mut record = Record::new(action, Outcome::Failure, String::new())
            .map_err(|error| our_fault(&error.to_string()))?;
        record.uid = Some(by_uid.to_string());
        Ok(Self { record, by_uid })
    }

    /// Completes `request` with what a new job and a change have alike. A refusal is recorded.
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
            layout: Some(facts.layout()),
            permits: facts.permits(job.owner()),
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
        self.record.rules = refusal.rules();
        self.refuse(&refusal.summary());
        refusal.message(facts.policy().contact.as_deref())
    }

    pub fn refuse_to(&mut self, facts: &Facts, sender: &Sender, objection: Objection) -> String {
        let Objection { problem, remedy } = objection;
        self.name_user(facts);
        self.record.class = Some(sender.job.class.to_string());
        self.record.rules = vec![sender.rule()];
        self.refuse(&problem);
        let what = if self.record.action == Action::Submit { "job" } else { "change" };
        let help = facts.policy().contact.as_ref().map(|contact| format!(" Help: {contact}"));
        format!("sguard: {what} refused: {problem}.\nsguard: {remedy}.{}", help.unwrap_or_default())
    }

    /// Records a change that no rule is about, for the sake of its count.
    pub fn admit_unjudged(mut self, facts: &Facts, sender: &Sender) -> Result<(), String> {
        self.name_user(facts);
        (self.record.outcome, self.record.message) = (Outcome::Success, "admitted".into());
        let class = facts.policy().classes.get(&sender.job.class);
        match self.append() || !facts.policy().audit.when_full.refuses(class, Mode::Enforce) {
            true => Ok(()),
            false => Err(our_fault("the audit log cannot be written")),
        }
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
        if needs_record && facts.is_log_full() && self.record.action == Action::Submit {
            return Err(self.cannot_decide("the audit log cannot be written: its disk is full"));
        }
        self.record.outcome = Outcome::Success;
        self.record.rules = Reason::rules(&admission.waived);
        self.record.message = match admission.name().filter(|_| admission.waived.is_empty()) {
            Some(class) => {
                let place = partition.map(|name| format!(" on partition {}", quoted(name)));
                format!("admitted as \"{class}\"{}", place.unwrap_or_default())
            }
            None => format!("would be refused: {}", Reason::summary(&admission.waived)),
        };
        if !admission.permits.is_empty() {
            let ids = listed(admission.permits.iter().map(|permit| &permit.id));
            self.record.message += &format!(", under grant {ids}");
        }
        match self.append() || !needs_record {
            true => Ok(()),
            false => Err(our_fault("the audit log cannot be written")),
        }
    }

    pub fn refuse(&mut self, cause: &str) {
        self.record.message = format!("refused: {cause}");
        self.append();
    }

    pub fn cannot_decide(&mut self, cause: &str) -> String {
        self.refuse(cause);
        our_fault(cause)
    }

    fn append(&self) -> bool {
        let log = |error: &_| log_error(&format!("sguard: cannot write an audit record: {error}"));
        SPOOL.append(&self.record).inspect_err(log).is_ok()
    }
}

fn our_fault(cause: &str) -> String {
    format!(
        "sguard: job refused: {cause}. This is not a fault in your job.\n\
         sguard: ask your admin to run `sguard doctor` on the controller."
    )
}
