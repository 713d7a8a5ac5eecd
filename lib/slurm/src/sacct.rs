//! Past jobs, as `sacct` prints them: with `--parsable2`, with `--parsable`, or in columns.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use sguard_slurm_config::tres;
use sguard_sys::child::{self, TimedReader};
use sguard_types::{ClassName, TimeLimit};

use crate::command::{self, given};
use crate::comment::{CLASS, Comment};

/// The command whose output has every column that the policy can check. A user can put a bar or a
/// line break in an account's name, but cannot guess the random delimiter.
pub const COMMAND: &str = "sacct --allusers --allocations --parsable2 --starttime=now-30days \
    --delimiter=\"|$$$RANDOM$RANDOM|\" \
    --format=JobID,User,Account,Partition,QOS,Timelimit,ReqTRES,Start,AdminComment";

/// slurmdbd gathers all rows before it sends the first.
const READ_TIMEOUT: Duration = Duration::from_secs(3600);
const MOST_ROW_BYTES: usize = 1 << 20;

/// The command that prints when each job started. Users write none of its columns.
pub const STARTS: &str = "TZ=UTC sacct --allusers --allocations --duplicates --parsable2 \
    --format=JobIDRaw,User,Partition,Start,NodeList,State --starttime=FROM --endtime=TO";

/// One row of sacct's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PastJob {
    pub id: String,
    /// The job's own number, which for an array's task differs from `id`.
    pub raw_id: Option<u32>,
    /// False for a job that was cancelled while pending, which can still have a start time.
    pub had_nodes: bool,
    /// The job was resized, so the next row with its id continues the same run.
    pub goes_on_resized: bool,
    pub user: String,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub time_limit: Option<TimeLimit>,
    pub gpus: u64,
    /// sacct gives no time zone, so this can be out by some hours.
    pub started_at: Option<Timestamp>,
    pub class: Option<ClassName>,
}

/// Parses sacct's output line by line, because a year of jobs does not fit in memory.
#[derive(Debug, Default)]
pub struct Reader {
    header: Option<String>,
    names: Vec<String>,
    /// Each column's position, in characters. It is empty if the output has delimiters.
    columns: Vec<Range<usize>>,
    /// A bar, or a number between two bars.
    delimiter: String,
    /// The lines so far of a row that has line breaks.
    partial_row: String,
}

impl Reader {
    /// `None` for a line that is not a job: the header, a blank line or a step.
    pub fn read(&mut self, line: &str) -> Result<Option<PastJob>, String> {
        let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if self.delimiter.len() > 1 && self.header.as_deref() != Some(line) {
            return self.read_delimited(line);
        }
        let is_underline = line.chars().all(|character| "- ".contains(character));
        match &self.header {
            _ if line.trim().is_empty() => {}
            None if line.contains('|') => {
                self.header = Some(line.to_owned());
                let number = line.split('|').nth(1).filter(|it| it.starts_with(char::is_numeric));
                self.delimiter = number.map_or("|".into(), |number| format!("|{number}|"));
                self.name_columns(self.cells(line))?;
            }
            None => self.header = Some(line.to_owned()),
            Some(header) if self.names.is_empty() && is_underline => {
                let mut start = 0;
                for dashes in line.trim_end().split(' ') {
                    self.columns.push(start..start + dashes.len());
                    start += dashes.len() + 1;
                }
                self.name_columns(self.cells(header))?;
            }
            Some(_) if self.names.is_empty() => {
                return Err(format!("this is not sacct's output with its header; use `{COMMAND}`"));
            }
            // The output of several calls may have been joined.
            Some(header) if header == line || is_underline => {}
            Some(_) => return self.job(&self.cells(line)),
        }
        Ok(None)
    }

    fn read_delimited(&mut self, line: &str) -> Result<Option<PastJob>, String> {
        if line.starts_with("JobID") && self.partial_row.is_empty() {
            // The output of several calls may have been joined.
            *self = Self::default();
            return self.read(line);
        }
        self.partial_row.push_str(line);
        let cells = self.cells(&self.partial_row);
        if (2..self.names.len()).contains(&cells.len()) && self.partial_row.len() < MOST_ROW_BYTES {
            self.partial_row.push('\n');
            return Ok(None);
        }
        self.partial_row.clear();
        if line.is_empty() { Ok(None) } else { self.job(&cells) }
    }

    /// Fails if the input has ended within a row.
    pub fn finish(&self) -> Result<(), String> {
        self.partial_row.is_empty().then_some(()).ok_or_else(|| "its last row is cut short".into())
    }

    /// Whether a header has been read.
    pub fn is_ready(&self) -> bool {
        !self.names.is_empty()
    }

