//! The layers that every confined job has, whatever its stores.

use std::io;
use std::path::{Path, PathBuf};

use sguard_slurm_config::SlurmConf;
use sguard_state::paths::REAL_SACCTMGR;
use sguard_state::scratch::ScratchDir;
use sguard_state::status;
use sguard_sys::fs::{ensure_dir, failed};
use sguard_sys::users;
use sguard_types::Run;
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

pub struct Confinement<'a> {
    pub run: Run,
    pub uid: u32,
    pub gid: u32,
    pub node: &'a str,
    pub conf: &'a SlurmConf,
    pub scratch: Option<&'a ScratchDir>,
    pub keep: &'a [PathBuf],
    pub has_any_egress: bool,
}

impl Confinement<'_> {
    pub fn layers(&self) -> io::Result<Layers> {
        let home = users::home(self.uid);
        stores::trigger_automounts(self.keep.iter().cloned().chain(home).collect())?;

        let real = |path: &Path| path.canonicalize().ok();
        let shown =
            |path: PathBuf, is_writable| (path.clone(), Layer::Bind { from: path, is_writable });
        let mut layers = Layers::from([("/run".into(), Layer::Cover)]);
        layers.extend(real(Path::new("/dev/log")).map(|socket| (socket, Layer::Cover)));
        let needed = NEEDED_IN_RUN.into_iter().chain(self.has_any_egress.then_some(NAME_CACHE));
        let needed = needed.map(PathBuf::from).chain(self.keep.iter().cloned());
        let of_slurm = self.conf.munge_socket().into_iter().chain(self.conf.file.parent());
        for path in needed.chain(of_slurm.map(PathBuf::from)) {
            let is_covered = |path: &PathBuf| path.starts_with("/run") && path != Path::new("/run");
            layers.extend(real(&path).filter(is_covered).map(|path| shown(path, false)));
            // A symlink in /run, such as Slurm's to its cached files, has to come along too.
            if is_covered(&path) && path.is_symlink() {
                layers.extend(
                    real(&path).map(|from| (path, Layer::Bind { from, is_writable: false })),
                );
            }
        }
        layers.extend([shown(status::file(self.run), false)]);

        // Launches fail unless slurmstepd, which enters the view too, can write there.
        let spool = self.conf.spool_dir(self.node, &sguard_sys::host_name()?);
        layers.extend([shown(spool.canonicalize().map_err(failed("find", &spool))?, true)]);

        // slurmdbd shows every user the text of each change, such as a job's new comment.
        let sacctmgr =
            self.conf.has_accounting().then(|| sguard_slurm_config::program("bin/sacctmgr"));
        if let Some(from) = sacctmgr.as_deref().and_then(real) {
            let script = format!("#!/bin/sh\nexec {REAL_SACCTMGR} --readonly \"$@\"\n");
            layers.insert(from.clone(), Layer::Script(script));
            layers.insert(REAL_SACCTMGR.into(), Layer::Bind { from, is_writable: false });
        }

        let in_memory = |options: &str| Layer::Fresh("tmpfs", options.to_owned());
        let Self { uid, gid, .. } = self;
        layers.insert(runtime_dir(*uid), in_memory(&format!("mode=700,uid={uid},gid={gid}")));
        layers.extend(real(Path::new("/dev/shm")).map(|dir| (dir, in_memory("mode=1777"))));
        layers.extend(
            real(Path::new("/dev/mqueue")).map(|dir| (dir, Layer::Fresh("mqueue", String::new()))),
        );
        for (dir, name) in [("/var/tmp", "var-tmp"), ("/tmp", "tmp")] {
            let layer = match self.scratch {
                Some(scratch) => in_scratch(&scratch.path.join(name))?,
                None => in_memory("mode=1777"),
            };
            layers.extend(real(Path::new(dir)).map(|dir| (dir, layer)));
        }
        if let Some(scratch) = self.scratch {
            let root = scratch.root().canonicalize().map_err(failed("find", scratch.root()))?;
            let own = Layer::Bind { from: scratch.for_job().canonicalize()?, is_writable: true };
            layers.insert(root.join(self.run.to_string()), own);
            layers.insert(root, Layer::Cover);
        }
        Ok(layers)
    }
}

fn in_scratch(dir: &Path) -> io::Result<Layer> {
    ensure_dir(dir, 0o1777)?;
    Ok(Layer::Bind { from: dir.into(), is_writable: true })
}
