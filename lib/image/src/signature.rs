//! Runs the site's cosign to verify a digest, with each of the class's keys in turn.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sguard_policy_file::site_command::Runner;
use sguard_state::files::check_trusted;
use sguard_sys::fs::{failed, read_regular};
use sguard_types::text::printable;
use sguard_types::{ImageRules, ImageSettings, SiteCommand};

use crate::{Refused, cache, sha256};

const UNCHECKED: &str = "the image's signature cannot be checked";
const UNSIGNED: &str = "no listed key is found to have signed the image as it is";

pub enum Subject<'a> {
    InRegistry(&'a str),
    /// With the file that holds its signature.
    OnDisk(&'a Path),
}

/// The key that signed the image, or `None` if the class lists no keys.
pub fn verify(
    subject: Subject,
    digest: &str,
    rules: &ImageRules,
    settings: &ImageSettings,
) -> Result<Option<PathBuf>, Refused> {
    let keys = &rules.keys;
    if keys.is_empty() {
        return Ok(None);
    }
    let refused = |cause, detail: &dyn Display| Refused {
        digest: Some(digest.into()),
        ..Refused::because(cause, detail)
    };
    let (command, last, signature) = match subject {
        Subject::InRegistry(name) => (&settings.verify, vec![format!("{name}@{digest}")], None),
        Subject::OnDisk(bundle) => {
            let sum = trusted_sum(bundle).map_err(|error| refused(UNSIGNED, &error))?;
            let last = vec!["--bundle".into(), bundle.display().to_string(), digest.into()];
            (&settings.verify_blob, last, Some(sum))
        }
    };
    let sums = Vec::from_iter(keys.iter().map(|key| trusted_sum(key)));
    // The checksums make replacing or removing a key or a signature take effect at once.
    let cache_key = format!("{command:?} {last:?} {signature:?} {keys:?} {sums:?}");
    let max_age = Duration::from_secs(settings.remember_seconds.into());
    let run_cosign = || {
        let timeout = Duration::from_secs(settings.timeout_seconds.into());
        let (mut runner, mut refusals) = (Runner::default(), Vec::new());
        for (key, sum) in keys.iter().map(|key| key.display().to_string()).zip(sums) {
            let words =
                SiteCommand([&command.0[..], &["--key".into(), key.clone()], &last].concat());
            // cosign finds root's login to the registry under HOME.
            match sum.and_then(|_| runner.run(&words, &[("HOME", "/root")], timeout)) {
                Ok(ran) => {
                    let Some(how) = ran.failure else { return Ok(key) };
                    refusals.insert(0, refused(UNSIGNED, &error_of_cosign(&ran.output, &how)));
                }
                Err(error) => refusals.push(refused(UNCHECKED, &error)),
            }
        }
        Err(refusals.swap_remove(0))
    };
    cache::get_or_compute(&cache_key, max_age, run_cosign).map(|key| Some(key.into()))
}

fn trusted_sum(file: &Path) -> io::Result<String> {
    check_trusted(file, None)?;
    read_regular(file).map(|bytes| sha256(&bytes)).map_err(failed("read", file))
}

/// cosign prints any warnings, and then its error twice. This picks the first copy.
fn error_of_cosign(output: &str, how: &str) -> String {
    let error = output.split_once("Error: ").and_then(|(_, rest)| rest.split("\\n").next());
    format!("cosign: {}", printable(error.unwrap_or(how), 300))
}
