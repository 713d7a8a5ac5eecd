//! What the prolog's steps hand on to each other.

use std::io;
use std::thread::JoinHandle;

use sguard_confine::stores::Arrangement;
use sguard_firewall::Allowed;
use sguard_policy::Class;
use sguard_state::job_record::JobRecord;
use sguard_types::{Mode, Protections};
use sguard_view::Layers;
use sguard_wipe::scratch::Candidates;

use crate::not_started::NotStarted;
use crate::start::Start;

pub type Outcome = Result<(), NotStarted>;

pub struct Setup<'a> {
    pub start: Start<'a>,
    pub protections: &'a Protections,
    pub record: &'a mut JobRecord,
    pub firewall_rules: Option<Allowed>,
    /// What the view needs, so that no traffic can avoid the firewall.
    pub firewall_layers: Layers,
    /// The thread that loads the firewall's programs.
    pub firewall_loader: Option<JoinHandle<io::Result<()>>>,
    pub stores: Arrangement,
    pub scratch_candidates: Option<Candidates<'a>>,
}

impl<'a> Setup<'a> {
    pub fn class(&self) -> Option<&'a Class> {
        self.start.policy.classes.get(self.record.class.as_ref()?)
    }

    /// While nothing is enforced, a view only offers stores, and the job can run without it.
    pub fn is_view_optional(&self) -> bool {
        self.record.mode == Mode::Observe && !self.start.policy.enforces_any()
    }
}