    /// The columns that the policy could check, but that the header lacks.
    pub fn missing(&self) -> Vec<&'static str> {
        let useful = ["Account", "QOS", "Timelimit", "ReqTRES", "Start", "AdminComment"];
        useful.into_iter().filter(|name| self.position(name).is_none()).collect()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own.trim().eq_ignore_ascii_case(name))
    }

    fn name_columns(&mut self, names: Vec<String>) -> Result<(), String> {
        self.names = names;
        let Some(name) =
            ["User", "Partition"].into_iter().find(|name| self.position(name).is_none())
        else {
            return Ok(());
        };
        self.names.clear();
        Err(format!("the header has no column {name}; use `{COMMAND}`"))
    }

    fn cells(&self, line: &str) -> Vec<String> {
        if self.columns.is_empty() {
            return line.split(&self.delimiter).map(String::from).collect();
        }
        self.columns
            .iter()
            .map(|column| line.chars().skip(column.start).take(column.len()).collect())
            .collect()
    }

    fn job(&self, cells: &[String]) -> Result<Option<PastJob>, String> {
        if cells.len() != self.names.len() {
            let (found, wanted) = (cells.len(), self.names.len());
            return Err(format!(
                "it has {found} fields, and the header {wanted}; leave out columns that can hold a \"|\" or a line break, such as JobName or AdminComment"
            ));
        }
        let cell = |name: &str| match self.position(name).and_then(|at| given(cells[at].trim())) {
            Some(cut) if cut.ends_with('+') && !self.columns.is_empty() => {
                Err(format!("sacct has cut {name} short; give it --parsable2"))
            }
            whole => Ok(whole),
        };
        let id = cell("JobID").ok().flatten().or(cell("JobIDRaw")?).unwrap_or("?");
        let Some(user) = cell("User")?.filter(|_| !id.contains('.')) else {
            return Ok(None);
        };
        let text = |name| cell(name).map(|cell| cell.map(String::from));
        // Where GPUs have types, the list gives their sum too.
        let resources = cell("ReqTRES")?.unwrap_or_default().split(',');
        let start = cell("Start")?.and_then(|start| start.parse::<DateTime>().ok());
        Ok(Some(PastJob {
            id: id.to_owned(),
            raw_id: cell("JobIDRaw").ok().flatten().and_then(|id| id.parse().ok()),
            had_nodes: cell("NodeList").ok().flatten() != Some("None assigned"),
            goes_on_resized: cell("State").ok().flatten() == Some("RESIZING"),
            user: user.to_owned(),
            account: text("Account")?,
            partition: text("Partition")?,
            qos: text("QOS")?,
            time_limit: cell("Timelimit")?.and_then(|limit| limit.parse().ok()),
            gpus: resources.map(tres::gpus).max().unwrap_or(0),
            started_at: start.and_then(|start| Offset::UTC.to_timestamp(start).ok()),
            class: cell("AdminComment")?.and_then(|text| Comment::new(text).get(CLASS)),
        }))
    }
}

/// Reads the output of [`STARTS`].
pub fn read_starts(
    from: impl Read,
    mut see: impl FnMut(PastJob) -> Result<(), String>,
) -> Result<(), String> {
    let mut reader = Reader::default();
    for (number, line) in (1..).zip(BufReader::new(from).lines()) {
        let job = line.map_err(|error| error.to_string()).and_then(|line| reader.read(&line));
        job.and_then(|job| job.map_or(Ok(()), &mut see))
            .map_err(|cause| format!("line {number}: {cause}"))?;
    }
    reader.finish()?;
    let has_start = reader.position("Start").is_some();
    has_start.then_some(()).ok_or_else(|| format!("it has no column Start; use `{STARTS}`"))
}

/// Runs [`STARTS`]. sacct's own error messages go to stderr.
pub fn ask_starts(
    from: Timestamp,
    to: Timestamp,
    see: impl FnMut(PastJob) -> Result<(), String>,
) -> Result<(), String> {
    // sacct refuses a time in the future, or one that is before 1970 in any zone.
    let shown = |time: Timestamp| {
        time.clamp(Timestamp::constant(86_400, 0), Timestamp::now()).strftime("%FT%T").to_string()
    };
    let options = STARTS
        .split(' ')
        .skip(2)
        .map(|it| it.replace("FROM", &shown(from)).replace("=TO", &format!("={}", shown(to))));
    let mut sacct = command::prepared("bin/sacct");
    sacct.args(options).env("TZ", "UTC").env_remove("SLURM_TIME_FORMAT").stdout(Stdio::piped());
    let mut child = sacct.spawn().map_err(|error| format!("cannot run sacct: {error}"))?;
    let pipe = child.stdout.take().ok_or("sacct has no output")?;
    let read = read_starts(TimedReader { pipe, timeout: READ_TIMEOUT }, see);
    match child::wait(&mut child, Duration::from_secs(10)) {
        Ok(Some(status)) if status.success() || status.code().is_none() && read.is_err() => read,
        Ok(None) => {
            child::kill(child);
            read.and(Err("sacct did not exit".into()))
        }
        _ => Err("sacct failed".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_with_bars_and_line_breaks_stays_one_cell() {
        let shown = "JobID|77|User|77|Account|77|Partition\n\
                     1|77|ann|77|a|open\n\n2|bob|b|77|secure\n\
                     JobID|8|User|8|Account|8|Partition\n3|8|ann|8||8|open\n4|8|ann";
        let mut reader = Reader::default();
        let jobs = shown.lines().filter_map(|line| reader.read(line).unwrap());
        let seen = Vec::from_iter(jobs.map(|job| (job.id, job.account, job.partition.unwrap())));
        let first = ("1".into(), Some("a|open\n\n2|bob|b".into()), "secure".into());
        assert_eq!(seen, [first, ("3".into(), None, "open".into())]);
        assert!(reader.finish().is_err());
    }
}
