//! Gives a node Secure Boot, or a TPM.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::system::{background, make_dir, run, wait_until, write_file};

const TPM: &str = "/dev/tpmrm0";
const STATE: &str = "/var/lib/sandbox/tpm";

pub fn set_secure_boot(is_on: bool) -> Result<()> {
    let variable = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
    write_file(variable, [6, 0, 0, 0, is_on.into()], 0o644)
}

/// swtpm, behind a terminal that stands where the kernel's device would.
pub fn add_tpm() -> Result<()> {
    if Path::new(TPM).exists() {
        return Ok(());
    }
    make_dir(STATE, 0o700)?;
    let (state, server) = (format!("dir={STATE}"), format!("type=unixio,path={STATE}/socket"));
    let flags = "not-need-init,startup-clear";
    run(
        "swtpm",
        &[
            "socket",
            "--tpm2",
            "--daemon",
            "--tpmstate",
            &state,
            "--server",
            &server,
            "--flags",
            flags,
        ],
    )?;
    let ends = [format!("PTY,link={TPM},rawer"), format!("UNIX-CONNECT:{STATE}/socket")];
    let mut relay = background("setsid", &["--fork", "socat", &ends[0], &ends[1]]);
    relay.stdout(Stdio::null()).stderr(Stdio::null()).status().context("cannot run socat")?;
    wait_until("the TPM is there", || Ok(Path::new(TPM).exists()))?;
    [0, 2, 4, 7, 9].into_iter().try_for_each(extend)
}

/// As a boot does with each thing that it loads.
pub fn extend(pcr: u32) -> Result<()> {
    let (device, digest) = (format!("--tcti=device:{TPM}"), format!("{pcr}:sha256={pcr:064x}"));
    let lock = format!("/.sandbox/{}.tpm.lock", sguard_sys::host_name()?);
    run("flock", &[&lock, "tpm2_pcrextend", &device, &digest]).map(drop)
}
