//! A TPM 2.0 quote, with tpm2-tools: the verifier's challenge, the node's answer, and the check of it.

mod quote;
mod verifier;

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sguard_state::format::TPM;
use sguard_sys::tool::{Limits, Tool};

pub use self::verifier::{Enrolment, MAX_MESSAGE_BYTES, Verifier};

/// A TPM can take a minute to make a key.
const LIMITS: Limits = Limits::seconds(120);
pub const PCR_COUNT: u8 = 24;
const DEVICE: &str = "/dev/tpmrm0";
/// The key's attributes: it cannot leave the TPM, and signs only data that the TPM has made itself.
const KEY: &str = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign";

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
    fn new(pcrs: BTreeSet<u8>) -> io::Result<Self> {
        Ok(Self { version: TPM.newest, nonce: sguard_sys::random()?, pcrs })
    }

    /// Runs on the node. No key is stored: the TPM derives the same key each time.
    pub fn answer(&self) -> Result<Answer> {
        let has_pcrs = self.pcrs.last().is_some_and(|&last| last < PCR_COUNT);
        let is_known = TPM.check(self.version).is_ok() && has_pcrs;
        ensure!(is_known, "the challenge is not of this release; update sguard");
        ensure!(Path::new(DEVICE).exists(), "it has no TPM 2.0: there is no {DEVICE}");
        let work = tempfile::tempdir()?;
        let (dir, nonce) = (work.path(), hex::encode(self.nonce));
        let pcrs =
            format!("sha256:{}", Vec::from_iter(self.pcrs.iter().map(u8::to_string)).join(","));
        #[rustfmt::skip]
        let steps: [(_, &[&str]); 3] = [
            ("tpm2_createprimary", &["-C", "e", "-G", "ecc256:ecdsa-sha256:null", "-a", KEY, "-c", "context", "-f", "pem", "-o", "key"]),
            ("tpm2_quote", &["-c", "context", "-l", &pcrs, "-q", &nonce, "-g", "sha256", "-m", "quote", "-s", "signature"]),
            ("tpm2_pcrread", &[&pcrs, "-o", "values"]),
        ];
        for (tool, arguments) in steps {
            run(tool, dir, arguments)?;
            // The tools leave their objects in the TPM. Only a resource manager unloads them.
            run("tpm2_flushcontext", dir, &["--transient-object"])?;
        }
        Ok(Answer {
            key: fs::read_to_string(dir.join("key"))?,
            quote: fs::read(dir.join("quote"))?,
            signature: fs::read(dir.join("signature"))?,
            values: fs::read(dir.join("values"))?,
        })
    }
}

/// A node's reply to a challenge. Nothing in it can be trusted until it is verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The public key, in PEM.
    key: String,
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
    command.current_dir(dir).env("TPM2TOOLS_TCTI", format!("device:{DEVICE}"));
    tool.check(LIMITS.output(command.args(arguments))).map(drop)
}
