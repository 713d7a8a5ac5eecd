//! Slurm's releases.

use std::fmt;

use crate::{Error, command};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u8, pub u8);

impl Release {
    /// That of the commands on this host. Programs go by it, so they outlast an upgrade of Slurm.
    pub fn installed() -> Result<Self, Error> {
        let shown = command::stdout("bin/squeue", &["--version"])?;
        let mut numbers = shown.split([' ', '.']).filter_map(|word| word.parse().ok());
        let release = numbers.next().zip(numbers.next()).map(|(major, minor)| Self(major, minor));
        release.ok_or_else(|| command::unreadable("bin/squeue"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}
