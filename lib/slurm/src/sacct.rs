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
use sguard_types::JobOptions;
use sguard_types::text::counted;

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
    /// sacct gives no time zone, so `starts_at` can be out by some hours.
    pub options: JobOptions,
}

/// The shape of sacct's output, as far as it has been read.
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
    fn read(&mut self, line: &str) -> Result<Option<PastJob>, String> {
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

    pub fn has_header(&self) -> bool {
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
        let lacking = ["User", "Partition"].into_iter().find(|name| self.position(name).is_none());
        lacking.map_or(Ok(()), |it| Err(format!("the header has no column {it}; use `{COMMAND}`")))
    }

    fn cells(&self, line: &str) -> Vec<String> {
        if self.columns.is_empty() {
            return line.split(&self.delimiter).map(String::from).collect();
        }
        let cell = |at: &Range<usize>| line.chars().skip(at.start).take(at.len()).collect();
        self.columns.iter().map(cell).collect()
    }

    fn job(&self, cells: &[String]) -> Result<Option<PastJob>, String> {
        if cells.len() != self.names.len() {
            let (found, wanted) = (counted(cells.len(), "field"), self.names.len());
            return Err(format!(
                "it has {found}, and the header {wanted}; leave out columns that can hold a \"|\" or a line break, such as JobName or AdminComment"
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
        let resources = cell("ReqTRES")?.unwrap_or_default().split(',');
        let nodes = resources.clone().find_map(|it| it.strip_prefix("node=")?.parse().ok());
        let start = cell("Start")?.and_then(|start| start.parse::<DateTime>().ok());
        let class = cell("AdminComment")?.and_then(|text| Comment::new(text).get(CLASS));
        Ok(Some(PastJob {
            id: id.to_owned(),
            raw_id: cell("JobIDRaw").ok().flatten().and_then(|id| id.parse().ok()),
            had_nodes: cell("NodeList").ok().flatten() != Some("None assigned"),
            goes_on_resized: cell("State").ok().flatten() == Some("RESIZING"),
            user: user.to_owned(),
            options: JobOptions {
                class: class.map(|name| name.to_string()),
                account: text("Account")?,
                partition: text("Partition")?,
                qos: text("QOS")?,
                time_limit: cell("Timelimit")?.and_then(|limit| limit.parse().ok()),
                starts_at: start.and_then(|start| Offset::UTC.to_timestamp(start).ok()),
                // Where GPUs have types, the list gives their sum too.
                gpus: resources.map(tres::gpus).max().unwrap_or(0),
                node_count: nodes.unwrap_or(0),
                ..JobOptions::default()
            },
        }))
    }
}

/// Passes on one job at a time, because a year of jobs does not fit in memory.
pub fn read_jobs(
    from: impl Read,
    mut see: impl FnMut(PastJob) -> Result<(), String>,
) -> Result<Reader, String> {
    let (mut from, mut reader, mut line) = (BufReader::new(from), Reader::default(), Vec::new());
    for number in 1.. {
        line.clear();
        let seen = match from.by_ref().take(MOST_ROW_BYTES as u64).read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(MOST_ROW_BYTES) => {
                return Err(format!(
                    "line {number} is longer than 1 MiB, so this is not sacct's output"
                ));
            }
            Ok(_) => reader.read(&String::from_utf8_lossy(&line)),
            Err(error) => Err(error.to_string()),
        };
        seen.and_then(|job| job.map_or(Ok(()), &mut see))
            .map_err(|cause| format!("line {number}: {cause}"))?;
    }
    if reader.partial_row.is_empty() { Ok(reader) } else { Err("its last row is cut short".into()) }
}

/// Reads the output of [`STARTS`].
pub fn read_starts(
    from: impl Read,
    see: impl FnMut(PastJob) -> Result<(), String>,
) -> Result<(), String> {
    let start = read_jobs(from, see)?.position("Start");
    start.map(drop).ok_or_else(|| format!("it has no column Start; use `{STARTS}`"))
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
    let line = STARTS.replace("FROM", &shown(from)).replace("=TO", &format!("={}", shown(to)));
    let options = line.split(' ').skip(2);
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
        let mut seen = Vec::new();
        let read = read_jobs(shown.as_bytes(), |PastJob { id, options, .. }| {
            seen.push((id, options.account, options.partition.unwrap()));
            Ok(())
        });
        let first = ("1".into(), Some("a|open\n\n2|bob|b".into()), "secure".into());
        assert_eq!(seen, [first, ("3".into(), None, "open".into())]);
        assert_eq!(read.unwrap_err(), "its last row is cut short");
    }

    #[test]
    fn the_resources_give_the_counts() {
        let shown = "User|Partition|ReqTRES\nann|open|cpu=8,gres/gpu:a100=2,gres/gpu=2,node=3\n";
        let mut counts = Vec::new();
        let see = |job: PastJob| {
            counts.push((job.options.gpus, job.options.node_count));
            Ok(())
        };
        read_jobs(shown.as_bytes(), see).unwrap();
        assert_eq!(counts, [(2, 3)]);
    }
}
