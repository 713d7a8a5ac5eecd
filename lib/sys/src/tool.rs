//! Runs the system's programs by their full paths, as a prolog gets no `PATH`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sguard_types::text::printable;

pub use crate::child::Limits;

const DIRS: [&str; 5] = ["/usr/sbin", "/sbin", "/usr/bin", "/usr/local/sbin", "/usr/local/bin"];
/// Each program needs well under a second, but a node can be very busy.
const LIMITS: Limits = Limits::seconds(30);

#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    pub package: &'static str,
}

impl Tool {
    pub fn find(self) -> io::Result<PathBuf> {
        let Self { name, package } = self;
        let found = DIRS.iter().map(|dir| Path::new(dir).join(name)).find(|file| file.exists());
        found.ok_or_else(|| io::Error::other(format!("cannot find {name}; install {package}")))
    }

    pub fn command(self) -> io::Result<Command> {
        let mut command = Command::new(self.find()?);
        command.env_clear().stdin(Stdio::null());
        Ok(command)
    }

    /// Gives the program's stdout, if the program succeeded in time.
    pub fn run(self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        self.check(LIMITS.output_for(self.command()?.args(arguments), input))
    }

    /// Like [`Self::run`], for a [`Self::command`] that needs more than arguments.
    pub fn finish(self, command: &mut Command) -> io::Result<Vec<u8>> {
        self.check(LIMITS.output(command))
    }

    pub fn check(self, output: io::Result<Output>) -> io::Result<Vec<u8>> {
        let (kind, cause) = match output {
            Ok(output) if output.status.success() => return Ok(output.stdout),
            Ok(output) => (ErrorKind::Other, String::from_utf8_lossy(&output.stderr).into_owned()),
            Err(error) => (error.kind(), error.to_string()),
        };
        let cause = printable(cause.trim().lines().next().unwrap_or_default(), 200);
        Err(io::Error::new(kind, format!("{} failed: {cause}", self.name)))
    }
}

pub const NFT: Tool = Tool { name: "nft", package: "nftables" };

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_cannot_be_run_keeps_the_kind_of_its_error() {
        let error = NFT.check(Err(io::Error::new(ErrorKind::TimedOut, "late"))).unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::TimedOut, "nft failed: late"));
    }
}
