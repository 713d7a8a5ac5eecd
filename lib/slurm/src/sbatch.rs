//! Finds the script and options on sbatch's command line.

use std::ffi::OsString;
use std::path::Path;

/// Set for an sbatch whose script `sguard` has looked for in the stores already.
pub const HANDED_BACK: &str = "SGUARD_SCRIPT_CHECKED";

/// The options that take no value, or take one only if it is attached.
const SHORT_FLAGS: &[u8] = b"hHIkOQsvVW";
#[rustfmt::skip]
const LONG_FLAGS: [&str; 20] = [
    "contiguous", "exclusive", "get-user-env", "help", "hold", "ignore-pbs", "nice", "no-kill",
    "no-requeue", "overcommit", "oversubscribe", "parsable", "propagate", "quiet", "reboot",
    "requeue", "spread-job", "test-only", "verbose", "wait",
];

/// An unknown option counts as one that takes a value, so this can miss the script.
pub fn script_among(words: &[OsString]) -> Option<&Path> {
    words.get(place_of_script(words)?).map(Path::new)
}

/// The last value of an option before the script. `spellings` are such as `--account` and `-A`.
pub fn option_among(words: &[OsString], spellings: &[&str]) -> Option<String> {
    let options = &words[..place_of_script(words).unwrap_or(words.len())];
    let value = |at: usize, name: &str| match options[at].to_str()?.strip_prefix(name)? {
        "" => options.get(at + 1)?.to_str(),
        rest if name.starts_with("--") => rest.strip_prefix('='),
        rest => Some(rest),
    };
    let mut places = (0..options.len()).rev();
    places.find_map(|at| spellings.iter().find_map(|name| value(at, name))).map(String::from)
}

fn place_of_script(words: &[OsString]) -> Option<usize> {
    let mut words = words.iter().enumerate();
    loop {
        let (at, word) = words.next()?;
        let takes_next = match word.as_encoded_bytes() {
            b"--" => return Some(at + 1),
            [b'-', b'-', name @ ..] => {
                !name.contains(&b'=') && LONG_FLAGS.iter().all(|flag| flag.as_bytes() != name)
            }
            [b'-', letters @ ..] => {
                letters.iter().skip_while(|letter| SHORT_FLAGS.contains(letter)).count() == 1
            }
            b":" => false,
            _ => return Some(at),
        };
        if takes_next {
            words.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_the_first_word_that_belongs_to_no_option() {
        for (line, script) in [
            ("/data/a.sh --epochs 3", Some("/data/a.sh")),
            ("--parsable -o /data/out -N2 --time 5 --gpus=1 -vH a.sh b", Some("a.sh")),
            ("-vJ name -n 1 : -n 2 -- -odd.sh", Some("-odd.sh")),
            ("--wrap /data/a.sh", None),
            ("", None),
        ] {
            let words = Vec::from_iter(line.split_whitespace().map(OsString::from));
            assert_eq!(script_among(&words), script.map(Path::new), "{line}");
        }
    }

    #[test]
    fn an_option_is_found_in_each_spelling_and_only_before_the_script() {
        for (line, account) in [
            ("-A old --account=new a.sh", Some("new")),
            ("--account new a.sh", Some("new")),
            ("-Anew -- a.sh -A later", Some("new")),
            ("--accounts=x a.sh --account=later", None),
            ("--", None),
        ] {
            let words = Vec::from_iter(line.split_whitespace().map(OsString::from));
            assert_eq!(option_among(&words, &["--account", "-A"]).as_deref(), account, "{line}");
        }
    }
}
