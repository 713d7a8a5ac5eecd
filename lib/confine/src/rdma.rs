//! The devices with which a process can use a fabric directly, past the firewall.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sguard_sys::fs::{ensure_dir, failed};
use sguard_view::{Layer, Layers};

/// InfiniBand, RoCE, iWARP and EFA.
const VERBS: &str = "/dev/infiniband";
/// How the names of Omni-Path's, True Scale's and Slingshot's begin.
const OTHERS: [&str; 3] = ["hfi1", "ipath", "cxi"];

fn devices() -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir("/dev").map_err(failed("list", Path::new("/dev")))?.flatten();
    let is_rdma = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path == Path::new(VERBS) || OTHERS.iter().any(|start| name.starts_with(start))
    };
    Ok(entries.map(|entry| entry.path()).filter(is_rdma).collect())
}

pub fn covers() -> io::Result<Layers> {
    // Any user can have the kernel load the module that makes the devices.
    if Path::new("/sys/class/infiniband").exists() {
        ensure_dir(Path::new(VERBS), 0o755)?;
    }
    Ok(devices()?.into_iter().map(|device| (device, Layer::Cover)).collect())
}
