//! The made-up site: its hosts, its people, and the files that describe them to Linux and Slurm.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::{Context, Result};
use nix::unistd::User;
use sguard_sim_gpu::GPUS_PER_NODE;
use sguard_sys::fs::if_present;

use crate::cgroup::Layout;
use crate::install::POLICY;
use crate::system::{make_dir, write_file};
use crate::{Cluster, accounting};

pub const SLURM_CONF: &str = "/etc/slurm/slurm.conf";
pub const LOG_DIR: &str = "/var/log/slurm";
pub const STATE_DIR: &str = "/var/spool/slurmctld";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Host {
    pub name: &'static str,
    /// The last part of its address.
    pub number: u8,
    pub is_node: bool,
}

pub const CONTROLLER: Host = Host { name: "controller", number: 1, is_node: false };
pub const BACKUP: Host = Host { name: "backup", number: 3, is_node: false };
/// It has no GPUs.
pub const SHELL_NODE: Host = Host { name: "shell1", number: 31, is_node: true };
pub const OTHER_HOSTS: [Host; 5] = [
    Host { name: "login", number: 2, is_node: false },
    Host { name: "open1", number: 11, is_node: true },
    Host { name: "open2", number: 12, is_node: true },
    Host { name: "secure1", number: 21, is_node: true },
    Host { name: "secure2", number: 22, is_node: true },
];

impl Host {
    pub fn all() -> impl Iterator<Item = Self> {
        [CONTROLLER, BACKUP].into_iter().chain(OTHER_HOSTS).chain([SHELL_NODE])
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|host| host.name == name)
    }

    pub fn address(self) -> String {
        format!("10.88.0.{}", self.number)
    }

    /// No name resolves to it, so Slurm keeps to IPv4.
    pub fn address6(self) -> String {
        format!("fd88::{}", self.number)
    }
}

/// Each user, with the group that sets them apart.
const USERS: [(&str, Option<&str>); 7] = [
    ("clinician", Some("clinical")),
    ("analyst", Some("finance")),
    ("student", None),
    ("manager", Some("sguard-admin")),
    ("technician", Some("sguard-operator")),
    ("steward", Some("sguard-steward")),
    ("auditor", Some("sguard-auditor")),
];
const SHELL_PARTITION: &str =
    "PartitionName=sguard-shell Nodes=shell1 MaxNodes=1 OverSubscribe=FORCE:64\n";
const FIRST_USER_ID: u32 = 20001;
const FIRST_GROUP_ID: u32 = 20101;

pub fn configure(layout: Layout, cluster: &Cluster) -> Result<()> {
    configure_names()?;
    add_people()?;
    configure_sudo()?;
    make_stores()?;
    let key = sguard_sys::random::<128>()?;
    write_file("/etc/munge/munge.key", key, 0o400)?;
    give_to("munge", "/etc/munge/munge.key")?;
    configure_slurm(layout, cluster)
}

fn make_stores() -> Result<()> {
    make_dir("/vault", 0o700)?;
    make_dir("/vault/trial", 0o777)?;
    let policy = sguard_policy_file::load(POLICY.as_ref()).ok();
    for dir in ["/data/phi", "/data/finance", "/data/public"] {
        // What a user put at the path of a closed store would lie open.
        let store = policy.as_ref().and_then(|policy| policy.store_at(dir.as_ref()));
        let is_closed = store.is_some_and(|(_, store)| store.source.is_some());
        make_dir(dir, if is_closed { 0o755 } else { 0o777 })?;
        store.map_or(Ok(()), |(_, store)| sguard_confine::stores::leave_notice(store))?;
    }
    Ok(())
}

pub fn give_to(user: &str, path: &str) -> Result<()> {
    let user = User::from_name(user)?
        .with_context(|| format!("there is no user {user}; run `make sandbox`"))?;
    Ok(chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?)
}

/// Names resolve from files alone, so nothing ever asks a server.
fn configure_names() -> Result<()> {
    let hosts: String =
        Host::all().map(|host| format!("{} {}\n", host.address(), host.name)).collect();
    write_file("/etc/hosts", format!("127.0.0.1 localhost\n{hosts}"), 0o644)?;
    write_file("/etc/resolv.conf", "", 0o644)?;
    write_file("/etc/fstab", "", 0o644)?;
    let databases = ["passwd", "group", "shadow", "gshadow", "hosts", "services", "protocols"];
    write_file(
        "/etc/nsswitch.conf",
        databases.map(|name| format!("{name}: files\n")).concat(),
        0o644,
    )
}

