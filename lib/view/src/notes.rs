//! What a confined job leaves for `sguard logs` and `sguard status`: where its output is, and what
//! its firewall has blocked. A job can choose both, so they stay in its lasting home, in the store.
//!
//! For job 12 these are the symlinks `12.out` and `12.err`, and a file `12@NODE.blocked` for each
//! node. An array's task also has a symlink such as `10_2`, whose target is its job id.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use sguard_state::home::{Home, JOB_NOTES, OWN_DIR};
use sguard_state::job_record::JobRecord;
use sguard_sys::fs::{entries, if_present, open_below, open_or_make_dir, read_regular};
use sguard_types::text::printable;
use sguard_types::{Denial, JobId};

const STREAMS: [(&str, &str); 2] = [("out", "/proc/self/fd/1"), ("err", "/proc/self/fd/2")];

/// The directory in a job's view that holds [`OWN_DIR`].
pub fn base<'p>(home: Option<&'p Home>, scratch: Option<&'p Path>) -> &'p Path {
    home.map(|home| &*home.mount_point).or(scratch).unwrap_or(Path::new("/tmp"))
}

pub fn base_of(job: &JobRecord) -> &Path {
    base(job.home.as_ref(), job.scratch.as_ref().map(|it| it.for_job()))
}

pub struct Notes(PathBuf);

impl Notes {
    pub fn below(base: &Path) -> Self {
        Self(base.join(OWN_DIR).join(JOB_NOTES))
    }

    /// Call this as the user, in a batch script's process. `task` is an array's id and an index.
    pub fn note_outputs(job: &JobRecord, task: Option<(u32, u32)>) -> io::Result<()> {
        let (Some(home), id) = (&job.home, job.run.job) else { return Ok(()) };
        let Self(dir) = Self::below(&home.mount_point);
        fs::create_dir_all(&dir)?;
        let link = |name: String, target: &Path| {
            if_present(fs::remove_file(dir.join(&name)))?;
            symlink(target, dir.join(name))
        };
        for (stream, descriptor) in STREAMS {
            link(format!("{id}.{stream}"), &home.to_store(&fs::read_link(descriptor)?))?;
        }
        task.map_or(Ok(()), |(array, index)| {
            link(format!("{array}_{index}"), id.to_string().as_ref())
        })
    }

    /// Call this in the job's view, with its owner's rights.
    pub fn note_blocked(job: &JobRecord, node: &str, denials: &[Denial]) -> io::Result<()> {
        let line = |it: &Denial| format!("{}{it}\n", if it.inbound { "" } else { "to " });
        let text = String::from_iter(denials.iter().map(line));
        let own = open_or_make_dir(File::open(base_of(job))?, OWN_DIR.as_ref(), 0o700)?;
        let dir = open_or_make_dir(own, JOB_NOTES.as_ref(), 0o700)?;
        let name = format!("{}@{node}.blocked", job.run.job);
        let file = File::from(open_below(dir, name.as_ref(), OFlags::WRONLY | OFlags::CREATE)?);
        // Not truncated first, so that a reader never finds it empty.
        file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))
    }

    /// The jobs that `name` stands for: one job, an array's task such as `10_2`, or all its tasks.
    pub fn jobs(&self, name: &str) -> Vec<JobId> {
        let index = |file: &Path| {
            file.file_name()?.to_str()?.strip_prefix(name)?.strip_prefix('_')?.parse::<u32>().ok()
        };
        let id = |link: &Path| fs::read_link(link).ok()?.to_str()?.parse().ok();
        let tasks = entries(&self.0).filter_map(|file| Some((index(&file)?, id(&file)?)));
        let tasks = Vec::from_iter(BTreeSet::from_iter(tasks).into_iter().map(|(_, id)| id));
        let own = || {
            name.parse()
                .ok()
                .filter(|&it| !self.outputs(it).is_empty() || !self.blocked(it).is_empty())
        };
        if tasks.is_empty() { Vec::from_iter(id(&self.0.join(name)).or_else(own)) } else { tasks }
    }

    /// The job's output file, and its error file if that is another.
    pub fn outputs(&self, job: JobId) -> Vec<PathBuf> {
        let target = |(stream, _)| fs::read_link(self.0.join(format!("{job}.{stream}"))).ok();
        let mut files = Vec::from_iter(STREAMS.into_iter().filter_map(target));
        files.dedup();
        files
    }

    /// The last job that has started after `job`, with the same output file. `name` is the user's
    /// name for the job.
    pub fn later_writer(&self, job: JobId, name: &str) -> Option<JobId> {
        // Most such files are named after their job, and need no search.
        let is_shared = |file: &PathBuf| !file.to_string_lossy().contains(name);
        let file = self.outputs(job).into_iter().find(is_shared)?;
        let started = |note: &Path| note.symlink_metadata().and_then(|it| it.modified()).ok();
        let is_same = |note: &PathBuf| fs::read_link(note).is_ok_and(|target| target == file);
        let last = entries(&self.0).filter(is_same).max_by_key(|note| started(note))?;
        last.file_stem()?.to_str()?.parse().ok().filter(|&it| it != job)
    }

    /// Such as `to 10.1.0.5:443 (tcp)`, from all of the job's nodes.
    pub fn blocked(&self, job: JobId) -> BTreeSet<String> {
        let start = format!("{job}@");
        let is_jobs = |file: &PathBuf| {
            file.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        let lines = |bytes: Vec<u8>| {
            Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(|line| printable(line, 200)))
        };
        entries(&self.0).filter(is_jobs).flat_map(read_regular).flat_map(lines).collect()
    }
}
