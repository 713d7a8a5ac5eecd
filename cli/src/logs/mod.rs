//! `sguard logs`.

mod screen;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use sguard_policy_file::Loaded;
use sguard_session::logs::{self, Found};
use sguard_state::status::{self, Status};
use sguard_sys::fs::{failed, if_present, read_regular};
use sguard_types::Size;

use self::screen::Screen;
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
    /// Show only the last lines of each file
    #[arg(short = 'n', long, value_name = "COUNT", conflicts_with = "json")]
    lines: Option<usize>,
    /// Needed only for a job that Slurm has forgotten
    #[command(flatten)]
    place: Place,
    /// This is the session already
    #[arg(long, hide = true)]
    here: bool,
    /// That of the session
    #[arg(long, hide = true)]
    console_limit: Option<Size>,
}

fn job_name(typed: &str) -> Result<String, &'static str> {
    let numbers: Result<Vec<u32>, _> = typed.trim().splitn(2, '_').map(str::parse).collect();
    let numbers =
        numbers.map_err(|_| "write a job's id, such as 12, or 12_3 for an array's task")?;
    Ok(Vec::from_iter(numbers.iter().map(u32::to_string)).join("_"))
}

pub fn run(arguments: Arguments, out: &mut Output) -> Result<bool> {
    let Arguments { job, follow, lines, place, here, console_limit } = arguments;
    if !here
        && let Some(session) = logs::session_for(&Loaded::live(None)?.policy, &job, place.into())?
    {
        let lines = lines.map(|count| format!("--lines={count}"));
        let limit = session.console_limit().map(|size| format!("--console-limit={size}"));
        let flags = [follow.then_some("--follow"), out.json.then_some("--json")];
        let options = flags.into_iter().chain([lines.as_deref(), limit.as_deref()]).flatten();
        let words = Vec::from_iter(["logs", "--here", &job].into_iter().chain(options));
        match session.exec_sguard("sguard-logs", &words)? {}
    }
    let own = status::own()?;
    let found = logs::find(&job, own.as_ref())?;
    ensure!(
        found.is_known,
        "cannot find job {job}: Slurm has no such job of yours, and no note of it is in the stores \
         that were searched; if it had another class or study, name that with --data-class or --study"
    );
    let mut screen = Screen::new(console_limit);
    if out.json {
        screen.check_room_for(&found.files)?;
        return as_json(&job, &found, out);
    }
    screen.skip_to_ends(&found.files, lines)?;
    screen.show(&found, out)?;
    let found =
        if follow { follow_job(&job, own.as_ref(), found, &mut screen, out)? } else { found };
    if !screen.has_found_file() {
        eprintln!("sguard: job {job} {}", found.without_output);
    }
    Ok(true)
}

fn follow_job(
    job: &str,
    own: Option<&Status>,
    mut found: Found,
    screen: &mut Screen,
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
        screen.show(&found, out)?;
    }
    Ok(found)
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
