//! What this node's PAM files make of an ssh session.

use std::fs;
use std::path::Path;

/// The lines of sshd's PAM file and of those that it includes, word by word.
pub struct PamStack(Vec<Vec<String>>);

impl PamStack {
    pub fn read() -> Self {
        Self(lines("sshd", 0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first line that names this module.
    pub fn line_of(&self, module: &str) -> Option<&[String]> {
        let names_it = |words: &&Vec<String>| words.iter().any(|word| word.ends_with(module));
        self.0.iter().find(names_it).map(Vec::as_slice)
    }

    /// Whether no session can begin unless `pam_sguard.so` has let it.
    pub fn confines(&self) -> bool {
        matches!(
            self.line_of("pam_sguard.so"),
            Some([kind, control, ..]) if kind == "session" && control.starts_with("requi")
        )
    }
}

fn lines(service: &str, depth: u8) -> Vec<Vec<String>> {
    let text = fs::read_to_string(Path::new("/etc/pam.d").join(service)).unwrap_or_default();
    let mut all = Vec::new();
    for line in text.replace("\\\n", " ").lines() {
        let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
        match words[..] {
            ["@include", file] | [_, "include" | "substack", file] if depth < 8 => {
                all.extend(lines(file, depth + 1));
            }
            _ => all.push(words.into_iter().map(String::from).collect()),
        }
    }
    all
}
