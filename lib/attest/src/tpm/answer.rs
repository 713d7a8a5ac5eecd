//! Answers a challenge on the node. No key is stored: the TPM derives the same key each time.

use std::fs;
use std::path::Path;

use sguard_state::format::TPM;

use super::{Answer, Challenge, PCR_COUNT, run};
use crate::Error;

pub const DEVICE: &str = "/dev/tpmrm0";
/// The key's attributes: it cannot leave the TPM, and signs only data that the TPM has made itself.
const KEY: &str = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign";

impl Challenge {
    pub fn answer(&self) -> Result<Answer, Error> {
        if TPM.check(self.version).is_err()
            || self.pcrs.last().is_none_or(|&last| last >= PCR_COUNT)
        {
            return Err(Error::UnknownChallenge);
        }
        if !Path::new(DEVICE).exists() {
            return Err(Error::NoTpm(DEVICE));
        }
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
