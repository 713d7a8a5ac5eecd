//! A confined job cannot change the files of its real home directory. This points the caches of
//! common programs at its lasting home or else its scratch, and links in what they had stored.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use sguard_state::home::OWN_DIR;
use sguard_state::job_record::JobRecord;
use sguard_state::status::Status;
use sguard_sys::fs::{entries, read_system_file};
use sguard_sys::mount_table::rebase;
use sguard_types::Egress;

use crate::{notes, runtime_dir};

/// Each variable, with its default given as another variable and a path below that. A variable
/// comes after the one that it depends on.
const VARIABLES: [(&str, &str, &str); 31] = [
    ("XDG_CACHE_HOME", "HOME", ".cache"),
    ("XDG_STATE_HOME", "HOME", ".local/state"),
    ("PIP_CACHE_DIR", "XDG_CACHE_HOME", "pip"),
    ("UV_CACHE_DIR", "XDG_CACHE_HOME", "uv"),
    ("PYTHONUSERBASE", "HOME", ".local"),
    ("CONDA_PKGS_DIRS", "HOME", ".conda/pkgs"),
    ("CONDA_ENVS_DIRS", "HOME", ".conda/envs"),
    ("HF_HOME", "XDG_CACHE_HOME", "huggingface"),
    ("HF_HUB_CACHE", "HF_HOME", "hub"),
    ("HF_DATASETS_CACHE", "HF_HOME", "datasets"),
    ("TORCH_HOME", "XDG_CACHE_HOME", "torch"),
    ("TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME", "torch_extensions"),
    ("TRITON_HOME", "HOME", ""),
    ("TRITON_CACHE_DIR", "TRITON_HOME", ".triton/cache"),
    ("CUDA_CACHE_PATH", "HOME", ".nv/ComputeCache"),
    ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "numba"),
    ("MPLCONFIGDIR", "HOME", ".config/matplotlib"),
    ("IPYTHONDIR", "HOME", ".ipython"),
    ("JUPYTER_CONFIG_DIR", "HOME", ".jupyter"),
    ("JUPYTER_DATA_DIR", "HOME", ".local/share/jupyter"),
    ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "runtime"),
    ("APPTAINER_CONFIGDIR", "HOME", ".apptainer"),
    ("APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR", "cache"),
    ("APPTAINER_TMPDIR", "TMPDIR", ""),
    ("ENROOT_CACHE_PATH", "XDG_CACHE_HOME", "enroot"),
    ("ENROOT_DATA_PATH", "HOME", ".local/share/enroot"),
    ("ENROOT_RUNTIME_PATH", "TMPDIR", ""),
    ("WANDB_CACHE_DIR", "XDG_CACHE_HOME", "wandb"),
    ("WANDB_CONFIG_DIR", "HOME", ".config/wandb"),
    ("WANDB_DATA_DIR", "HOME", ".local/share/wandb"),
    ("NXF_HOME", "HOME", ".nextflow"),
];

/// Programs derive these from other variables. If sguard set them, they would override a script
/// that sets only the other variable.
const DERIVED: [&str; 4] =
    ["HF_HUB_CACHE", "HF_DATASETS_CACHE", "JUPYTER_RUNTIME_DIR", "APPTAINER_CACHEDIR"];

/// Each variable whose old directory is added to a search path, and that search path.
const STILL_SEARCHED: [(&str, &str); 2] =
    [("JUPYTER_CONFIG_DIR", "JUPYTER_CONFIG_PATH"), ("JUPYTER_DATA_DIR", "JUPYTER_PATH")];

/// What is linked from the old directory to the new: settings, and downloads that a job without
/// egress could not fetch again.
const LINKED: [(&str, &str); 4] = [
    ("HF_HUB_CACHE", ""),
    ("TORCH_HOME", "hub/checkpoints"),
    ("JUPYTER_DATA_DIR", "kernels"),
    ("MPLCONFIGDIR", ""),
];

/// The settings that are copied, as programs look for them in one place only, and save them there.
const COPIED: [(&str, &str); 4] = [
    ("JUPYTER_CONFIG_DIR", "lab/user-settings"),
    ("IPYTHONDIR", "profile_default/ipython_config.py"),
    ("IPYTHONDIR", "profile_default/ipython_kernel_config.py"),
    ("IPYTHONDIR", "profile_default/startup"),
];
/// JupyterLab's settings have paths such as `@scope/package/plugin`.
const COPIED_DEPTH: u32 = 3;

