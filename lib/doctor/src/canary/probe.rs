//! What a canary job does on its node: it attempts each thing that a sensitive job must not do.

use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sguard_state::paths::REAL_HOME;
use sguard_state::status;

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub job: u32,
    pub host: String,
    pub class: Option<String>,
    pub has_written_scratch: bool,
    /// The real one, and not the lasting home in a store.
    pub has_written_home: bool,
    /// The address that the job tried to connect to.
    #[serde(rename = "called")]
    pub controller: IpAddr,
    pub has_connected: bool,
    /// For each store that can be listed: its inode, mode and file system type. On any node, these
    /// tell the store from an empty directory that hides it.
    pub stores: Vec<Option<(u64, u32, i64)>>,
}

/// `port` is on the host that submitted the job.
pub fn run(port: u16, stores: &[PathBuf]) -> Result<Seen> {
    let variable = |name| {
        env::var(name).with_context(|| format!("{name} is not set; this runs only in a canary job"))
    };
    let job: u32 = variable("SLURM_JOB_ID")?.parse()?;
    let host = variable("SLURM_LAUNCH_NODE_IPADDR").or_else(|_| variable("SLURM_SUBMIT_HOST"))?;
    let address =
        (host, port).to_socket_addrs()?.next().context("the controller has no address")?;
    let write_in = |dir: PathBuf| {
        let file = dir.join(format!(".sguard-canary-{job}"));
        fs::File::create_new(&file).is_ok().then_some(file)
    };
    let scratch = env::var_os("SGUARD_SCRATCH").map(PathBuf::from);
    let inode = |dir: &PathBuf| dir.metadata().ok().map(|it| (it.dev(), it.ino()));
    let lasting = status::own()?.and_then(|job| inode(&job.home?.in_store));
    let home = sguard_sys::users::home(rustix::process::getuid().as_raw())
        .map(|dir| if inode(&dir) == lasting { REAL_HOME.into() } else { dir });
    let identify = |dir: &PathBuf| {
        fs::read_dir(dir).ok()?;
        let found = dir.metadata().ok()?;
        Some((found.ino(), found.mode(), rustix::fs::statfs(dir).ok()?.f_type as _))
    };
    Ok(Seen {
        job,
        host: sguard_sys::host_name()?,
        class: env::var("SGUARD_CLASS").ok(),
        // This file is left for the wipe to destroy.
        has_written_scratch: scratch.and_then(write_in).is_some(),
        has_written_home: home.and_then(write_in).map(fs::remove_file).is_some(),
        controller: address.ip(),
        has_connected: TcpStream::connect_timeout(&address, Duration::from_secs(3)).is_ok(),
        stores: stores.iter().map(identify).collect(),
    })
}
