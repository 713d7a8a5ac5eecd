//! What a command did, and assertions about it that show all of it when they fail.

use std::process::Command;

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub command: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Self {
            command: format!("{:?}", command.get_args().last()),
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Gives its stdout.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    /// It failed, and said each of `texts`.
    #[track_caller]
    pub fn fails_with(self, texts: &[&str]) {
        let said = |text: &&str| self.stderr.contains(text) || self.stdout.contains(text);
        assert!(self.status != 0 && texts.iter().all(said), "expected {texts:?} from {self:#?}");
    }
}
