//! The layers that a job has whatever its stores: those of a confined job, and the covers that keep
//! traffic from avoiding the firewall.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sguard_slurm_config::SlurmConf;
use sguard_state::job_record::JobRecord;
use sguard_state::paths::REAL_SACCTMGR;
use sguard_state::status;
use sguard_sys::fs::{ensure_dir, failed};
use sguard_sys::users;
use sguard_view::{Layer, Layers, runtime_dir};

use crate::stores;

/// What jobs need of `/run`. The other sockets there would act for the job outside its view.
const NEEDED_IN_RUN: [&str; 12] = [
    "/etc/resolv.conf",
    "/run/munge",
    "/run/slurm",
    "/run/slurmctld",
    "/run/nslcd",
    "/run/winbindd",
    "/run/samba/winbindd",
    "/run/systemd/userdb",
    "/run/nvidia",
    "/run/nvidia-persistenced",
    "/run/nvidia-fabricmanager",
    "/run/udev/data",
];

/// nscd also looks up host names, and forwards unknown names to the DNS servers.
pub const NAME_CACHE: &str = "/run/nscd";

/// The devices of InfiniBand, RoCE, iWARP and EFA.
const VERBS: &str = "/dev/infiniband";
/// How the names of Omni-Path's, True Scale's and Slingshot's devices begin.
const OTHER_FABRICS: [&str; 3] = ["hfi1", "ipath", "cxi"];

pub fn of_confined_job(
    job: &JobRecord,
    gid: u32,
    node: &str,
    conf: &SlurmConf,
    keep: &[PathBuf],
    has_any_egress: bool,
) -> anyhow::Result<Layers> {
    let JobRecord { run, uid, scratch, .. } = job;
    stores::trigger_automounts(keep.iter().cloned().chain(users::home(*uid)).collect())?;

    let real = |path: &Path| path.canonicalize().ok();
    let read_only = |from| Layer::Bind { from, is_writable: false };
    let writable = |from| Layer::Bind { from, is_writable: true };
    let mut layers = Layers::from([("/run".into(), Layer::Cover)]);
    layers.extend(real(Path::new("/dev/log")).map(|socket| (socket, Layer::Cover)));
    let needed = NEEDED_IN_RUN.into_iter().chain(has_any_egress.then_some(NAME_CACHE));
    let needed = needed.map(PathBuf::from).chain(keep.iter().cloned());
    let of_slurm = conf.munge_socket().into_iter().chain(conf.file.parent());
    for path in needed.chain(of_slurm.map(PathBuf::from)) {
        let is_covered = |path: &PathBuf| path.starts_with("/run") && path != Path::new("/run");
        layers.extend(real(&path).filter(is_covered).map(|it| (it.clone(), read_only(it))));
        // A symlink in /run, such as Slurm's to its cached files, has to come along too.
        if is_covered(&path) && path.is_symlink() {
            layers.extend(real(&path).map(|from| (path, read_only(from))));
        }
    }
    layers.insert(status::file(*run), read_only(status::file(*run)));

    // Launches fail unless slurmstepd, which enters the view too, can write there.
    let spool = conf.spool_dir(node, &sguard_sys::host_name()?);
    let spool = spool.canonicalize().map_err(failed("find", &spool))?;
    layers.insert(spool.clone(), writable(spool));

    // slurmdbd shows every user the text of each change, such as a job's new comment.
    let sacctmgr = conf.has_accounting().then(|| sguard_slurm_config::program("bin/sacctmgr"));
    if let Some(from) = sacctmgr.as_deref().and_then(real) {
        let script = format!("#!/bin/sh\nexec {REAL_SACCTMGR} --readonly \"$@\"\n");
        layers.insert(from.clone(), Layer::Script(script));
        layers.insert(REAL_SACCTMGR.into(), read_only(from));
    }

    let in_memory = |options: &str| Layer::Fresh("tmpfs", options.to_owned());
    layers.insert(runtime_dir(*uid), in_memory(&format!("mode=700,uid={uid},gid={gid}")));
    layers.extend(real(Path::new("/dev/shm")).map(|dir| (dir, in_memory("mode=1777"))));
    layers.extend(real(Path::new("/dev/mqueue")).map(|it| (it, Layer::Fresh("mqueue", "".into()))));
    for (dir, name) in [("/var/tmp", "var-tmp"), ("/tmp", "tmp")] {
        let in_scratch = scratch.as_ref().map(|scratch| scratch.path.join(name));
        in_scratch.iter().try_for_each(|dir| ensure_dir(dir, 0o1777))?;
        let layer = in_scratch.map_or(in_memory("mode=1777"), writable);
        layers.extend(real(Path::new(dir)).map(|dir| (dir, layer)));
    }
    if let Some(scratch) = scratch {
        let root = scratch.root().canonicalize().map_err(failed("find", scratch.root()))?;
        layers.insert(root.join(run.to_string()), writable(scratch.for_job().canonicalize()?));
        layers.insert(root, Layer::Cover);
    }
    Ok(layers)
}

/// Covers the devices with which a process can use a fabric directly, past the firewall.
pub fn rdma_covers() -> io::Result<Layers> {
    // Any user can have the kernel load the module that makes the devices.
    if Path::new("/sys/class/infiniband").exists() {
        ensure_dir(Path::new(VERBS), 0o755)?;
    }
    let entries = fs::read_dir("/dev").map_err(failed("list", Path::new("/dev")))?.flatten();
    let is_rdma = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path == Path::new(VERBS) || OTHER_FABRICS.iter().any(|start| name.starts_with(start))
    };
    Ok(entries.map(|entry| entry.path()).filter(is_rdma).map(|it| (it, Layer::Cover)).collect())
}
