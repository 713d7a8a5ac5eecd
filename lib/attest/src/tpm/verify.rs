//! Checks a node's answer on the verifier.

use std::collections::BTreeMap;
use std::{fs, io};

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use sguard_state::format::TPM;
use sguard_types::text::listed;

use super::{Answer, Challenge, run};
use crate::Error;

/// Each PCR's value in hex, by its number.
pub type Pcrs = BTreeMap<u8, String>;

/// The key and the PCRs of a node's TPM, recorded at a time when an admin trusted the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    version: u32,
    pub enrolled_at: Timestamp,
    pub key: String,
    pub pcrs: Pcrs,
}

impl Enrolment {
    /// Trusts the key in the answer, and checks only that the quote is signed with it.
    pub fn new(challenge: &Challenge, answer: &Answer) -> Result<Self, Error> {
        let pcrs = quoted_pcrs(challenge, answer, &answer.key)?;
        if pcrs.values().all(|value| value.bytes().all(|digit| digit == b'0')) {
            return Err(Error::EmptyPcrs);
        }
        Ok(Self {
            version: TPM.newest,
            enrolled_at: Timestamp::now(),
            key: answer.key.clone(),
            pcrs,
        })
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        Ok(TPM.decode(bytes)?)
    }

    pub fn challenge(&self) -> io::Result<Challenge> {
        Challenge::new(self.pcrs.keys().copied().collect())
    }

    pub fn verify(&self, challenge: &Challenge, answer: &Answer) -> Result<(), Error> {
        if answer.key != self.key {
            return Err(Error::OtherTpm);
        }
        let found = quoted_pcrs(challenge, answer, &self.key)?;
        let changed = self.pcrs.iter().filter(|&(pcr, value)| found.get(pcr) != Some(value));
        match listed(changed.map(|(pcr, _)| pcr.to_string())) {
            changed if changed.is_empty() => Ok(()),
            changed => Err(Error::ChangedPcrs(changed)),
        }
    }
}

/// Before version 5.7, tpm2_checkquote accepts any signed structure as a quote, and any selection
/// of PCRs. So it checks only the signature and the nonce, and this function checks the rest.
fn quoted_pcrs(challenge: &Challenge, answer: &Answer, key: &str) -> Result<Pcrs, Error> {
    let quote = Quote::parse(&answer.quote).ok_or(Error::NotAQuote)?;
    if quote.nonce != challenge.nonce {
        return Err(Error::OtherNonce);
    }
    let work = tempfile::tempdir()?;
    let files =
        [("key", key.as_bytes()), ("quote", &answer.quote), ("signature", &answer.signature)];
    files.iter().try_for_each(|(name, content)| fs::write(work.path().join(name), content))?;
    let nonce = hex::encode(challenge.nonce);
    let arguments = ["-u", "key", "-m", "quote", "-s", "signature", "-g", "sha256", "-q", &nonce];
    run("tpm2_checkquote", work.path(), &arguments)?;

    if !quote.pcrs().eq(challenge.pcrs.iter().map(|&pcr| usize::from(pcr))) {
        return Err(Error::OtherPcrs);
    }
    if quote.digest != digest(&SHA256, &answer.values).as_ref() {
        return Err(Error::ValuesNotQuoted);
    }
    Ok(challenge.pcrs.iter().copied().zip(answer.values.chunks(32).map(hex::encode)).collect())
}

/// The fields of a `TPMS_ATTEST` that are checked.
struct Quote<'q> {
    nonce: &'q [u8],
    selection: &'q [u8],
    digest: &'q [u8],
}

impl<'q> Quote<'q> {
    /// `TPM_GENERATED_VALUE` and `TPM_ST_ATTEST_QUOTE`. A restricted key signs data that begins
    /// with the first only if the TPM made that data.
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
