//! `sguard health replay`: the GPU faults in a saved kernel log.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sguard_health::{Code, Scanner, message_of};
use sguard_policy::{HealthSettings, Response};
use sguard_policy_file::Loaded;
use sguard_state::paths;
use sguard_sys::fs::{failed, open_input};
use sguard_types::text::counted;

use crate::Output;

/// Far more than any kernel message or syslog line.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub fn run(file: Option<PathBuf>, policy: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let settings = match policy.is_some() || paths::policy().exists() {
        true => Loaded::file(policy)?.policy.health,
        false => HealthSettings::default(),
    };
    let input: Box<dyn Read> = match file.filter(|file| file.as_os_str() != "-") {
        Some(file) => Box::new(open_input(&file).map_err(failed("open", &file))?),
        None => Box::new(io::stdin()),
    };
    let (mut input, mut line) = (BufReader::new(input), Vec::new());
    let (mut scanner, mut found, mut fatal) = (Scanner::default(), 0, 0);
    for number in 1.. {
        line.clear();
        let read = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        if read.context("cannot read the log")? == 0 {
            break;
        }
        let is_short = (line.len() as u64) < MAX_LINE_BYTES;
        ensure!(is_short, "line {number} has 1 MiB or more, so this is not a kernel log");
        // A crash can leave zeros in a log, but not in its first line.
        let is_text = number > 1 || !line.contains(&0);
        ensure!(is_text, "this is not plain text; unpack it, or save it as UTF-8");
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start_matches(['\u{feff}', '\0']);
        let Some(event) = scanner.scan(number, message_of(text)) else { continue };
        let (line, pci, response) = (event.line, &event.pci, event.response(&settings));
        (found, fatal) = (found + 1, fatal + u64::from(response == Response::Drain));
        let (action, code) = (response.to_string(), event.code);
        let field = match code {
            Code::Xid(xid) => format!(r#""xid": {xid}"#),
            Code::Sxid(sxid) => format!(r#""sxid": {sxid}"#),
        };
        out.line(match out.json {
            true => format!(r#"{{"line": {line}, {field}, "pci": "{pci}", "action": "{action}"}}"#),
            false => format!("line {line}: {action:<6} {code} at {pci}: {}", event.meaning()),
        })?;
    }
    if !out.json {
        let found = counted(found, "fault");
        out.line(format_args!("sguard: {found}, of which {fatal} would drain the node"))?;
    }
    Ok(fatal == 0)
}
