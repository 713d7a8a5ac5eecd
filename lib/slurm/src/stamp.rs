//! The controller's verdict on a job, carried where its owner cannot change it.

use serde::{Deserialize, Serialize};
use sguard_types::{ClassName, ImageRules, Mode, Protections};

use crate::Error;
use crate::class_option::CLASS_OPTION_VARIABLE;

/// The entries become the prolog's environment. Were that too large to run it, the node would drain.
const MOST_SPANK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    version: u32,
    /// The id of the submission's audit record, which was written before the job had an id.
    pub submission: String,
    /// The digest of the policy that decided.
    pub policy: String,
    pub mode: Mode,
    /// `None` only in observe mode, for a job that came to no class.
    pub class: Option<ClassName>,
    pub protections: Protections,
    /// The host that the job came from. Only stamps of the first release have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    /// The limited store that it works in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub study: Option<String>,
    /// No other plugin changed the job afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    /// It rests on a grant and named no time limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open_ended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    images: Option<ImageRules>,
}

impl Stamp {
    const VERSION: u32 = 1;
    /// With `images`, which an earlier release would pass over.
    const WITH_IMAGES: u32 = 2;

    /// Its name in `spank_job_env`, and so in the environment of prologs and epilogs.
    pub const VARIABLE: &str = "SPANK_SGUARD_STAMP";

    pub fn new(
        submission: String,
        policy: String,
        mode: Mode,
        class: Option<ClassName>,
        protections: Protections,
    ) -> Self {
        let version = Self::VERSION;
        let (host, study, is_final, is_open_ended) = (None, None, false, false);
        Self {
            version,
            submission,
            policy,
            mode,
            class,
            protections,
            host,
            study,
            is_final,
            is_open_ended,
            images: None,
        }
    }

    pub fn images(&self) -> Option<&ImageRules> {
        self.images.as_ref()
    }

    pub fn require_images(&mut self, rules: &ImageRules) {
        (self.version, self.images) = (Self::WITH_IMAGES, Some(rules.clone()));
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        let stamp: Self = serde_json::from_str(text).map_err(|e| Error::Stamp(e.to_string()))?;
        match stamp.version {
            Self::VERSION | Self::WITH_IMAGES => Ok(stamp),
            other => Err(Error::Stamp(format!("it has version {other}"))),
        }
    }

    /// A job's `spank_job_env` with this stamp in place of any that the client sent.
    pub fn apply_to(&self, entries: &[&[u8]]) -> Result<Vec<Vec<u8>>, Error> {
        let stamp = serde_json::to_string(self).map_err(|e| Error::Stamp(e.to_string()))?;
        let mut seen = std::collections::BTreeSet::new();
        let mut kept: Vec<Vec<u8>> = (entries.iter().rev())
            .filter(|entry| {
                sound_name(entry).is_some_and(|name| !is_ours(name) && seen.insert(name))
            })
            .map(|entry| entry.to_vec())
            .collect();
        if kept.iter().map(|entry| entry.len() + 16).sum::<usize>() > MOST_SPANK_BYTES {
            return Err(Error::SpankEnvTooLarge { kib: MOST_SPANK_BYTES >> 10 });
        }
        kept.reverse();
        kept.push(format!("{}={stamp}", Self::VARIABLE).into_bytes());
        Ok(kept)
    }
}

/// The name in `NAME=VALUE`, if Slurm can copy the entry. Slurm skips other entries, and repeats,
/// but still counts them, and then runs off the end of its copy in `job_common_env_vars`.
fn sound_name(entry: &[u8]) -> Option<&[u8]> {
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
    fn version_1_is_read_and_a_later_one_is_not_guessed_at() {
        assert_eq!(Stamp::decode(VERSION_1).unwrap(), stamp());
        assert!(Stamp::decode(&VERSION_1.replace(":1,", ":3,")).is_err());
        assert!(Stamp::decode(&VERSION_1.replace("phi", "../x")).is_err());
    }

    #[test]
    fn forged_and_unsound_entries_go_and_other_plugins_entries_stay() {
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
