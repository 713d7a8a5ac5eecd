//! The verifier's side.

use std::collections::BTreeMap;
use std::{fs, io};

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use sguard_types::text::listed;

use super::{Answer, Challenge, VERSION, run};

/// Their values, in hex.
pub type Pcrs = BTreeMap<u8, String>;

/// What a node's TPM said while an admin trusted the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    version: u32,
    pub enrolled_at: Timestamp,
    pub key: String,
    pub pcrs: Pcrs,
}

impl Enrolment {
    /// The answer has only to be true to its own key.
    pub fn new(challenge: &Challenge, answer: &Answer) -> io::Result<Self> {
        let pcrs = quoted_pcrs(challenge, answer, &answer.key)?;
        if pcrs.values().all(|value| value.bytes().all(|digit| digit == b'0')) {
            return Err(io::Error::other(
                "nothing was measured into these PCRs, so any boot would pass",
            ));
        }
        Ok(Self { version: VERSION, enrolled_at: Timestamp::now(), key: answer.key.clone(), pcrs })
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        match serde_json::from_slice(bytes)? {
            found @ Self { version: VERSION, .. } => Ok(found),
            _ => Err(io::Error::other("it is of a later release; update sguard")),
        }
    }

    pub fn challenge(&self) -> io::Result<Challenge> {
        Challenge::new(self.pcrs.keys().copied().collect())
    }

    pub fn verify(&self, challenge: &Challenge, answer: &Answer) -> io::Result<()> {
        if answer.key != self.key {
            return Err(io::Error::other("another TPM than the enrolled one answers"));
        }
        let found = quoted_pcrs(challenge, answer, &self.key)?;
        let changed = self.pcrs.iter().filter(|&(pcr, value)| found.get(pcr) != Some(value));
        match listed(changed.map(|(pcr, _)| pcr.to_string())) {
            changed if changed.is_empty() => Ok(()),
            changed => Err(io::Error::other(format!("PCR {changed} changed since its enrolment"))),
        }
    }
}

/// Before 5.7, tpm2_checkquote takes any signed structure for a quote, and any PCRs for those asked
/// for. So it is left only the signature and the nonce.
fn quoted_pcrs(challenge: &Challenge, answer: &Answer, key: &str) -> io::Result<Pcrs> {
    let fail = |cause| Err(io::Error::other(cause));
    let Some(quote) = Quote::parse(&answer.quote) else {
        return fail("its answer is no TPM's quote");
    };
    if quote.nonce != challenge.nonce {
        return fail("its quote answers another nonce, and may be a replay");
    }
    let work = tempfile::tempdir()?;
    let files =
        [("key", key.as_bytes()), ("quote", &answer.quote), ("signature", &answer.signature)];
    files.iter().try_for_each(|(name, content)| fs::write(work.path().join(name), content))?;
    let nonce = hex::encode(challenge.nonce);
    let arguments = ["-u", "key", "-m", "quote", "-s", "signature", "-g", "sha256", "-q", &nonce];
    run("tpm2_checkquote", work.path(), &arguments)?;

    if !quote.pcrs().eq(challenge.pcrs.iter().map(|&pcr| usize::from(pcr))) {
        return fail("its quote is of other PCRs than those asked for; is the SHA-256 bank on?");
    }
    if quote.digest != digest(&SHA256, &answer.values).as_ref() {
        return fail("the PCR values that it gives are not those that its TPM has quoted");
    }
    Ok(challenge.pcrs.iter().copied().zip(answer.values.chunks(32).map(hex::encode)).collect())
}

/// The parts of a `TPMS_ATTEST` that count.
struct Quote<'q> {
    nonce: &'q [u8],
    selection: &'q [u8],
    digest: &'q [u8],
}

impl<'q> Quote<'q> {
    /// `TPM_GENERATED_VALUE`, which a restricted key signs only in the TPM's own words, and `TPM_ST_ATTEST_QUOTE`.
    const HEAD: &'static [u8] = b"\xffTCG\x80\x18";
    const CLOCK_AND_FIRMWARE_BYTES: usize = 25;
    /// A count of one, and `TPM_ALG_SHA256`.
    const ONE_BANK: &'static [u8] = b"\0\0\0\x01\0\x0b";

    fn parse(bytes: &'q [u8]) -> Option<Self> {
        let sized = |bytes: &'q [u8]| {
            let (size, rest) = bytes.split_first_chunk()?;
            rest.split_at_checked(u16::from_be_bytes(*size).into())
        };
        let (_signer, rest) = sized(bytes.strip_prefix(Self::HEAD)?)?;
        let (nonce, rest) = sized(rest)?;
        let rest = rest.get(Self::CLOCK_AND_FIRMWARE_BYTES..)?.strip_prefix(Self::ONE_BANK)?;
        let (&size, rest) = rest.split_first()?;
        let (selection, rest) = rest.split_at_checked(size.into())?;
        let (digest, rest) = sized(rest)?;
        rest.is_empty().then_some(Self { nonce, selection, digest })
    }

    fn pcrs(&self) -> impl Iterator<Item = usize> {
        (0..8 * self.selection.len()).filter(|pcr| self.selection[pcr / 8] >> (pcr % 8) & 1 == 1)
    }
}
