//! Safe getters and setters for a request to submit or change a job.

#[allow(unsafe_code)]
mod raw;
pub mod text;

use std::borrow::Cow;
use std::ffi::c_char;

use jiff::Timestamp;
use sguard_slurm::class_option::{self, CLASS_OPTION_VARIABLE, CLASS_VARIABLE};
use sguard_slurm::{Comment, Error, Stamp, client_facts, container};
use sguard_slurm_config::tres::Asked;
use sguard_types::{Container, JobId, TimeLimit};

pub use self::raw::JobDesc;
use crate::sys;

impl JobDesc<'_> {
    fn text(&self, field: *const c_char) -> Option<Cow<'_, str>> {
        self.bytes(field).map(String::from_utf8_lossy)
    }

    fn variable(&self, name: &str) -> Option<Cow<'_, str>> {
        value_of(self.environment(), name)
    }

    /// The job in whose shell sbatch was called. The user can forge this.
    pub fn calling_job(&self) -> Option<JobId> {
        self.variable("SLURM_JOB_ID")?.parse().ok()
    }

    /// The owner's home directory, as the job has it and as the client has resolved it.
    pub fn homes(&self) -> [Option<Cow<'_, str>>; 2] {
        [self.variable("HOME"), value_of(self.spank_env(), client_facts::HOME)]
    }

    /// The command that submitted the job, its directory, and the start of its script.
    pub fn commands(&self) -> impl Iterator<Item = Cow<'_, str>> {
        const MOST_BYTES: usize = 16 << 10;
        let texts = [self.0.submit_line, self.0.work_dir, self.0.script].into_iter();
        let texts = texts.filter_map(|field| self.bytes(field));
        texts.map(|text| String::from_utf8_lossy(&text[..text.len().min(MOST_BYTES)]))
    }

    /// The job's owner, whom slurmctld has authenticated.
    pub fn owner(&self) -> u32 {
        self.0.user_id
    }

    /// The value of `--data-class`. For a client that does not pass the option on, it is the value
    /// in `SBATCH_DATA_CLASS` or in the script's header.
    pub fn class_option(&self) -> Option<Cow<'_, str>> {
        let in_environment = || self.variable(CLASS_VARIABLE).filter(|class| !class.is_empty());
        let in_script = || class_option::in_script(self.bytes(self.0.script)?);
        (value_of(self.spank_env(), CLASS_OPTION_VARIABLE).or_else(in_environment))
            .or_else(|| in_script().map(Cow::Owned))
    }

    /// The containers that the job itself names. Its steps can name others.
    pub fn containers(&self) -> Vec<Container> {
        let pyxis = container::PYXIS_OPTIONS.map(|option| {
            let given = value_of(self.spank_env(), option.passed_as);
            given.or_else(|| self.variable(option.variable)).map(String::from)
        });
        container::asked(self.text(self.0.container).map(String::from), pyxis)
    }

    /// The host that the request comes from, which slurmctld takes from the credential or the
    /// connection. For a change, see [`crate::job_submit::knows_host_of_change`].
    pub fn submit_host(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.alloc_node)
    }

    /// Which part of a heterogeneous job this is. One thread submits all parts, in their order.
    pub fn part(&self) -> Option<u32> {
        Some(self.0.het_job_offset).filter(|&offset| offset < sys::NO_VAL)
    }

    pub fn is_batch(&self) -> bool {
        !self.0.script.is_null()
    }

    /// Whether the job's srun has said that its output goes to a file or a pipe.
    pub fn is_redirected(&self) -> bool {
        value_of(self.spank_env(), sguard_slurm::srun_output::REDIRECTED).is_some()
    }

    /// The job's working directory, output file and error file.
    pub fn paths(&self) -> [Option<Cow<'_, str>>; 3] {
        [self.0.work_dir, self.0.std_out, self.0.std_err].map(|path| self.text(path))
    }

    pub fn qos(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.qos)
    }

    pub fn required_nodes(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.req_nodes)
    }

    pub fn excluded_nodes(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.exc_nodes)
    }

    pub fn is_held(&self) -> bool {
        self.0.priority == 0
    }

    /// Slurm treats this as a hold by the job's owner.
    pub fn hold(&mut self) {
        self.0.priority = 0;
    }

    /// Makes root's hold a user hold, as `scontrol uhold` does.
    pub fn make_user_hold(&mut self) {
        self.0.alloc_sid = sys::ALLOC_SID_USER_HOLD;
    }

    pub fn begins_at(&self) -> Option<Timestamp> {
        timestamp(self.0.begin_time)
    }

    pub fn ends_at(&self) -> Option<Timestamp> {
        timestamp(self.0.end_time)
    }

    /// The minimum number of nodes, or 0 if the request has none.
    pub fn node_count(&self) -> u64 {
        count_or_zero(self.0.min_nodes)
    }

    /// The minimum number of GPUs. The job gets more if Slurm spreads it over more nodes.
    pub fn gpus(&self) -> u64 {
        let job = &*self.0;
        let lists = [job.tres_per_job, job.tres_per_node, job.tres_per_socket, job.tres_per_task];
        let [per_job, per_node, per_socket, per_task] =
            &lists.map(|list| self.text(list).unwrap_or_default());
        let short = |count: u16| if u32::from(count) < sys::NO_VAL16 { count.into() } else { 0 };
        let (nodes, sockets_per_node): (_, u64) = (self.node_count(), short(job.sockets_per_node));
        let tasks = count_or_zero(job.num_tasks).max(nodes.max(1) * short(job.ntasks_per_node));
        let asked =
            Asked { per_job, per_node, per_socket, per_task, nodes, sockets_per_node, tasks };
        asked.gpus().max(tasks.checked_div(short(job.ntasks_per_tres)).unwrap_or(0))
    }

    /// Whether a change sets any field that a rule of the policy checks.
    pub fn sets_what_is_judged(&self) -> bool {
        let job = &*self.0;
        let place = [job.partition, job.account, job.qos, job.reservation, job.req_nodes];
        let resources =
            [job.tres_per_job, job.tres_per_node, job.tres_per_socket, job.tres_per_task];
        let paths = [job.work_dir, job.std_out, job.std_err];
        place.iter().chain(&resources).chain(&paths).any(|field| !field.is_null())
            || self.node_count() > 0
            || self.time_limit().is_some()
            || self.ends_at().is_some()
    }

    pub fn sets_features(&self) -> bool {
        !self.0.features.is_null()
    }

    pub fn sets_preference(&self) -> bool {
        !self.0.prefer.is_null()
    }

    pub fn account(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.account)
    }

    pub fn partition(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.partition)
    }

    pub fn time_limit(&self) -> Option<TimeLimit> {
        match self.0.time_limit {
            sys::NO_VAL => None,
            // Slurm reads a limit of 0 as none at all.
            sys::INFINITE | 0 => Some(TimeLimit::Unlimited),
            minutes => Some(TimeLimit::Minutes(minutes)),
        }
    }

    pub fn sets_mail(&self) -> bool {
        u32::from(self.0.mail_type) != sys::NO_VAL16
    }

    pub fn sets_sharing(&self) -> bool {
        u32::from(self.0.shared) != sys::NO_VAL16
    }

    pub fn sets_admin_comment(&self) -> bool {
        !self.0.admin_comment.is_null()
    }

    pub fn set_partition(&mut self, partition: &str) {
        self.replace(|job| &mut job.partition, partition);
    }

    pub fn set_qos(&mut self, qos: &str) {
        self.replace(|job| &mut job.qos, qos);
    }

    /// Slurm reads a constraint from left to right, so an appended `&feature` applies to all of it.
    pub fn require_features(&mut self, features: &str) {
        self.append(|job| &mut job.features, b'&', features);
    }

    /// Slurm tries `--prefer` in place of `--constraint`, so it needs the features too.
    pub fn require_features_in_preference(&mut self, features: &str) {
        if self.text(self.0.prefer).is_some_and(|prefer| !prefer.is_empty()) {
            self.append(|job| &mut job.prefer, b'&', features);
        }
    }

    pub fn exclude_nodes(&mut self, nodes: &str) {
        self.append(|job| &mut job.exc_nodes, b',', nodes);
    }

    pub fn set_time_limit(&mut self, limit: TimeLimit) {
        self.0.time_limit = match limit {
            TimeLimit::Minutes(minutes) => minutes,
            TimeLimit::Unlimited => sys::INFINITE,
        };
    }

    pub fn send_no_mail(&mut self) {
        self.0.mail_type = 0;
    }

    pub fn take_whole_nodes(&mut self) {
        self.0.shared = sys::JOB_SHARED_NONE as u16;
    }

    pub fn asks_for_whole_nodes(&self) -> bool {
        let shared = [sys::JOB_SHARED_OK, sys::JOB_SHARED_USER, sys::JOB_SHARED_MCS, sys::NO_VAL16];
        !shared.contains(&self.0.shared.into())
    }

    pub fn share_nodes_with_all(&mut self) {
        self.0.shared = sys::JOB_SHARED_OK as u16;
    }

    /// As `--exclusive=mcs` with `--mcs-label`.
    pub fn share_nodes_by_label(&mut self, label: &str) {
        self.0.shared = sys::JOB_SHARED_MCS as u16;
        self.replace(|job| &mut job.mcs_label, label);
    }

    pub fn mcs_label(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.mcs_label)
    }

    pub fn admin_comment(&self) -> Comment {
        Comment::new(self.text(self.0.admin_comment).unwrap_or_default())
    }

    pub fn edit_admin_comment(&mut self, edit: impl FnOnce(&mut Comment)) {
        let mut comment = self.admin_comment();
        edit(&mut comment);
        self.replace(|job| &mut job.admin_comment, comment.as_str());
    }

    /// Replaces any stamp that the client sent.
    pub fn set_stamp(&mut self, stamp: &Stamp) -> Result<(), Error> {
        let entries = stamp.apply_to(&Vec::from_iter(self.spank_env()))?;
        self.set_spank_env(&entries);
        Ok(())
    }
}

/// 0 for Slurm's "not set" and "infinite".
fn count_or_zero(count: u32) -> u64 {
    if count < sys::NO_VAL { count.into() } else { 0 }
}

fn timestamp(seconds: sys::time_t) -> Option<Timestamp> {
    (seconds > 0).then(|| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

/// The last value of `name` in a list of `NAME=VALUE`.
pub fn value_of<'e>(
    list: impl DoubleEndedIterator<Item = &'e [u8]>,
    name: &str,
) -> Option<Cow<'e, str>> {
    let value = |entry: &'e [u8]| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
    list.rev().find_map(value).map(String::from_utf8_lossy)
}
