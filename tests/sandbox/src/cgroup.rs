//! Gives each host a cgroup tree of its own, so that four slurmd on one kernel never collide.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::mount::MsFlags;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::system::{mount, remount, tmpfs, wait_until};

const SYSTEM: &str = "/sys/fs/cgroup";
/// Where the controller sees the sandbox's part of each hierarchy.
const INSIDE: &str = "/.sandbox/cgroup";
const PREFIX: &str = "sguard-sandbox-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    V1,
    V2,
}

impl Layout {
    pub fn of_machine() -> Result<Self> {
        if statfs(SYSTEM)?.filesystem_type() == CGROUP2_SUPER_MAGIC {
            return Ok(Self::V2);
        }
        match Self::V1
            .hierarchies()
            .iter()
            .find(|name| !Path::new(SYSTEM).join(name).join("cgroup.procs").exists())
        {
            Some(name) => bail!("{SYSTEM} is not cgroup v2, and lacks the hierarchy {name}"),
            None => Ok(Self::V1),
        }
    }

    pub fn of_sandbox() -> Self {
        if Path::new(INSIDE).join("freezer").exists() { Self::V1 } else { Self::V2 }
    }

    fn hierarchies(self) -> &'static [&'static str] {
        match self {
            // The last is of version 2. The firewall needs it.
            Self::V1 => &["freezer", "devices", "unified"],
            Self::V2 => &[""],
        }
    }

    fn each(self, base: &str, name: &str) -> impl Iterator<Item = PathBuf> {
        self.hierarchies().iter().map(move |hierarchy| Path::new(base).join(hierarchy).join(name))
    }

    /// Shows the sandbox's tree `name` inside the root that is being built at `new_root`.
    pub fn expose(self, name: &str, new_root: &Path) -> Result<()> {
        let inside = format!("{}{INSIDE}", new_root.display());
        let mut pairs = self.each(SYSTEM, name).zip(self.each(&inside, ""));
        pairs.try_for_each(|(tree, target)| remount(Some(&tree), target, MsFlags::MS_BIND))
    }

    /// [`Tree::thaw`], from the inside.
    pub fn thaw_all(self) {
        self.each(INSIDE, "").for_each(|tree| thaw(&tree));
    }

    /// Moves this process to the top of a new tree for `host`, which its cgroup namespace will show as the root.
    pub fn make_host(self, host: &str) -> Result<()> {
        self.each(INSIDE, host).try_for_each(|tree| enter(&tree))
    }

    /// Moves this process to where `host` keeps the processes that belong to no job.
    pub fn join_host(self, host: &str) -> Result<()> {
        // In v2 only a leaf may hold processes.
        let leaf = if self == Self::V2 { "init" } else { "" };
        self.each(INSIDE, host).try_for_each(|tree| enter(&tree.join(leaf)))
    }

    /// In a host's cgroup namespace: mounts its tree where Slurm looks for it.
    pub fn mount_own(self) -> Result<()> {
        if self == Self::V1 {
            tmpfs(SYSTEM, 0o755)?;
            let mut hierarchies = self.hierarchies().iter();
            return hierarchies.try_for_each(|name| {
                let (kind, options) =
                    if *name == "unified" { ("cgroup2", "") } else { ("cgroup", *name) };
                mount(kind, kind, Path::new(SYSTEM).join(name), options)
            });
        }
        mount("cgroup2", "cgroup2", SYSTEM, "")?;
        // Without systemd, somebody else has to make the slice that slurmd expects.
        let slice = Path::new(SYSTEM).join("system.slice");
        fs::create_dir(&slice)?;
        delegate(Path::new(SYSTEM)).and_then(|()| delegate(&slice))
    }
}

fn enter(group: &Path) -> Result<()> {
    (fs::create_dir_all(group).and_then(|()| fs::write(group.join("cgroup.procs"), "0")))
        .with_context(|| format!("cannot join the cgroup {}", group.display()))
}

/// Hands a v2 group's controllers on to its children.
fn delegate(group: &Path) -> Result<()> {
    let available = fs::read_to_string(group.join("cgroup.controllers"))?;
    let enable: String = available.split_whitespace().map(|name| format!("+{name} ")).collect();
    fs::write(group.join("cgroup.subtree_control"), enable)
        .with_context(|| format!("cannot enable controllers in {}", group.display()))
}

/// The sandbox's part of the machine's hierarchies: the only thing that it makes outside its namespaces.
pub struct Tree {
    layout: Layout,
    pub name: String,
    /// Held while the sandbox lives. A tree that nobody has locked was left by `kill -9`.
    _locks: Vec<File>,
}

impl Tree {
    pub fn create(layout: Layout) -> Result<Self> {
        let id = sguard_sys::random::<4>()?;
        let mut tree = Self {
            layout,
            name: format!("{PREFIX}{:08x}", u32::from_ne_bytes(id)),
            _locks: Vec::new(),
        };
        for dir in layout.each(SYSTEM, &tree.name.clone()) {
            let hierarchy = dir.parent().context("a cgroup has no parent")?;
            // Keeps another sandbox from taking this tree for a leftover before it is locked.
            let turn = File::open(hierarchy)?;
            turn.lock()?;
            remove_leftovers(hierarchy);
            fs::create_dir(&dir)
                .with_context(|| format!("cannot make the cgroup {}", dir.display()))?;
            let lock = File::open(&dir)?;
            lock.lock()?;
            tree._locks.push(lock);
            if layout == Layout::V2 {
                delegate(&dir)?;
            }
        }
        Ok(tree)
    }

    /// A suspended job cannot die until it is thawed.
    pub fn thaw(&self) {
        self.layout.each(SYSTEM, &self.name).for_each(|dir| thaw(&dir));
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        for dir in self.layout.each(SYSTEM, &self.name) {
            if let Err(error) =
                wait_until(&format!("{} is empty", dir.display()), || Ok(remove(&dir)))
            {
                eprintln!("sguard-sandbox: {error}");
            }
        }
    }
}

fn subgroups(group: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

fn thaw(group: &Path) {
    // Only v1's freezer has this file. In v2 a frozen process can be killed.
    let _ = fs::write(group.join("freezer.state"), "THAWED");
    subgroups(group).for_each(|child| thaw(&child));
}

/// Whether the group is gone.
fn remove(group: &Path) -> bool {
    subgroups(group).for_each(|child| _ = remove(&child));
    fs::remove_dir(group).is_ok() || !group.exists()
}

fn remove_leftovers(hierarchy: &Path) {
    let is_ours = |dir: &PathBuf| {
        dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
    };
    for dir in subgroups(hierarchy).filter(is_ours) {
        if File::open(&dir).is_ok_and(|tree| tree.try_lock().is_ok()) {
            thaw(&dir);
            remove(&dir);
        }
    }
}
