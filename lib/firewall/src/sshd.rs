//! Reads how this node's sshd and PAM are set up.

use std::fs;
use std::path::Path;

/// Includes nest no deeper, so that a file that includes itself does no harm.
const MOST_DEPTH: u8 = 8;

/// Whether every ssh session needs the consent of `pam_sguard.so`.
pub fn confines() -> bool {
    let config = Config::read();
    config.uses_pam() && config.pam_stack().confines()
}

/// The lines of `sshd_config` and of the files that it includes, word by word.
pub struct Config(Vec<Vec<String>>);

impl Config {
    pub fn read() -> Self {
        Self(config_lines(Path::new("/etc/ssh"), Path::new("sshd_config"), 0))
    }

    pub fn uses_pam(&self) -> bool {
        self.value(&["UsePAM"]).is_some_and(|it| it.eq_ignore_ascii_case("yes"))
    }

    /// With `internal-sftp`, scp and sftp start no program in which to check for a terminal.
    pub fn serves_sftp_itself(&self) -> bool {
        self.value(&["Subsystem", "sftp"]) == Some("internal-sftp")
    }

    pub fn pam_stack(&self) -> PamStack {
        PamStack(pam_lines(self.value(&["PAMServiceName"]).unwrap_or("sshd"), 0))
    }

    /// sshd uses the first value that it finds.
    fn value(&self, key: &[&str]) -> Option<&str> {
        self.0.iter().find_map(|words| {
            let is_key = key.iter().zip(words).all(|(key, word)| key.eq_ignore_ascii_case(word));
            words.get(key.len()).filter(|_| is_key).map(String::as_str)
        })
    }
}

fn config_lines(dir: &Path, file: &Path, depth: u8) -> Vec<Vec<String>> {
    let text = fs::read_to_string(dir.join(file)).unwrap_or_default();
    let mut all = Vec::new();
    for line in text.lines() {
        let words = line.split(|it: char| it.is_whitespace() || it == '=' || it == '"');
        match &Vec::from_iter(words.filter(|word| !word.is_empty()))[..] {
            [key, patterns @ ..] if key.eq_ignore_ascii_case("Include") && depth < MOST_DEPTH => {
                let matches = |pattern| glob::glob(&dir.join(pattern).to_string_lossy()).ok();
                let files = patterns.iter().filter_map(matches).flatten().flatten();
                all.extend(files.flat_map(|file| config_lines(dir, &file, depth + 1)));
            }
            words => all.push(words.iter().map(|&word| word.into()).collect()),
        }
    }
    all
}

/// The lines of sshd's PAM file and of those that it includes, word by word.
pub struct PamStack(Vec<Vec<String>>);

impl PamStack {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first line that names this module.
    pub fn line_of(&self, module: &str) -> Option<&[String]> {
        let names_it = |words: &&Vec<String>| words.iter().any(|word| word.ends_with(module));
        self.0.iter().find(names_it).map(Vec::as_slice)
    }

    /// Whether every session needs the consent of `pam_sguard.so`.
    pub fn confines(&self) -> bool {
        let Some([kind, control, ..]) = self.line_of("pam_sguard.so") else { return false };
        kind == "session" && control.starts_with("requi")
    }
}

fn pam_lines(service: &str, depth: u8) -> Vec<Vec<String>> {
    let text = fs::read_to_string(Path::new("/etc/pam.d").join(service)).unwrap_or_default();
    let mut all = Vec::new();
    for line in text.replace("\\\n", " ").lines() {
        let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
        match words[..] {
            ["@include", file] | [_, "include" | "substack", file] if depth < MOST_DEPTH => {
                all.extend(pam_lines(file, depth + 1));
            }
            _ => all.push(words.into_iter().map(String::from).collect()),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_counts_however_it_is_spelt_and_wherever_it_is_included() {
        for (main, included, expected) in [
            ("", "", (false, false)),
            ("#UsePAM yes\nSubsystem\tsftp /usr/lib/sftp-server", "", (false, false)),
            ("  usepam=\"Yes\"\r\nsubsystem sftp internal-sftp -l INFO", "", (true, true)),
            ("Include *.d/*.conf\nUsePAM yes", "UsePAM no", (false, false)),
            ("UsePAM yes\nInclude site.d/a.conf", "UsePAM no", (true, false)),
            ("Include sshd_config site.d/*", "Subsystem sftp internal-sftp", (false, true)),
        ] {
            let dir = tempfile::tempdir().unwrap();
            fs::create_dir(dir.path().join("site.d")).unwrap();
            fs::write(dir.path().join("site.d/a.conf"), included).unwrap();
            fs::write(dir.path().join("sshd_config"), main).unwrap();
            let config = Config(config_lines(dir.path(), Path::new("sshd_config"), 0));
            assert_eq!((config.uses_pam(), config.serves_sftp_itself()), expected, "{main}");
        }
    }
}