/// Has Python find the packages of the old `PYTHONUSERBASE` after those of the new.
const USER_SITE_HOOK: &[u8] =
    b"import site; site.addsitedir(site.getusersitepackages() + '/.home')\n";

pub struct Caches {
    /// Each variable that moves, with its old place and its new.
    moved: BTreeMap<&'static str, (PathBuf, PathBuf)>,
    pub variables: Vec<(String, OsString)>,
}

impl Caches {
    /// Call this inside the view. A variable that the user has pointed where the job can write stays
    /// as it is.
    pub fn new(job: &JobRecord, get: impl Fn(&str) -> Option<OsString>) -> Self {
        let dir = notes::base_of(job).join(OWN_DIR);
        let get = |name: &str| get(name).filter(|value| !value.is_empty());
        let mut variables = vec![("XDG_RUNTIME_DIR".to_owned(), runtime_dir(job.uid).into())];
        // A session can make sockets in neither its home nor a store.
        let suits = |tmp: &Path| is_writable(tmp) && (!job.is_session || tmp.starts_with("/tmp"));
        if get("TMPDIR").is_some_and(|tmp| !suits(Path::new(&tmp))) {
            variables.push(("TMPDIR".into(), "/tmp".into()));
        }
        let home = get("HOME").map_or("/".into(), PathBuf::from);
        let mut places = BTreeMap::from([("HOME", home), ("TMPDIR", "/tmp".into())]);
        let mut moved = BTreeMap::<_, (PathBuf, PathBuf)>::new();
        for (name, parent, below) in VARIABLES {
            // A nested step or job inherits the changed values, but needs the user's original ones.
            let earlier = format!("SGUARD_WAS_{name}");
            let is_ours = |value: &OsString| Path::new(value).iter().any(|part| part == OWN_DIR);
            let own = get(name).and_then(|it| if is_ours(&it) { get(&earlier) } else { Some(it) });
            let old = own.clone().map_or_else(|| places[parent].join(below), PathBuf::from);
            // If the user says where conda's environments are, the job is meant to find them there.
            let is_meant =
                name == "CONDA_ENVS_DIRS" && (own.is_some() || get("CONDA_ENVS_PATH").is_some());
            // In a lasting home, a directory can be writable and yet be full of read-only links.
            let is_default = own.is_none() && (parent == "HOME" || moved.contains_key(parent));
            if (is_default && job.home.is_some() || !is_writable(&old)) && !is_meant {
                let new = match moved.get(parent) {
                    Some((_, parent)) => parent.join(below),
                    None => dir.join(name.to_lowercase()),
                };
                if own.is_some() || !DERIVED.contains(&name) {
                    variables.push((name.into(), new.clone().into()));
                }
                variables.extend(own.map(|own| (earlier, own)));
                moved.insert(name, (old.clone(), new));
            } else if get(name).is_some_and(|it| is_ours(&it)) {
                variables.push((name.into(), old.clone().into()));
            }
            places.insert(name, old);
        }
        let old_place = |(name, list)| Some((list, moved.get(name)?.0.clone()));
        let searched = STILL_SEARCHED.into_iter().filter_map(old_place);
        let programs = moved.get("PYTHONUSERBASE").filter(|_| get("PATH").is_some());
        for (list, entry) in searched.chain(programs.map(|(_, new)| ("PATH", new.join("bin")))) {
            variables.extend(appended(get(list), &entry).map(|value| (list.to_owned(), value)));
        }
        if let Some((old, new)) = moved.get("CONDA_PKGS_DIRS") {
            variables.push(("CONDA_PKGS_DIRS".into(), conda_packages([new, old], get)));
        }
        if get("HF_HUB_OFFLINE").is_none() && !can_reach_hub(job, get) {
            variables.push(("HF_HUB_OFFLINE".into(), "1".into()));
        }
        Self { moved, variables }
    }

