//! The layers of every confined job, and the covers over RDMA devices for a job with limited egress.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sguard_slurm_config::SlurmConf;
use sguard_state::job_record::JobRecord;
use sguard_state::paths::{REAL_HOME, REAL_SACCTMGR};
use sguard_state::status;
use sguard_sys::dir_check;
use sguard_sys::fs::{ensure_dir, failed};
use sguard_sys::mount_table::Mounts;
use sguard_view::{Layer, Layers, runtime_dir};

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

pub struct ConfinedJob<'a> {
    pub record: &'a JobRecord,
    pub gid: u32,
    pub node: &'a str,
    pub conf: &'a SlurmConf,
    /// The policy's `[confine] keep`.
    pub keep: &'a [PathBuf],
    pub has_any_egress: bool,
}

impl ConfinedJob<'_> {
    pub fn layers(self) -> anyhow::Result<Layers> {
        let Self { record: JobRecord { run, uid, scratch, .. }, gid, conf, keep, .. } = self;
        let mut layers = Layers::from([("/run".into(), Layer::Cover)]);
        layers.extend(real("/dev/log").map(|socket| (socket, Layer::Cover)));
        let needed = NEEDED_IN_RUN.into_iter().chain(self.has_any_egress.then_some(NAME_CACHE));
        let needed = needed.map(Path::new).chain(keep.iter().map(PathBuf::as_path));
        for path in needed.chain(conf.munge_socket()).chain(conf.file.parent()) {
            let is_covered = |path: &Path| path.starts_with("/run") && path != Path::new("/run");
            let Some(target) = real(path) else { continue };
            if is_covered(&target) {
                layers.insert(target.clone(), Layer::ReadOnly(target.clone()));
            }
            // A symlink in /run, such as Slurm's to its cached files, has to come along too.
            if is_covered(path) && path.is_symlink() {
                layers.insert(path.into(), Layer::ReadOnly(target));
            }
        }
        layers.insert(status::file(*run), Layer::ReadOnly(status::file(*run)));

        layers.insert(REAL_HOME.into(), Layer::Fresh("tmpfs", "mode=0".into()));
        if self.record.is_session {
            // A command line can name a patient, and other users' sessions are on this node.
            layers.insert("/proc".into(), Layer::Fresh("proc", "hidepid=invisible".into()));
            // A user could open their terminal to others.
            layers
                .insert("/dev/pts".into(), Layer::Fresh("devpts", "mode=600,ptmxmode=666".into()));
        }

        // Launches fail unless slurmstepd, which enters the view too, can write there.
        let spool = conf.spool_dir(self.node, &sguard_sys::host_name()?);
        let spool = spool.canonicalize().map_err(failed("find", &spool))?;
        layers.insert(spool.clone(), Layer::Writable(spool));

        // slurmdbd shows every user the text of each change, such as a job's new comment.
        let sacctmgr = conf.has_accounting().then(|| sguard_slurm_config::program("bin/sacctmgr"));
        if let Some(sacctmgr) = sacctmgr.and_then(real) {
            let script = format!("#!/bin/sh\nexec {REAL_SACCTMGR} --readonly \"$@\"\n");
            layers.insert(sacctmgr.clone(), Layer::Script(script));
            layers.insert(REAL_SACCTMGR.into(), Layer::ReadOnly(sacctmgr));
        }

        let in_memory = |options: &str| Layer::Fresh("tmpfs", options.to_owned());
        layers.insert(runtime_dir(*uid), in_memory(&format!("mode=700,uid={uid},gid={gid}")));
        layers.extend(real("/dev/shm").map(|dir| (dir, in_memory("mode=1777"))));
        layers.extend(real("/dev/mqueue").map(|dir| (dir, Layer::Fresh("mqueue", String::new()))));
        for (dir, name) in [("/var/tmp", "var-tmp"), ("/tmp", "tmp")] {
            let layer = match scratch.as_ref().map(|scratch| scratch.path.join(name)) {
                Some(own) => ensure_dir(&own, 0o1777).map(|()| Layer::Writable(own))?,
                None => in_memory("mode=1777"),
            };
            layers.extend(real(dir).map(|dir| (dir, layer)));
        }
        if let Some(scratch) = scratch {
            let root = scratch.root().canonicalize().map_err(failed("find", scratch.root()))?;
            let own = scratch.for_job().canonicalize()?;
            layers.insert(root.join(run.to_string()), Layer::Writable(own));
            layers.insert(root, Layer::Cover);
        }
        Ok(layers)
    }
}

/// Triggers automounts, which a confined job could not do later. Fails if a file server hangs.
pub fn trigger_automounts(dirs: Vec<PathBuf>, mounts: &Mounts) -> io::Result<()> {
    let failures = dir_check::failures(dirs, mounts, dir_check::Check::Answers)?;
    let mut hung = failures.into_iter().filter(|(_, it)| it.kind() == io::ErrorKind::TimedOut);
    hung.next().map_or(Ok(()), |(dir, error)| Err(failed("reach", &dir)(error)))
}

/// The path without symlinks. `None` if this node does not have it.
fn real(path: impl AsRef<Path>) -> Option<PathBuf> {
    path.as_ref().canonicalize().ok()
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
