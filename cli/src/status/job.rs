//! What the job that runs the command may do.

use std::path::PathBuf;

use anyhow::Result;
use sguard_state::status::Status;
use sguard_types::text::printable;
use sguard_types::{Console, Destination, Egress, Isolation, Mode, ScratchMethod};

use crate::Output;

pub fn show(status: &Status, out: &mut Output) -> Result<bool> {
    if out.json {
        out.document(status)?;
        return Ok(true);
    }
    let class = status.class.as_ref().map_or("no class".into(), |name| format!("class \"{name}\""));
    let state = match status.mode {
        Mode::Observe => ", which is only observed and protects nothing",
        Mode::Enforce if status.confined => ", and is confined",
        Mode::Enforce => "",
    };
    out.line(format_args!("sguard: job {} has {class}{state}", status.job))?;
    for (heading, lines) in rows(status) {
        for (heading, line) in [heading].into_iter().chain(std::iter::repeat("")).zip(lines) {
            out.line(format_args!("  {heading:<11} {line}"))?;
        }
    }
    Ok(true)
}

fn rows(status: &Status) -> [(&'static str, Vec<String>); 7] {
    let shown = |path: &PathBuf| printable(&path.to_string_lossy(), 4096);
    let mut writable = Vec::from_iter(status.writable.iter().map(shown));
    writable.push(match status.confined {
        true => "/tmp, /var/tmp and /dev/shm: the job's own, destroyed when it ends".into(),
        false => "whatever else your user may, but for stores that are closed to its class".into(),
    });
    let mut read_only = Vec::from_iter(status.read_only.iter().map(shown));
    read_only.extend(status.confined.then(|| "your home directory, and all other files".into()));
    let kind = match status.scratch_method {
        _ if status.scratch_encrypted => "encrypted, and destroyed",
        Some(ScratchMethod::Memory) => "counts as the job's memory, and is destroyed",
        _ => "destroyed",
    };
    let limit =
        status.scratch_max_bytes.map(|size| format!("at most {size}; ")).unwrap_or_default();
    let scratch = status.scratch.as_ref().map_or("none".into(), |dir| {
        format!("{}: {limit}{kind} when the job ends; copy results out first", shown(dir))
    });
    let with = |first: &str, more: &[Destination]| {
        [first.to_owned()].into_iter().chain(more.iter().map(ToString::to_string)).collect()
    };
    let (reach, callers) = match &status.egress {
        Egress::Any => (with("any host", &[]), with("any host", &[])),
        Egress::Only(more) => (
            with("Slurm and the job's own nodes", more),
            with("the job's own nodes", &status.ingress),
        ),
    };
    let console = match status.console {
        Console::Any => "its output anywhere",
        Console::Terminal => "its output only on a terminal, up to a limit; the bytes are counted",
        Console::None => "no output outside the job",
    };
    let neighbours = match status.isolation {
        Isolation::Shared => "any job",
        Isolation::Class => "only jobs of its class",
        Isolation::Node => "none",
    };
    [
        ("may write", writable),
        ("read-only", read_only),
        ("scratch", vec![scratch]),
        ("may reach", reach),
        ("open to", callers),
        ("shows", vec![console.into()]),
        ("neighbours", vec![neighbours.into()]),
    ]
}
