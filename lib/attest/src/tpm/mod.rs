//! A TPM 2.0 quote, with tpm2-tools: the verifier's challenge, the node's answer, and the check of it.

mod answer;
mod verify;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sguard_sys::tool::{Limits, Tool};

pub use self::verify::{Enrolment, Pcrs};

const VERSION: u32 = 1;
/// A TPM can take a minute to make a key.
const LIMITS: Limits = Limits::seconds(120);
pub const PCR_COUNT: u8 = 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Challenge {
    version: u32,
    #[serde(with = "hex")]
    nonce: [u8; 32],
    /// Of the SHA-256 bank.
    pcrs: BTreeSet<u8>,
}

impl Challenge {
    pub fn new(pcrs: BTreeSet<u8>) -> io::Result<Self> {
        Ok(Self { version: VERSION, nonce: sguard_sys::random()?, pcrs })
    }
}

/// Nothing in it is believed until it is checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// In PEM.
    pub key: String,
    #[serde(with = "hex")]
    quote: Vec<u8>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
    /// The PCRs' values, one after the other.
    #[serde(with = "hex")]
    values: Vec<u8>,
}

/// The kernel's resource manager lets other programs use the TPM meanwhile.
fn run(name: &'static str, dir: &Path, arguments: &[&str]) -> io::Result<()> {
    let tool = Tool { name, package: "tpm2-tools" };
    let mut command = tool.command()?;
    command.current_dir(dir).env("TPM2TOOLS_TCTI", format!("device:{}", answer::DEVICE));
    tool.check(LIMITS.output(command.args(arguments))).map(drop)
}
