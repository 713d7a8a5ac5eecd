//! The record of a job on this node. Only root can write it, and it is all that the SPANK plugin
//! and the epilog trust.
//!
//! It is on disk before the job starts, and is removed only after a receipt. The node is not clean
//! while it has the record of a finished job that needs a wipe.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::trusted::Dir;
use sguard_types::{
    ClassName, FileRecords, ImageRules, ImageSettings, Isolation, JobId, Mode, Run,
};

use crate::files::{self, Replace, runs_of};
use crate::format;
use crate::home::Home;
use crate::paths::JOB_RECORDS;
use crate::scratch::ScratchDir;

const ACTIVE: &str = "json";
const ENDED: &str = "ended";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The prolog has not finished.
    Preparing,
    Admitted,
    /// Holds the message for the job's owner.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRecord {
    version: u32,
    pub run: Run,
    pub uid: u32,
    pub user: Option<String>,
    pub submission: Option<String>,
    pub class: Option<ClassName>,
    pub mode: Mode,
    pub isolation: Isolation,
    pub verdict: Verdict,
    pub scratch: Option<ScratchDir>,
    pub gpu_wipe: Option<GpuWipe>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_firewall: bool,
    /// Positions in Slurm's list of the node's GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// Only records of the first release have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_first_node: bool,
    /// The stores in which each file that the job opens is recorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<WatchedStore>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<ImageCheck>,
    /// What Slurm names the run's cgroup from 26.05 on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sluid: Option<String>,
    /// The limited stores that the job can read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub studies: Vec<String>,
    /// The job is on a shell node, beside the sessions of other users and classes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_session: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
    /// The address at which the job's other nodes, and its owner's other jobs, reach this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// A line for the start of a batch job's error file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuWipe {
    pub uuids: Vec<String>,
    pub timeout_seconds: u32,
    pub min_coverage_percent: u32,
}

impl JobRecord {
    pub fn new(run: Run, uid: u32) -> Self {
        Self {
            version: format::JOB_RECORD.newest,
            run,
            uid,
            user: None,
            submission: None,
            class: None,
            mode: Mode::Enforce,
            isolation: Isolation::Shared,
            verdict: Verdict::Preparing,
            scratch: None,
            gpu_wipe: None,
            view: None,
            has_firewall: false,
            gpus: Vec::new(),
            account: None,
            is_first_node: false,
            watched: Vec::new(),
            images: None,
            sluid: None,
            studies: Vec::new(),
            is_session: false,
            home: None,
            address: None,
            notice: None,
        }
    }

    /// Whether the job leaves anything on the node that has to be cleaned up.
    pub fn leaves_data(&self) -> bool {
        self.scratch.is_some() || self.gpu_wipe.is_some()
    }

    /// Whether a process that outlives the job could read or send what the job's class protects.
    pub fn is_protected(&self) -> bool {
        self.leaves_data() || self.view.is_some_and(|view| view.is_sealed) || self.has_firewall
    }

    pub fn is_confined(&self) -> bool {
        self.view.is_some_and(|view| view.is_confined)
    }

    /// The environment of a task or an ssh session. `None` removes a variable.
    pub fn variables(&self) -> [(&'static str, Option<OsString>); 4] {
        [
            ("SGUARD_JOB", Some(self.run.job.to_string().into())),
            ("SGUARD_CLASS", self.class.as_ref().map(|class| class.as_str().into())),
            ("SGUARD_SCRATCH", self.scratch.as_ref().map(|dir| dir.for_job().into())),
            ("SGUARD_ADDRESS", self.address.map(|address| address.to_string().into())),
        ]
    }

    pub fn save(&self) -> io::Result<()> {
        ensure_dir(Path::new(JOB_RECORDS), 0o700)?;
        // fsync only once there is something to wipe. GPUs stay clean until the job is admitted.
        let is_binding = self.scratch.is_some() || self.verdict == Verdict::Admitted;
        let replace = Replace { durable: self.leaves_data() && is_binding, owner: None };
        replace.write(&path(self.run, ACTIVE), &serde_json::to_vec(self)?)
    }

    fn decode(file: &File) -> io::Result<Self> {
        Ok(format::JOB_RECORD.decode(io::read_to_string(file)?.as_bytes())?)
    }

    /// `None` if the run has no record, or has ended.
    pub fn of(run: Run) -> io::Result<Option<Self>> {
        RecordFile { run, has_ended: false }.read()
    }

    /// The record of the job's latest run, unless that has ended.
    pub fn of_running(job: JobId) -> io::Result<Option<Self>> {
        let dir = RecordDir::open()?;
        let latest = dir.list()?.into_iter().filter(|stored| stored.run.job == job).max();
        latest.filter(|stored| !stored.has_ended).map_or(Ok(None), |stored| dir.read(stored))
    }
}

fn path(run: Run, state: &str) -> PathBuf {
    Path::new(JOB_RECORDS).join(format!("{run}.{state}"))
}

/// The file of a job record, which may have been renamed or removed since it was listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordFile {
    pub run: Run,
    /// The clean-up has begun. Unless it is going on now, it has failed.
    pub has_ended: bool,
}

