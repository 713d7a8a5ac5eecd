//! A directory of chains as a command reads it, with all that it is verified against.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use sguard_state::paths::{ANCHORS_FILE, CENTRAL_DIR, LOCAL_DIR};

use crate::local::{Anchors, keys_to_verify_with};
use crate::{Anchor, HostReport, Keys, Trust, host_name, hosts, verify, verify_and};

/// Gives the hosts' directories. An empty directory must not verify, as a wiped log looks like that.
pub fn require_log(dir: &Path) -> Result<Vec<PathBuf>> {
    let found = hosts(dir).or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(Vec::new()),
        ErrorKind::PermissionDenied => bail!("{error}; run this with sudo"),
        ErrorKind::NotADirectory => bail!("{error}; name the directory that holds it"),
        _ => bail!(error),
    })?;
    ensure!(
        !found.is_empty(),
        "no audit records in {}; the controller has every host's in {CENTRAL_DIR}, and each host has its own in {LOCAL_DIR}",
        dir.display()
    );
    Ok(found)
}

pub struct Log {
    dir: PathBuf,
    pub trust: Trust,
    /// The directory is the controller's own central copy, which records still arrive in.
    pub is_live: bool,
    /// The directory holds only one host's chain.
    pub is_part: bool,
    /// Gets the length of each line that is read.
    pub progress: Box<dyn FnMut(usize) + Send>,
}

pub struct Verified {
    pub hosts: Vec<HostReport>,
    /// No host has a finding.
    pub is_intact: bool,
    /// The log is that of the whole cluster, and has no finding but losses that it records itself.
    /// Those stay for good, and would make every later tampering look like them.
    pub is_whole: bool,
}

impl Log {
    /// `only` names the hosts to read, if not all. A host with no record for `silence` is a finding.
    pub fn open(
        dir: &Path,
        keys: Option<&Path>,
        only: &[String],
        silence: SignedDuration,
    ) -> Result<Self> {
        let (present, real) = (require_log(dir)?, dir.canonicalize()?);
        let is = |other: &str| Path::new(other).canonicalize().is_ok_and(|it| it == real);
        let (is_live, is_part) = (is(CENTRAL_DIR), is(LOCAL_DIR) || present == [real.clone()]);
        let only = match only {
            [] => is_part.then(|| present.iter().map(|dir| host_name(dir)).collect()),
            named => Some(named.iter().cloned().collect()),
        };
        let keys = keys_to_verify_with(keys)?;
        let anchors = if is_live { controllers_anchors(&keys)? } else { Vec::new() };
        let trust = Trust { keys, anchors, only, silent_after: Some(silence), now: None };
        Ok(Self { dir: dir.into(), trust, is_live, is_part, progress: Box::new(drop) })
    }

    /// Has the log checked against another copy of it, or against a file of [`Anchors`].
    /// Gives the reports on that copy, which can have findings of its own.
    pub fn compare_with(&mut self, other: &Path) -> Result<Vec<HostReport>> {
        if !other.is_dir() {
            let saved = Anchors::read(other)?.context("there is no such file")?;
            ensure!(!saved.hosts.is_empty(), "it lists no host");
            self.trust.anchors.extend(saved.hosts);
            return Ok(Vec::new());
        }
        require_log(other)?;
        let (keys, only) = (self.trust.keys.clone(), self.trust.only.clone());
        let mut reports = verify(other, &Trust { keys, only, ..Trust::default() })?;
        reports.retain(|it| it.end.records > 0);
        ensure!(!reports.is_empty(), "it has none of this log's hosts");
        self.trust.anchors.extend(reports.iter().map(|it| it.end.clone()));
        Ok(reports)
    }

    /// Verifies the log, and shows `see` each intact line with its host.
    pub fn read(mut self, mut see: impl FnMut(&str, &[u8])) -> io::Result<Verified> {
        self.trust.now = self.is_live.then(Timestamp::now);
        let hosts = verify_and(&self.dir, &self.trust, |host, line| {
            (self.progress)(line.len());
            see(host, line);
        })?;
        let is_intact = hosts.iter().all(|host| host.findings.is_empty());
        let mut findings = hosts.iter().flat_map(|host| &host.findings);
        let is_whole = !self.is_part && findings.all(|it| it.is_counted_loss());
        Ok(Verified { hosts, is_intact, is_whole })
    }
}

/// Where `sguard-controld` last saw the enrolled hosts' chains end. Only root can read that.
fn controllers_anchors(keys: &Keys) -> io::Result<Vec<Anchor>> {
    let mut anchors = match Anchors::read(Path::new(ANCHORS_FILE)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Vec::new(),
        read => read?.unwrap_or_default().hosts,
    };
    anchors.retain(|anchor| keys.of(&anchor.host).next().is_some());
    Ok(anchors)
}
