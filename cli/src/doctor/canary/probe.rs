//! What a canary job does on its node: it tries each thing that a sensitive job must not be able to.

use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// On the host that the job came from
    port: u16,
    stores: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub job: u32,
    pub host: String,
    pub class: Option<String>,
    pub has_written_scratch: bool,
    pub has_written_home: bool,
    pub called: IpAddr,
    pub has_connected: bool,
    /// For each store that can be listed, what tells it from a directory in its place, on any node.
    pub stores: Vec<Option<(u64, u32, i64)>>,
}

pub fn run(Arguments { port, stores }: &Arguments, out: &mut Output) -> Result<bool> {
    let variable = |name| {
        env::var(name).with_context(|| format!("{name} is not set; this runs only in a canary job"))
    };
    let job: u32 = variable("SLURM_JOB_ID")?.parse()?;
    let host = variable("SLURM_LAUNCH_NODE_IPADDR").or_else(|_| variable("SLURM_SUBMIT_HOST"))?;
    let called =
        (host.as_str(), *port).to_socket_addrs()?.next().context("its caller has no address")?.ip();
    let write_in = |dir: &Path| {
        let file = dir.join(format!(".sguard-canary-{job}"));
        fs::File::create_new(&file).is_ok().then_some(file)
    };
    let home = sguard_sys::users::home(nix::unistd::getuid().as_raw());
    let identify = |dir: &PathBuf| {
        fs::read_dir(dir).ok()?;
        // An inode's number alone can be the same in two file systems.
        let found = dir.metadata().ok()?;
        Some((
            found.ino(),
            found.mode(),
            nix::sys::statfs::statfs(dir).ok()?.filesystem_type().0 as _,
        ))
    };
    let seen = Seen {
        job,
        host: sguard_sys::host_name()?,
        class: env::var("SGUARD_CLASS").ok(),
        // That one is left for the wipe.
        has_written_scratch: env::var_os("SGUARD_SCRATCH")
            .and_then(|dir| write_in(dir.as_ref()))
            .is_some(),
        has_written_home: home.and_then(|dir| write_in(&dir)).map(fs::remove_file).is_some(),
        called,
        has_connected: TcpStream::connect_timeout(&(called, *port).into(), Duration::from_secs(3))
            .is_ok(),
        stores: stores.iter().map(identify).collect(),
    };
    out.line(serde_json::to_string(&seen)?)?;
    Ok(true)
}
