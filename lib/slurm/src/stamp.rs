//! The stamp: the controller's decision on a job, stored in the job's SPANK environment, which the
//! job's owner cannot change after the submission.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sguard_state::format::STAMP;
use sguard_types::{ClassName, ImageRules, Mode, Protections};

use crate::Error;
use crate::class_option::CLASS_OPTION_VARIABLE;

/// The entries become the prolog's environment. If that is too large to exec, the node drains.
const MOST_SPANK_BYTES: usize = 64 << 10;
const USUAL_STAMP_BYTES: usize = 512;

/// What was decided at a job's submission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    version: u32,
    /// The id of the submission's audit record, which was written before the job had an id.
    pub submission: String,
    /// The digest of the policy that decided.
    pub policy: String,
    pub mode: Mode,
    /// `None` only in observe mode, for a job that matched no class.
    pub class: Option<ClassName>,
    pub protections: Protections,
    /// The host that the job came from. Only stamps of the first release have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    /// The limited store that the job works in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub study: Option<String>,
    /// No other plugin changed the job afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    /// The job depends on a grant, and named no time limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open_ended: bool,
    /// For the job's output: the job names a store that it cannot see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    images: Option<ImageRules>,
}

impl Stamp {
    /// The stamp's name in `spank_job_env`, and so in the environment of prologs and epilogs.
    pub const VARIABLE: &str = "SPANK_SGUARD_STAMP";

    pub fn new(
        submission: String,
        policy: String,
        mode: Mode,
        class: Option<ClassName>,
        protections: Protections,
    ) -> Self {
        Self {
            version: STAMP.oldest,
            submission,
            policy,
            mode,
            class,
            protections,
            host: None,
            study: None,
            is_final: false,
            is_open_ended: false,
            notice: None,
            images: None,
        }
    }

    pub fn images(&self) -> Option<&ImageRules> {
        self.images.as_ref()
    }

    /// Raises the version, so that a release that would ignore the rules refuses the stamp.
    pub fn require_images(&mut self, rules: &ImageRules) {
        (self.version, self.images) = (STAMP.newest, Some(rules.clone()));
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        let stamp: Self = serde_json::from_str(text).map_err(|e| Error::Stamp(e.to_string()))?;
        let unknown = |_| Error::Stamp(format!("it has version {}", stamp.version));
        STAMP.check(stamp.version).map_err(unknown)?;
        Ok(stamp)
    }

    /// A job's `spank_job_env` with this stamp in place of any that the client sent.
    pub fn apply_to(&self, entries: &[&[u8]]) -> Result<Vec<Vec<u8>>, Error> {
        let mut ours = Vec::with_capacity(USUAL_STAMP_BYTES);
        ours.extend(Self::VARIABLE.bytes().chain("=".bytes()));
        serde_json::to_writer(&mut ours, self).map_err(|e| Error::Stamp(e.to_string()))?;
        let mut seen = BTreeSet::new();
        let mut is_kept = |name| !is_ours(name) && seen.insert(name);
        let kept = entries.iter().rev().filter(|entry| valid_name(entry).is_some_and(&mut is_kept));
        let mut kept = Vec::from_iter(kept.map(|entry| entry.to_vec()));
        if kept.iter().map(|entry| entry.len() + 16).sum::<usize>() > MOST_SPANK_BYTES {
            return Err(Error::SpankEnvTooLarge { kib: MOST_SPANK_BYTES >> 10 });
        }
        kept.reverse();
        kept.push(ours);
        Ok(kept)
    }
}

/// The name in `NAME=VALUE`, if Slurm can copy the entry. Slurm skips invalid and repeated entries
/// but still counts them, and then reads past the end of its copy in `job_common_env_vars`.
fn valid_name(entry: &[u8]) -> Option<&[u8]> {
    let name = &entry[..entry.iter().position(|&byte| byte == b'=')?];
    (1..250).contains(&name.len()).then_some(name)
}

/// slurmd puts `SPANK_` before a name that lacks it, so both spellings reach the prolog as ours.
fn is_ours(name: &[u8]) -> bool {
    name.strip_prefix(b"SPANK_").unwrap_or(name).starts_with(b"SGUARD_")
        || name == CLASS_OPTION_VARIABLE.as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Queued jobs outlive upgrades, so this text has to keep its meaning.
    const VERSION_1: &str = r#"{"version":1,"submission":"ab","policy":"cd","mode":"enforce","class":"phi","protections":{"isolation":"node","confine":true,"scratch":"encrypted","gpu_wipe":true,"egress":[],"mail":false}}"#;

    fn stamp() -> Stamp {
        let class = ClassName::new("phi").ok();
        let protections = Protections { console: Default::default(), ..Protections::SENSITIVE };
        Stamp::new("ab".into(), "cd".into(), Mode::Enforce, class, protections)
    }

    #[test]
    fn version_1_is_read() {
        assert_eq!(Stamp::decode(VERSION_1).unwrap(), stamp());
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(Stamp::decode(&VERSION_1.replace(":1,", ":3,")).is_err());
    }

    #[test]
    fn a_class_that_is_unsafe_in_a_path_is_refused() {
        assert!(Stamp::decode(&VERSION_1.replace("phi", "../x")).is_err());
    }

    #[test]
    fn only_valid_entries_of_other_plugins_stay_beside_the_stamp() {
        let long_name = format!("{}=1", "A".repeat(300));
        let sent: [&[u8]; 8] = [
            b"SPANK_SGUARD_STAMP=forged",
            b"X11=old",
            b"SGUARD_STAMP=forged",
            b"no equals sign",
            b"=nameless",
            long_name.as_bytes(),
            b"OTHER=\xff",
            b"X11=new",
        ];
        let ours = format!("SPANK_SGUARD_STAMP={VERSION_1}");
        assert_eq!(stamp().apply_to(&sent).unwrap(), [sent[6], sent[7], ours.as_bytes()]);
    }
}
