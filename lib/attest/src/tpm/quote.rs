//! Checks a node's answer to a challenge.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};

use super::{Answer, Challenge, run};

pub const NOT_A_QUOTE: &str = "its answer is not a TPM quote";

/// Each PCR's value in hex, by its number.
pub type Pcrs = BTreeMap<u8, String>;

/// The PCRs that the answer's own key has signed. The caller decides whether to trust that key.
///
/// Before version 5.7, tpm2_checkquote accepts any signed structure as a quote, and any selection
/// of PCRs. So it checks only the signature and the nonce, and this function checks the rest.
pub fn quoted_pcrs(challenge: &Challenge, answer: &Answer) -> Result<Pcrs> {
    let quote = Quote::parse(&answer.quote).context(NOT_A_QUOTE)?;
    let is_fresh = quote.nonce == challenge.nonce;
    ensure!(is_fresh, "its quote answers another nonce, and may be a replay");
    let work = tempfile::tempdir()?;
    fs::write(work.path().join("key"), &answer.key)?;
    fs::write(work.path().join("quote"), &answer.quote)?;
    fs::write(work.path().join("signature"), &answer.signature)?;
    let nonce = hex::encode(challenge.nonce);
    let arguments = ["-u", "key", "-m", "quote", "-s", "signature", "-g", "sha256", "-q", &nonce];
    run("tpm2_checkquote", work.path(), &arguments)?;

    let is_asked = quote.pcrs().eq(challenge.pcrs.iter().map(|&pcr| usize::from(pcr)));
    ensure!(is_asked, "its quote is of other PCRs than those asked for; is the SHA-256 bank on?");
    let is_quoted = quote.digest == digest(&SHA256, &answer.values).as_ref();
    ensure!(is_quoted, "the PCR values that it gives are not those that its TPM has quoted");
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
