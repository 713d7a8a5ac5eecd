use std::io;

/// Why a node's posture could not be reported or read, or its TPM's quote is not accepted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Slurm(#[from] sguard_slurm::Error),
    #[error("the challenge is not of this release; update sguard")]
    UnknownChallenge,
    #[error("it has no TPM 2.0: there is no {0}")]
    NoTpm(&'static str),
    #[error("nothing was measured into these PCRs, so any boot would pass")]
    EmptyPcrs,
    #[error("another TPM than the enrolled one answers")]
    OtherTpm,
    #[error("PCR {0} changed since its enrolment")]
    ChangedPcrs(String),
    #[error("its answer is not a TPM quote")]
    NotAQuote,
    #[error("its quote answers another nonce, and may be a replay")]
    OtherNonce,
    #[error("its quote is of other PCRs than those asked for; is the SHA-256 bank on?")]
    OtherPcrs,
    #[error("the PCR values that it gives are not those that its TPM has quoted")]
    ValuesNotQuoted,
    #[error("it is not enrolled; run: sguard attest --enroll {0}")]
    NotEnrolled(String),
    #[error("it is not enrolled, and slurm.conf names no such node")]
    UnknownNode,
    #[error("{0}; if that is intended, add --reason TEXT")]
    NeedsReason(String),
    #[error("a node cannot vouch for itself; run this on another host")]
    OwnNode,
    #[error("it gave no quote: {0}")]
    NoQuote(String),
    #[error("to record a new baseline, use --accept: {0}")]
    UnreadableBaseline(io::Error),
    #[error("a baseline needs the GPUs, which cannot be read: {0}")]
    GpusUnread(String),
}