/// The directory of the job records, held open. A node can have hundreds of jobs, and this checks
/// the path once for all their records.
pub struct RecordDir(Option<Dir<'static>>);

impl RecordDir {
    /// If the directory does not exist yet, this one stays empty.
    pub fn open() -> io::Result<Self> {
        files::open_dir(Path::new(JOB_RECORDS)).map(Self)
    }

    pub fn list(&self) -> io::Result<Vec<RecordFile>> {
        let Some(dir) = &self.0 else { return Ok(Vec::new()) };
        let runs = |state| runs_of(dir, state).map_err(failed("list", Path::new(JOB_RECORDS)));
        // In this order, a record that is renamed meanwhile is found twice rather than missed.
        let (active, ended) = (runs(ACTIVE)?, runs(ENDED)?);
        let runs = active.iter().filter(|run| !ended.contains(run)).chain(&ended);
        Ok(runs.map(|&run| RecordFile { run, has_ended: ended.contains(&run) }).collect())
    }

    /// `None` if the file has been renamed or removed since it was listed.
    pub fn read(&self, file: RecordFile) -> io::Result<Option<JobRecord>> {
        let path = path(file.run, if file.has_ended { ENDED } else { ACTIVE });
        let Some((dir, name)) = self.0.as_ref().zip(path.file_name()) else { return Ok(None) };
        if_present(dir.open(name).and_then(|file| JobRecord::decode(&file)))
            .map_err(failed("read", &path))
    }
}

pub fn list() -> io::Result<Vec<RecordFile>> {
    RecordDir::open()?.list()
}

/// Whether the run's record is gone, and would not come back after a power cut.
pub fn is_durably_removed(run: Run) -> io::Result<bool> {
    Ok(!path(run, ENDED).try_exists()? && File::open(JOB_RECORDS)?.sync_all().map(|()| true)?)
}

impl RecordFile {
    /// `None` if it has been renamed or removed since it was listed.
    pub fn read(self) -> io::Result<Option<JobRecord>> {
        RecordDir::open()?.read(self)
    }

    /// Marks the run as over, and waits for any other process that is cleaning up after it.
    /// `None` if that process finished the work.
    pub fn end(self) -> io::Result<Option<EndedRecord>> {
        let path = path(self.run, ENDED);
        let claim = || {
            if_present(fs::rename(self::path(self.run, ACTIVE), &path))?;
            let Some(file) = if_present(files::open(&path))? else { return Ok(None) };
            file.lock()?;
            Ok((file.metadata()?.nlink() > 0).then_some(EndedRecord { run: self.run, file }))
        };
        claim().map_err(failed::<io::Error>("write", &path))
    }

    pub fn is_being_cleaned(self) -> bool {
        files::open(path(self.run, ENDED)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

/// The record of a finished run, locked so that only this process cleans up after it.
pub struct EndedRecord {
    run: Run,
    file: File,
}

impl EndedRecord {
    pub fn record(&self) -> io::Result<JobRecord> {
        JobRecord::decode(&self.file).map_err(failed("read", &path(self.run, ENDED)))
    }

    /// Declares the node clean of this run.
    pub fn remove(self) -> io::Result<()> {
        let path = path(self.run, ENDED);
        fs::remove_file(&path).map_err(failed("remove", &path))
    }
}

/// The kind of view that a job has. Every view has a mount namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// Everything but the view's layers is read-only, and the job has its own IPC namespace.
    pub is_confined: bool,
    /// The job has a user namespace, so that no outside process reaches its files through `/proc`.
    pub is_sealed: bool,
    /// The job is kept from the pipes and sockets of other users' sessions on its node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_session: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchedStore {
    pub name: String,
    /// The store's directory on the node. The job sees it at `path`.
    pub location: PathBuf,
    pub path: PathBuf,
    pub form: FileRecords,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageCheck {
    pub rules: ImageRules,
    pub settings: ImageSettings,
    /// A container may start only once the audit log has recorded it.
    pub needs_record: bool,
    pub program: PathBuf,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job can outlast an upgrade, so this text has to keep its meaning.
    const VERSION_3: &str = r#"{"version":3,"run":{"job":7,"restart":1},"uid":1000,"user":"u","submission":"ab","class":"phi","mode":"enforce","isolation":"node","verdict":"admitted","scratch":{"path":"/s/7.1","encrypted":true,"key":null,"holder":{"path":"/s/7.1-00ff","method":"dm-crypt","max_bytes":1073741824,"is_made":true,"boot":"b1"}},"gpu_wipe":{"uuids":["GPU-1"],"timeout_seconds":120,"min_coverage_percent":95},"gpus":[1]}"#;

    fn decode(text: &str) -> io::Result<JobRecord> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        JobRecord::decode(file.as_file())
    }

    #[test]
    fn a_job_that_only_sees_a_sensitive_store_is_protected() {
        let mut record = JobRecord::new(Run::parse("7.0").unwrap(), 1000);
        record.view = Some(View { is_confined: false, is_sealed: false, is_session: false });
        assert!(!record.is_protected());
        record.view = Some(View { is_confined: false, is_sealed: true, is_session: false });
        assert!(record.is_protected());
    }

    #[test]
    fn version_3_is_read_whole() {
        assert_eq!(serde_json::to_string(&decode(VERSION_3).unwrap()).unwrap(), VERSION_3);
    }

    #[test]
    fn a_version_that_was_not_released_is_refused() {
        for version in [1, 2, 6] {
            let error = decode(&VERSION_3.replacen(":3,", &format!(":{version},"), 1)).unwrap_err();
            assert!(error.to_string().contains(&format!("it has version {version}")), "{error}");
        }
    }
}