/// Keeps the machine's system accounts, and puts the site's people in place of its own.
fn add_people() -> Result<()> {
    let (mut passwd, mut group) = (system_accounts("/etc/passwd")?, system_accounts("/etc/group")?);
    for (at, (user, team)) in (0..).zip(USERS) {
        let (id, home) = (FIRST_USER_ID + at, format!("/home/{user}"));
        passwd += &format!("{user}:x:{id}:{id}::{home}:/bin/bash\n");
        group += &format!("{user}:x:{id}:\n");
        group.extend(team.map(|team| format!("{team}:x:{}:{user}\n", FIRST_GROUP_ID + at)));
        make_dir(&home, 0o755)?;
        chown(&home, Some(id), Some(id))?;
    }
    // Nobody has a password here, and the machine's own hashes stay out.
    let without_passwords = |accounts: &str, fields: &str| -> String {
        accounts
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, _)| format!("{name}:*{fields}\n"))
            .collect()
    };
    write_file("/etc/shadow", without_passwords(&passwd, ":::::::"), 0o600)?;
    write_file("/etc/gshadow", without_passwords(&group, "::"), 0o600)?;
    write_file("/etc/passwd", passwd, 0o644)?;
    write_file("/etc/group", group, 0o644)
}

/// Nobody has a password, and the machine's own rules stay out.
fn configure_sudo() -> Result<()> {
    if_present(fs::remove_dir_all("/etc/sudoers.d"))?;
    let general = "Defaults !authenticate\nroot ALL=(ALL) ALL\n@includedir /etc/sudoers.d\n";
    write_file("/etc/sudoers", general, 0o440)?;
    write_file("/etc/sudoers.d/sguard", include_str!("../../../slurm-conf/sudoers"), 0o440)
}

fn system_accounts(file: &str) -> Result<String> {
    let is_kept = |line: &&str| {
        let fields: Vec<&str> = line.split(':').collect();
        let is_ours =
            USERS.iter().any(|&(user, team)| user == fields[0] || team == Some(fields[0]));
        let id = fields.get(2).and_then(|id| id.parse::<u32>().ok());
        !is_ours
            && (["slurm", "munge"].contains(&fields[0])
                || id.is_some_and(|id| !(1000..60_000).contains(&id)))
    };
    Ok(fs::read_to_string(file)?.lines().filter(is_kept).map(|line| format!("{line}\n")).collect())
}

fn configure_slurm(layout: Layout, cluster: &Cluster) -> Result<()> {
    let with_sguard = !cluster.without_sguard;
    for dir in [LOG_DIR, STATE_DIR] {
        give_to("slurm", dir)?;
    }
    // Plain Slurm tracks and confines jobs alike, so that a comparison shows sguard's cost alone.
    let confinement = match with_sguard {
        true => include_str!("../../../slurm-conf/slurm.conf"),
        false => {
            "PrologFlags=Alloc,Contain,DeferBatch\nProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup\n"
        }
    };
    let parts = [
        (true, include_str!("../slurm.conf")),
        (!cluster.without_shell_node, "NodeName=shell1 CPUs=2 RealMemory=4000\n"),
        // On plain Slurm, `sguard init` and `sguard enable` add it.
        (!cluster.without_shell_node && with_sguard, SHELL_PARTITION),
        (cluster.backup, "SlurmctldHost=backup\nSlurmctldTimeout=5\n"),
        // An srun whose step has to wait may sleep this long, and never less than a minute.
        (!cluster.backup, "SlurmctldTimeout=60\n"),
        (cluster.accounting, accounting::SLURM_SETTINGS),
        (true, confinement),
    ];
    let parts: Vec<_> =
        parts.into_iter().filter_map(|(is_wanted, text)| is_wanted.then_some(text)).collect();
    write_file(SLURM_CONF, parts.join("\n"), 0o644)?;
    let plugin = match layout {
        Layout::V1 => "CgroupPlugin=cgroup/v1\n",
        Layout::V2 => "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n",
    };
    write_file(
        "/etc/slurm/cgroup.conf",
        [plugin, include_str!("../../../slurm-conf/cgroup.conf")].concat(),
        0o644,
    )?;
    let with_gpus = if cluster.without_shell_node { "" } else { "NodeName=open[1-2],secure[1-2] " };
    write_file(
        "/etc/slurm/gres.conf",
        format!("{with_gpus}Name=gpu File=/dev/nvidia[0-{}]\n", GPUS_PER_NODE - 1),
        0o644,
    )?;
    let plugstack =
        if with_sguard { include_str!("../../../slurm-conf/plugstack.conf") } else { "" };
    write_file("/etc/slurm/plugstack.conf", plugstack, 0o644)
}
