//! A TPM 2.0 quote, with tpm2-tools: the verifier's challenge, the node's answer, and the check of it.

mod answer;
mod verifier;
mod verify;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sguard_state::format::TPM;
use sguard_sys::tool::{Limits, Tool};

pub use self::verifier::{MAX_MESSAGE_BYTES, Verifier};
pub use self::verify::{Enrolment, Pcrs};

/// A TPM can take a minute to make a key.
const LIMITS: Limits = Limits::seconds(120);
pub const PCR_COUNT: u8 = 24;

/// What the verifier asks a node's TPM to quote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Challenge {
    version: u32,
    #[serde(with = "hex")]
    nonce: [u8; 32],
    /// The numbers of the PCRs, in the SHA-256 bank.
    pcrs: BTreeSet<u8>,
}

impl Challenge {
    pub fn new(pcrs: BTreeSet<u8>) -> io::Result<Self> {
        Ok(Self { version: TPM.newest, nonce: sguard_sys::random()?, pcrs })
    }
}

/// A node's reply to a challenge. Nothing in it can be trusted until it is verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The public key, in PEM.
    pub key: String,
    #[serde(with = "hex")]
    quote: Vec<u8>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
    /// The PCRs' values, one after the other.
    #[serde(with = "hex")]
    values: Vec<u8>,
}

/// Runs a tool through the kernel's resource manager, so that other programs can share the TPM.
fn run(name: &'static str, dir: &Path, arguments: &[&str]) -> io::Result<()> {
    let tool = Tool { name, package: "tpm2-tools" };
    let mut command = tool.command()?;
    command.current_dir(dir).env("TPM2TOOLS_TCTI", format!("device:{}", answer::DEVICE));
    tool.check(LIMITS.output(command.args(arguments))).map(drop)
}
