//! `on` and `inject`: the commands for use inside a sandbox.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::geteuid;
use sguard_sim_gpu::{Fault, Faults, Gpu, MOST_GPUS};

use crate::cgroup::Layout;
use crate::firmware;
use crate::host::pid_file;
use crate::install::SELF;
use crate::machine::KERNEL_LOG;
use crate::site::{CONTROLLER, Host};
use crate::system::command_or_shell;

#[derive(Debug)]
pub struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

fn find_host(name: &str, fits: fn(&Host) -> bool) -> Result<Host> {
    ensure!(
        Path::new("/.sandbox").exists(),
        "this works only inside a sandbox: sguard-sandbox -- sguard-sandbox ..."
    );
    ensure!(geteuid().is_root(), "this needs root");
    let names: Vec<_> = Host::all().filter(fits).map(|host| host.name).collect();
    let wrong = || Usage(format!("{name:?} is not one of {}", names.join(", ")));
    Ok(Host::named(name).filter(fits).ok_or_else(wrong)?)
}

pub fn on(name: &str, command: &[OsString]) -> Result<u8> {
    let (host, here) = (find_host(name, |_| true)?, sguard_sys::host_name()?);
    let mut words: Vec<OsString> = Vec::new();
    if host.name != here {
        ensure!(here == CONTROLLER.name, "other hosts can be reached only from the controller");
        let init = fs::read_to_string(pid_file(host))
            .with_context(|| format!("{name} is not up; see the sandbox's options"))?;
        Layout::of_sandbox().join_host(host.name)?;
        let target = format!("--target={}", init);
        words.extend(
            ["nsenter", &target, "--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup"]
                .map(Into::into),
        );
        words.extend(["env".into(), "--chdir".into(), shared_dir()?.into()]);
    }
    words.extend(command_or_shell(command));
    Err(Command::new(&words[0]).args(&words[1..]).exec())
        .with_context(|| format!("cannot run {}", words[0].display()))
}

/// The working directory, unless it is one that the other host does not share.
fn shared_dir() -> Result<std::path::PathBuf> {
    let dir = env::current_dir()?;
    let is_local =
        ["/tmp", "/var", "/run", "/dev", "/proc"].iter().any(|local| dir.starts_with(local));
    Ok(if is_local { crate::root::WORK_DIR.into() } else { dir })
}

pub fn fault_help() -> String {
    let of_gpu = Fault::ALL.map(|(_, name, effect)| (name, effect));
    let others = [
        ("xid=N", "the kernel log reports Xid N"),
        ("event=N", "NVML reports Xid N"),
        ("gpus=N", "no fault: the node has N GPUs, though Slurm knows two"),
        ("none", "all of the GPU's faults pass"),
        ("swapped", "another GPU is in its place"),
        ("secure-boot", "no fault: the node has Secure Boot; no-secure-boot turns it off"),
        ("tpm", "no fault: the node has a TPM, from swtpm"),
        ("pcr=N", "something else has been measured into PCR N"),
    ];
    let lines =
        of_gpu.iter().chain(&others).map(|(name, effect)| format!("\n  {name:<16}{effect}"));
    format!("Faults, which add up:{}", lines.collect::<String>())
}

pub fn inject(name: &str, fault: &str, index: u32) -> Result<u8> {
    let host = find_host(name, |host| host.is_node)?;
    if host.name != sguard_sys::host_name()? {
        return on(name, &[SELF, "inject", name, fault, &format!("--gpu={index}")].map(Into::into));
    }
    let gpu = Gpu::new(index).ok_or(Usage(format!("{name} has no GPU {index}")))?;
    let named = Fault::ALL.iter().find(|(_, name, _)| *name == fault).map(|&(fault, ..)| fault);
    let numbered =
        fault.split_once('=').and_then(|(kind, number)| Some((kind, number.parse().ok()?)));
    match (named, numbered) {
        _ if fault == "none" => gpu.set(Faults::default())?,
        _ if fault == "swapped" => gpu.swap()?,
        _ if fault == "secure-boot" => firmware::set_secure_boot(true)?,
        _ if fault == "no-secure-boot" => firmware::set_secure_boot(false)?,
        _ if fault == "tpm" => firmware::add_tpm()?,
        (_, Some(("pcr", pcr))) => firmware::extend(pcr)?,
        (Some(fault), _) => gpu.set(gpu.faults().with(fault))?,
        (_, Some(("xid", code))) => log_xid(code, index)?,
        (_, Some(("event", code))) => {
            Gpu::events()?.write_all(format!("{index} {code}\n").as_bytes())?
        }
        (_, Some(("gpus", count @ ..=MOST_GPUS))) => {
            (Gpu::all().count() as u32..count)
                .try_for_each(|it| Gpu::install(host.number, it).map(drop))?;
        }
        _ => return Err(Usage(format!("there is no fault {fault:?}. {}", fault_help())).into()),
    }
    if let Some(Fault::Mismatch | Fault::NoDriver) = named {
        // As ldconfig does when a driver's package is installed.
        File::options().write(true).open("/etc/ld.so.cache")?.set_modified(SystemTime::now())?;
    }
    Ok(0)
}

fn log_xid(code: u32, index: u32) -> Result<()> {
    let sequence = fs::read_to_string(KERNEL_LOG)?.lines().count();
    let microseconds =
        std::time::Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_micros();
    let line = format!(
        "4,{sequence},{microseconds},-;NVRM: Xid (PCI:0000:{:x}:00): {code}, simulated fault\n",
        0x3b + index
    );
    Ok(OpenOptions::new().append(true).open(KERNEL_LOG)?.write_all(line.as_bytes())?)
}
