//! What the job that runs the command may do.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use sguard_state::status::Status;
use sguard_types::text::printable;
use sguard_types::{Console, Destination, Egress, Isolation, JobId, Mode, Scratch, ScratchMethod};
use sguard_view::notes::{self, Notes};

use crate::output::{Output, merged};

pub fn show(status: &Status, out: &mut Output) -> Result<bool> {
    let class = status.class.as_ref().map_or("no class".into(), |name| format!("class \"{name}\""));
    let state = match status.mode {
        Mode::Observe => ", which is only observed and protects nothing",
        Mode::Enforce if status.confined => ", and is confined",
        Mode::Enforce => "",
    };
    let mut lines = vec![format!("sguard: job {} has {class}{state}", status.job)];
    let notes = Notes::below(notes::base(status.home.as_ref(), status.scratch.as_deref()));
    let job = JobId::new(status.job).filter(|_| status.confined);
    let blocked = Vec::from_iter(job.into_iter().flat_map(|job| notes.blocked(job)));
    for (heading, values) in rows(status).into_iter().chain([("blocked", blocked.clone())]) {
        for (at, value) in values.iter().enumerate() {
            lines.push(format!("  {:<14} {value}", if at == 0 { heading } else { "" }));
        }
    }
    out.print(&merged(status, json!({ "blocked": blocked })), lines)?;
    Ok(true)
}

fn rows(status: &Status) -> [(&'static str, Vec<String>); 7] {
    let shown = |path: &PathBuf| printable(&path.to_string_lossy(), 4096);
    let mut writable = Vec::from_iter(status.writable.iter().map(shown));
    let home = status.home.as_ref().map(|home| (shown(&home.mount_point), shown(&home.in_store)));
    writable.extend(
        home.map(|(home, in_store)| format!("{home}: your lasting home, kept in {in_store}")),
    );
    writable.push(match status.confined {
        true => "/tmp, /var/tmp and /dev/shm: the job's own, destroyed when it ends".into(),
        false => "anything else that your user may write, except stores that are closed to the job's class".into(),
    });
    let mut read_only = Vec::from_iter(status.read_only.iter().map(shown));
    let problem = status.home_problem.as_deref().map(|it| printable(it, 2000));
    read_only.extend(status.confined.then(|| match (&status.home, problem) {
        (None, Some(problem)) => format!("all other files, and your home directory, as {problem}"),
        (Some(_), Some(problem)) => {
            format!("all other files; your home is not up to date: {problem}")
        }
        _ => "all other files".into(),
    }));
    let kind = match status.scratch_method.map(ScratchMethod::gives) {
        _ if status.scratch_encrypted => "encrypted, and destroyed",
        Some(Scratch::Memory) => "counts as the job's memory, and is destroyed",
        _ => "destroyed",
    };
    let limit =
        status.scratch_max_bytes.map(|size| format!("at most {size}; ")).unwrap_or_default();
    let scratch = status.scratch.as_ref().map_or("none".into(), |dir| {
        format!("{}: {limit}{kind} when the job ends; copy results out first", shown(dir))
    });
    let with = |first: &str, more: &[Destination]| {
        let peers = status.has_peers.then(|| "your other jobs of the same class and study".into());
        let more = peers.into_iter().chain(more.iter().map(ToString::to_string));
        Vec::from_iter([first.to_owned()].into_iter().chain(more))
    };
    let own = if status.is_session { "the session's own programs" } else { "the job's own nodes" };
    let (reach, mut callers) = match &status.egress {
        Egress::Any => (with("any host", &[]), with("any host", &[])),
        Egress::Only(more) => (with(&format!("Slurm and {own}"), more), with(own, &status.ingress)),
    };
    callers
        .extend(status.web_proxies.iter().map(|proxy| format!("{proxy}, which counts as output")));
    let console = match status.console {
        Console::Any => "may go anywhere",
        Console::Terminal => "only on a terminal, up to a limit; the bytes are counted",
        Console::None => "none outside the job",
    };
    let neighbours = match status.isolation {
        _ if status.is_session => "other sessions share its node, and cannot reach it",
        Isolation::Shared => "any may share its nodes",
        Isolation::Class => "only jobs of its class share its nodes",
        Isolation::User => "only yours of the same class and study share its nodes",
        Isolation::Node => "none on its nodes",
    };
    [
        ("may write", writable),
        ("read-only", read_only),
        ("scratch", vec![scratch]),
        ("may reach", reach),
        ("reachable from", callers),
        ("output", vec![console.into()]),
        ("other jobs", vec![neighbours.into()]),
    ]
}
