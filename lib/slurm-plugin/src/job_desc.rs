//! A request to submit or change a job.

pub mod text;

use std::borrow::Cow;
use std::ffi::c_char;

use jiff::Timestamp;
use sguard_slurm::class_option::{self, CLASS_OPTION_VARIABLE, CLASS_VARIABLE};
use sguard_slurm::{Comment, Error, Stamp, container};
use sguard_slurm_config::tres::Asked;
use sguard_types::{Container, JobId, TimeLimit};

use super::{memory, sys};

/// In a change, a field that is `None` stays as it is.
pub struct JobDesc<'a>(&'a mut sys::job_desc_msg_t);

impl<'a> JobDesc<'a> {
    /// # Safety
    /// `raw` is NULL, or a request that slurmctld has unpacked and that is ours alone for `'a`.
    /// Each string in it is then NULL or from Slurm's allocator, which every method relies on.
    pub(super) unsafe fn new(raw: *mut sys::job_desc_msg_t) -> Option<Self> {
        // SAFETY: passed on from the caller.
        unsafe { raw.as_mut() }.map(Self)
    }

    fn text(&self, field: *const c_char) -> Option<Cow<'_, str>> {
        // SAFETY: a field of the request (see `new`), which cannot change while `self` is borrowed.
        unsafe { memory::bytes(field) }.map(String::from_utf8_lossy)
    }

    fn spank_env(&self) -> Vec<&[u8]> {
        // SAFETY: as in `text`; Slurm keeps the size beside the array.
        unsafe { memory::entries(self.0.spank_job_env, self.0.spank_job_env_size as usize) }
    }

    fn variable(&self, name: &str) -> Option<Cow<'_, str>> {
        // SAFETY: as in `spank_env`.
        value_of(&unsafe { memory::entries(self.0.environment, self.0.env_size as usize) }, name)
    }

    /// The job from whose shell sbatch was called, if the environment tells the truth.
    pub fn calling_job(&self) -> Option<JobId> {
        self.variable("SLURM_JOB_ID")?.parse().ok()
    }

    /// The job's owner, whom slurmctld has authenticated.
    pub fn owner(&self) -> u32 {
        self.0.user_id
    }

    /// The value of `--data-class` or, from a client that does not pass it on, of the variable
    /// or the script's line that stand for it.
    pub fn class_option(&self) -> Option<Cow<'_, str>> {
        let in_environment = || self.variable(CLASS_VARIABLE).filter(|class| !class.is_empty());
        // SAFETY: as in `text`.
        let in_script = || class_option::in_script(unsafe { memory::bytes(self.0.script) }?);
        (value_of(&self.spank_env(), CLASS_OPTION_VARIABLE).or_else(in_environment))
            .or_else(|| in_script().map(Cow::Owned))
    }

    /// Those that the job itself names. Its steps can name others.
    pub fn containers(&self) -> Vec<Container> {
        let pyxis = container::PYXIS_OPTIONS.map(|option| {
            let given = value_of(&self.spank_env(), option.passed_as);
            given.or_else(|| self.variable(option.variable)).map(String::from)
        });
        container::asked(self.text(self.0.container).map(String::from), pyxis)
    }

    /// The host that the request comes from. slurmctld takes it from the credential, or else the
    /// connection; but see [`super::job_submit::knows_host_of_change`].
    pub fn submit_host(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.alloc_node)
    }

    /// Which part of a heterogeneous job this is. One thread judges all parts, in their order.
    pub fn part(&self) -> Option<u32> {
        Some(self.0.het_job_offset).filter(|&offset| offset < sys::NO_VAL)
    }

    pub fn is_batch(&self) -> bool {
        !self.0.script.is_null()
    }

    /// Whether its srun has said that its output goes to a file or a pipe.
    pub fn is_redirected(&self) -> bool {
        value_of(&self.spank_env(), sguard_slurm::srun_output::REDIRECTED).is_some()
    }

    /// Its working directory, its output file and its error file.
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

    /// Slurm takes it for a hold of the owner's.
    pub fn hold(&mut self) {
        self.0.priority = 0;
    }

    pub fn begins_at(&self) -> Option<Timestamp> {
        moment(self.0.begin_time)
    }

    pub fn ends_at(&self) -> Option<Timestamp> {
        moment(self.0.end_time)
    }

    /// The least that it asks for; 0 if it does not say.
    pub fn node_count(&self) -> u64 {
        wide(self.0.min_nodes)
    }

    /// The least that the job will get: Slurm may yet spread it over more nodes.
    pub fn gpus(&self) -> u64 {
        let job = &*self.0;
        let lists = [job.tres_per_job, job.tres_per_node, job.tres_per_socket, job.tres_per_task];
        let [per_job, per_node, per_socket, per_task] =
            &lists.map(|list| self.text(list).unwrap_or_default());
        let narrow = |count: u16| if u32::from(count) < sys::NO_VAL16 { count.into() } else { 0 };
        let (nodes, sockets_per_node): (u64, u64) =
            (self.node_count(), narrow(job.sockets_per_node));
        let tasks: u64 = wide(job.num_tasks).max(nodes.max(1) * narrow(job.ntasks_per_node));
        let by_tasks = tasks.checked_div(narrow(job.ntasks_per_tres)).unwrap_or(0);
        Asked { per_job, per_node, per_socket, per_task, nodes, sockets_per_node, tasks }
            .gpus()
            .max(by_tasks)
    }

    /// Whether a change touches anything that a rule is about.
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

    pub fn sets_excluded_nodes(&self) -> bool {
        !self.0.exc_nodes.is_null()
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
        // SAFETY: a field of the request (see `new`), and `&mut self` rules out borrows of it.
        unsafe { memory::replace(&mut self.0.partition, partition.as_bytes()) };
    }

    pub fn set_qos(&mut self, qos: &str) {
        // SAFETY: as in `set_partition`.
        unsafe { memory::replace(&mut self.0.qos, qos.as_bytes()) };
    }

    /// Slurm reads a constraint from left to right, so what is appended binds all of it.
    pub fn require_features(&mut self, features: &str) {
        // SAFETY: as in `set_partition`.
        unsafe { memory::append(&mut self.0.features, b'&', features) };
    }

    /// A preference is tried in place of the constraint, so it needs the features too.
    pub fn require_features_in_preference(&mut self, features: &str) {
        if self.text(self.0.prefer).is_some_and(|prefer| !prefer.is_empty()) {
            // SAFETY: as in `set_partition`.
            unsafe { memory::append(&mut self.0.prefer, b'&', features) };
        }
    }

    pub fn exclude_nodes(&mut self, nodes: &str) {
        // SAFETY: as in `set_partition`.
        unsafe { memory::append(&mut self.0.exc_nodes, b',', nodes) };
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

    pub fn edit_admin_comment(&mut self, edit: impl FnOnce(&mut Comment)) {
        let mut comment = Comment::new(self.text(self.0.admin_comment).unwrap_or_default());
        edit(&mut comment);
        // SAFETY: as in `set_partition`.
        unsafe { memory::replace(&mut self.0.admin_comment, comment.as_str().as_bytes()) };
    }

    /// Replaces any stamp that the client sent.
    pub fn set_stamp(&mut self, stamp: &Stamp) -> Result<(), Error> {
        let entries = stamp.apply_to(&self.spank_env())?;
        let old = std::mem::replace(&mut self.0.spank_job_env, memory::new_array(&entries));
        let old_count = std::mem::replace(&mut self.0.spank_job_env_size, entries.len() as u32);
        // SAFETY: the array came from the request (see `new`), which no longer refers to it.
        unsafe { memory::free_array(old, old_count as usize) };
        Ok(())
    }
}

fn wide(count: u32) -> u64 {
    if count < sys::NO_VAL { count.into() } else { 0 }
}

fn moment(seconds: sys::time_t) -> Option<Timestamp> {
    (seconds > 0).then(|| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

pub(super) fn value_of<'e>(entries: &[&'e [u8]], name: &str) -> Option<Cow<'e, str>> {
    let value = |entry: &&'e [u8]| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
    entries.iter().rev().find_map(value).map(String::from_utf8_lossy)
}