    /// Creates the directories and links. Call this as the user; several tasks may do so at once.
    pub fn fill(&self) -> io::Result<()> {
        // A later step can come with other variables.
        let mut what = DefaultHasher::new();
        self.moved.hash(&mut what);
        // In the job's own /tmp, so that the next job links what is new in the real home.
        let done = Path::new("/tmp").join(OWN_DIR).join(format!("ready-{:x}", what.finish()));
        if done.exists() {
            return Ok(());
        }
        fs::create_dir_all(Path::new("/tmp").join(OWN_DIR))?;
        self.moved.values().try_for_each(|(_, new)| fs::create_dir_all(new))?;
        for (name, below) in LINKED {
            let Some((old, new)) = self.moved.get(name) else { continue };
            for entry in entries(old.join(below)) {
                // Hidden entries are locks, which have to be writable.
                let name = entry.file_name().filter(|it| !it.as_encoded_bytes().starts_with(b"."));
                name.map_or(Ok(()), |name| link(&entry, &new.join(below), name))?;
            }
        }
        if let Some((old, new)) = self.moved.get("PYTHONUSERBASE") {
            let sites = entries(old.join("lib")).map(|python| python.join("site-packages"));
            for old_site in sites.filter(|site| site.is_dir()) {
                let new_site = rebase(&old_site, old, new);
                link(&old_site, &new_site, ".home".as_ref())?;
                let mut hook = File::options();
                hook.write(true).create(true).truncate(false);
                hook.open(new_site.join("sguard-home.pth"))?.write_all(USER_SITE_HOOK)?;
            }
        }
        for (name, below) in COPIED {
            let Some((old, new)) = self.moved.get(name) else { continue };
            copy_newer(&old.join(below), &new.join(below), COPIED_DEPTH)?;
        }
        File::create(done).map(drop)
    }
}

/// The caches from which conda and mamba take packages. They write to the first.
fn conda_packages(own: [&PathBuf; 2], get: impl Fn(&str) -> Option<OsString>) -> OsString {
    let of_conda = get("CONDA_EXE").and_then(|it| Some(Path::new(&it).ancestors().nth(2)?.into()));
    let roots = of_conda.into_iter().chain(get("MAMBA_ROOT_PREFIX").map(PathBuf::from));
    let dirs = own.into_iter().cloned().chain(roots.map(|root: PathBuf| root.join("pkgs")));
    Vec::from_iter(dirs.map(OsString::from)).join(OsStr::new(","))
}

/// If not, Hugging Face's library would retry for two minutes before it looks in its cache.
fn can_reach_hub(job: &JobRecord, get: impl Fn(&str) -> Option<OsString>) -> bool {
    let Ok(Egress::Only(egress)) = Status::read(job.run).map(|it| it.egress) else { return true };
    let has_detour =
        ["HF_ENDPOINT", "https_proxy", "HTTPS_PROXY"].into_iter().any(|it| get(it).is_some());
    let is_known = || read_system_file("/etc/hosts").is_ok_and(|it| it.contains("huggingface.co"));
    !egress.is_empty() && (has_detour || is_known())
}

/// For a directory that does not exist, whether it could be created.
fn is_writable(dir: &Path) -> bool {
    let existing = dir.ancestors().find(|dir| dir.exists());
    existing.is_none_or(|dir| accessat(CWD, dir, Access::WRITE_OK, AtFlags::EACCESS).is_ok())
}

/// `None` if the list has the entry already.
fn appended(list: Option<OsString>, entry: &Path) -> Option<OsString> {
    let known = Vec::from_iter(list.iter().flat_map(std::env::split_paths));
    let all = known.iter().map(PathBuf::as_path).chain([entry]);
    std::env::join_paths(all).ok().filter(|_| !known.iter().any(|it| it == entry))
}

/// Copies each file at or below `old`, unless its copy is newer.
fn copy_newer(old: &Path, new: &Path, depth: u32) -> io::Result<()> {
    let changed = |file: &Path| file.metadata().and_then(|it| it.modified()).ok();
    if old.is_file() && changed(old) > changed(new) {
        new.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(new, fs::read(old)?)?;
    }
    let mut below = entries(old).filter(|_| depth > 0);
    below.try_for_each(|entry| copy_newer(&entry, &rebase(&entry, old, new), depth - 1))
}

fn link(target: &Path, dir: &Path, name: &OsStr) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    match symlink(target, dir.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}
