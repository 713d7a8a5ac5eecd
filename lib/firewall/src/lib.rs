//! A job's firewall: BPF programs on the job's cgroup, which allow or deny its connections and
//! count the bytes of its console.
//!
//! The programs need no daemon, and the site's own firewall can neither flush nor loosen them. They
//! are assembled for each job, so no BPF compiler or loader library is needed. Each job has a file
//! with its rules, and a BPF file system that keeps its programs and maps alive. Both are in
//! memory, so a reboot removes everything.

#![forbid(unsafe_code)]

mod assembler;
mod callers;
mod cgroup;
mod counts;
mod field;
mod flow;
mod handshake;
mod joined;
mod maps;
mod programs;
mod rules;
mod site;
pub mod sshd;

use std::path::{Path, PathBuf};
use std::{fs, io};

use sguard_state::files::{self, Replace, runs_in};
use sguard_state::format::FirewallVersion;
use sguard_state::paths::FIREWALLS;
use sguard_sys::bpf;
use sguard_sys::fs::{ensure_dir, entries, failed, if_present};
use sguard_sys::mount::{self, MountFlags};
use sguard_sys::tool::NFT;
use sguard_types::Run;

pub use self::callers::rename_process_to_srun;
pub use self::counts::{Denials, Usage};
pub use self::joined::JoinedFirewall;
use self::maps::Maps;
use self::programs::{LOOKUP, Program};
pub use self::rules::{Allowed, DNS_PORT, Peers};
pub use self::site::for_slurm;

fn rules_file(run: Run) -> PathBuf {
    Path::new(FIREWALLS).join(format!("{run}.json"))
}

fn pin_dir(run: Run) -> PathBuf {
    Path::new(FIREWALLS).join(format!("{run}.bpf"))
}

pub fn list() -> io::Result<Vec<Run>> {
    runs_in(Path::new(FIREWALLS), "json")
}

/// Loads the job's programs, which the job's first step attaches to its cgroup. After a failure,
/// [`remove`] cleans up.
pub fn create(run: Run, allowed: &Allowed) -> io::Result<()> {
    cgroup::root()?;
    ensure_dir(Path::new(FIREWALLS), 0o700)?;
    // The file comes first, so that a crash cannot orphan the rest.
    Replace::default().write(&rules_file(run), &serde_json::to_vec(allowed)?)?;
    let pins = pin_dir(run);
    ensure_dir(&pins, 0o700)?;
    mount::new_file_system(&pins, "bpf", MountFlags::empty(), "mode=700")?;
    let maps = Maps::create(allowed, Some(&pins)).map_err(failed("make BPF maps in", &pins))?;
    maps.leave_to_services(&site::service_ports()?)?;
    let (network, pin) = (Path::new("/proc/self/ns/net"), pins.join(LOOKUP.name));
    let attach = |loaded| bpf::attach(&loaded, &fs::File::open(network)?, LOOKUP.hook, &pin);
    match LOOKUP.load(allowed, &maps).and_then(attach) {
        // A node takes 64 of these. Without one, `ingress` still keeps a shared node's job closed.
        Err(error) if error.raw_os_error() == Some(libc::E2BIG) && !allowed.has_whole_node => {}
        attached => attached.map_err(failed("put its firewall on", network))?,
    }
    Program::of_job(allowed).try_for_each(|program| {
        let pin = pins.join(program.name);
        bpf::pin(&program.load(allowed, &maps)?, &pin).map_err(failed("write", &pin))
    })
}

/// Fails unless this kernel takes sguard's programs. Leaves nothing behind.
pub fn probe(allowed: &Allowed) -> io::Result<()> {
    cgroup::root()?;
    let maps =
        Maps::create(allowed, None).map_err(failed("make BPF maps for", Path::new(FIREWALLS)))?;
    Program::ALL.into_iter().try_for_each(|program| program.load(allowed, &maps).map(drop))
}

pub struct Firewall {
    run: Run,
    pub allowed: Allowed,
    maps: Maps,
}

fn read_rules(run: Run) -> io::Result<Allowed> {
    let read = || io::Result::Ok(serde_json::from_slice(&files::read(rules_file(run))?)?);
    read().map_err(failed("read", &rules_file(run)))
}

impl Firewall {
    /// `None` for a job with rules of version 1, which nftables enforces.
    pub fn open(run: Run) -> io::Result<Option<Self>> {
        let allowed = read_rules(run)?;
        if allowed.version == FirewallVersion::First {
            return Ok(None);
        }
        let maps = Maps::open(&allowed, &pin_dir(run)).map_err(failed("open", &pin_dir(run)))?;
        Ok(Some(Self { run, allowed, maps }))
    }
}

/// Safe to call again.
pub fn remove(run: Run) -> io::Result<()> {
    let pins = pin_dir(run);
    // Another job's view can hold a copy of the mount, so the pins are removed one by one.
    for pin in entries(&pins) {
        let _ = fs::remove_file(pin);
    }
    mount::detach(&pins)?;
    if_present(fs::remove_dir(&pins)).map_err(failed("remove", &pins))?;

    let uses_nftables = |run| read_rules(run).is_ok_and(|it| it.version == FirewallVersion::First);
    if uses_nftables(run) && !list()?.into_iter().any(|it| it != run && uses_nftables(it)) {
        NFT.run(&["--file", "-"], b"add table inet sguard\ndelete table inet sguard\n")?;
    }
    // A prolog that was killed can have left a draft of the rules.
    for file in entries(FIREWALLS).filter(|file| file.with_extension("json") == rules_file(run)) {
        files::remove(&file)?;
    }
    cgroup::remove_all_but(|run| rules_file(run).exists());
    Ok(())
}
