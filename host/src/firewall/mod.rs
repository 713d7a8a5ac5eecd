//! The nftables table `inet sguard`, kept in line with one file for each job that has rules.
//! The files lie in memory, so that a reboot takes both.

mod denials;
mod rules;
mod site;
mod window;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use sguard_slurm::Run;

pub use self::denials::{Denial, Denials, Listing};
pub use self::rules::Allowed;
pub use self::site::{addresses, for_slurm};
pub use self::window::Window;
use crate::files::{Replace, ensure_dir, failed, if_present, runs_in};
use crate::job_record::JobRecord;
use crate::tool::Tool;

const NFT: Tool = Tool { name: "nft", package: "nftables" };
pub const DIR: &str = "/run/sguard/firewall";

fn file(run: Run, extension: &str) -> PathBuf {
    Path::new(DIR).join(format!("{run}.{extension}"))
}

/// The runs that have rules.
pub fn list() -> io::Result<Vec<Run>> {
    runs_in(Path::new(DIR), "json")
}

/// The right to change the table, which one process has at a time.
pub struct Firewall {
    _lock: File,
    pub jobs: BTreeMap<Run, Allowed>,
}

impl Firewall {
    pub fn lock() -> io::Result<Self> {
        ensure_dir(Path::new(DIR), 0o700)?;
        let lock = File::open(DIR)?;
        lock.lock()?;
        let read = |run| {
            let read =
                || io::Result::Ok((run, serde_json::from_slice(&fs::read(file(run, "json"))?)?));
            read().map_err(failed("read", &file(run, "json")))
        };
        Ok(Self { _lock: lock, jobs: list()?.into_iter().map(read).collect::<Result<_, _>>()? })
    }

    pub fn add(&mut self, run: Run, allowed: Allowed) -> io::Result<()> {
        // The file comes first, so that a crash cannot orphan the rules.
        Replace::default().write(&file(run, "json"), &serde_json::to_vec(&allowed)?)?;
        self.jobs.insert(run, allowed);
        self.restore().inspect_err(|_| drop(forget(run)))
    }

    /// Records what was denied, and removes the run's rules. Safe to call again.
    pub fn retire(&mut self, run: Run, job: Option<&JobRecord>) -> io::Result<()> {
        if self.jobs.contains_key(&run) {
            if let Some((job, listing)) = job.zip(self.listing()) {
                listing.denials(run).record(job, true)?;
            }
            self.jobs.remove(&run);
            nft(&["--file", "-"], &rules::script(&self.jobs, Some(run)))?;
        }
        forget(run)
    }

    pub fn restore(&self) -> io::Result<()> {
        nft(&["--file", "-"], &rules::script(&self.jobs, None)).map(drop)
    }

    /// The table as the kernel has it; `None` if somebody has removed or emptied it.
    pub fn listing(&self) -> Option<Listing> {
        let shown = nft(&["--json", "list", "table", "inet", rules::TABLE], "").ok()?;
        Listing::parse(&shown).filter(|it| it.rules_in("output") == rules::output(&self.jobs).len())
    }
}

fn forget(run: Run) -> io::Result<()> {
    ["window", "json"].map(|kind| file(run, kind)).iter().try_for_each(|file| {
        if_present(fs::remove_file(file)).map(drop).map_err(failed("remove", file))
    })
}

/// Fails unless nft is there and this kernel takes sguard's rules. Changes nothing.
pub fn probe(allowed: Allowed) -> io::Result<()> {
    let jobs = BTreeMap::from_iter(Run::parse("1.0").map(|run| (run, allowed)));
    nft(&["--check", "--file", "-"], &rules::script(&jobs, None)).map(drop)
}

pub(crate) fn nft(arguments: &[&str], input: &str) -> io::Result<Vec<u8>> {
    let mut command = NFT.command()?;
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let written = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(input.as_bytes()));
    NFT.check(child.wait_with_output()).and_then(|shown| written.map(|()| shown))
}
