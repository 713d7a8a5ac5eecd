//! `sguard logs`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use sguard_policy_file::Loaded;
use sguard_session::logs::{self, Found};
use sguard_state::status::{self, Status};
use sguard_sys::fs::{failed, if_present, open_regular, read_regular};
use sguard_types::text::printable;

use crate::Output;
use crate::shell::Place;

const READ_PERIOD: Duration = Duration::from_millis(200);
/// The time between two questions to slurmctld grows from the first to the second.
const ASK_PERIODS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15));

#[derive(clap::Args)]
pub struct Arguments {
    /// One of your jobs, such as 12, or an array's task, such as 12_3
    #[arg(value_parser = job_name)]
    job: String,
    /// Go on showing new output until the job has ended
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    /// Needed only for a job that Slurm has forgotten
    #[command(flatten)]
    place: Place,
    /// This is the session already
    #[arg(long, hide = true)]
    here: bool,
}

fn job_name(typed: &str) -> Result<String, &'static str> {
    let numbers: Result<Vec<u32>, _> = typed.trim().splitn(2, '_').map(str::parse).collect();
    let numbers =
        numbers.map_err(|_| "write a job's id, such as 12, or 12_3 for an array's task")?;
    Ok(Vec::from_iter(numbers.iter().map(u32::to_string)).join("_"))
}

pub fn run(Arguments { job, follow, place, here }: Arguments, out: &mut Output) -> Result<bool> {
    if !here
        && let Some(session) = logs::session_for(&Loaded::live(None)?.policy, &job, place.into())?
    {
        let flags = [follow.then_some("--follow"), out.json.then_some("--json")];
        let words = ["logs", "--here", &job].into_iter().chain(flags.into_iter().flatten());
        return Err(session.exec_sguard("sguard-logs", &Vec::from_iter(words)));
    }
    let own = status::own()?;
    let found = logs::find(&job, own.as_ref())?;
    ensure!(
        found.is_known,
        "cannot find job {job}: Slurm has no such job of yours, and no note of it is in the stores \
         that were searched; if it had another class or study, name that with --data-class or --study"
    );
    if out.json {
        return as_json(&job, &found, out);
    }
    let mut screen = Screen::default();
    screen.show(&found, out)?;
    let found = if follow { screen.follow(&job, own.as_ref(), found, out)? } else { found };
    if screen.offsets.is_empty() {
        let why = if found.may_grow { "has no output yet" } else { "has left no output file" };
        eprintln!("sguard: job {job} {why}");
    }
    Ok(true)
}

fn as_json(
    job: &str,
    Found { files, blocked, notes, .. }: &Found,
    out: &mut Output,
) -> Result<bool> {
    let mut texts = Vec::new();
    for file in files {
        let bytes = if_present(read_regular(file)).map_err(failed("read", file))?;
        let path = file.to_string_lossy();
        texts.extend(bytes.map(|it| json!({ "path": path, "text": String::from_utf8_lossy(&it) })));
    }
    out.document(&json!({ "job": job, "files": texts, "blocked": blocked, "notes": notes }))?;
    Ok(true)
}

/// What has been shown so far.
#[derive(Default)]
struct Screen {
    offsets: BTreeMap<PathBuf, u64>,
    last_file: Option<PathBuf>,
    messages: BTreeSet<String>,
}

impl Screen {
    fn follow(
        &mut self,
        job: &str,
        own: Option<&Status>,
        mut found: Found,
        out: &mut Output,
    ) -> Result<Found> {
        let (started, mut asked) = (Instant::now(), Instant::now());
        while found.may_grow {
            thread::sleep(READ_PERIOD);
            if asked.elapsed() >= (started.elapsed() / 20).clamp(ASK_PERIODS.0, ASK_PERIODS.1) {
                // The job runs on while slurmctld restarts.
                found = logs::find(job, own).unwrap_or(found);
                asked = Instant::now();
            }
            self.show(&found, out)?;
        }
        Ok(found)
    }

    fn show(&mut self, found: &Found, out: &mut Output) -> Result<()> {
        for file in &found.files {
            self.show_new(file, found.files.len() > 1, out)?;
        }
        out.to.flush()?;
        let blocked = found.blocked.iter().map(|it| format!("blocked by the job's firewall: {it}"));
        for message in found.notes.iter().map(|note| printable(note, 700)).chain(blocked) {
            if self.messages.insert(message.clone()) {
                eprintln!("sguard: {message}");
            }
        }
        Ok(())
    }

    fn show_new(&mut self, path: &Path, has_heading: bool, out: &mut Output) -> io::Result<()> {
        let Some(mut file) = if_present(open_regular(path)).map_err(failed("read", path))? else {
            return Ok(());
        };
        let (length, offset) =
            (file.metadata()?.len(), self.offsets.entry(path.into()).or_default());
        // A requeued job starts its file anew.
        if length < *offset {
            *offset = 0;
        }
        if length > *offset {
            if has_heading && self.last_file.replace(path.into()).as_deref() != Some(path) {
                out.line(format_args!("==> {} <==", printable(&path.to_string_lossy(), 4096)))?;
            }
            file.seek(SeekFrom::Start(*offset))?;
            *offset += io::copy(&mut file, &mut out.to)?;
        }
        Ok(())
    }
}
