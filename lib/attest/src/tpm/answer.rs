//! The node's side. It keeps nothing: the TPM derives the same key each time.

use std::path::Path;
use std::{fs, io};

use super::{Answer, Challenge, PCR_COUNT, VERSION, run};

pub const DEVICE: &str = "/dev/tpmrm0";
/// It cannot leave the TPM, which signs with it only what the TPM itself has put together.
const KEY: &str = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign";

impl Challenge {
    pub fn answer(&self) -> io::Result<Answer> {
        if self.version != VERSION || self.pcrs.last().is_none_or(|&last| last >= PCR_COUNT) {
            return Err(io::Error::other("the challenge is not of this release; update sguard"));
        }
        if !Path::new(DEVICE).exists() {
            return Err(io::Error::other(format!("it has no TPM 2.0: there is no {DEVICE}")));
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
            // The tools leave what they load. Only a resource manager drops that by itself.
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
