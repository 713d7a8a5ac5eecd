//! Time limits as Slurm writes them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quoted;

/// Ordered from shortest to longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum TimeLimit {
    Minutes(u32),
    Unlimited,
}

/// Slurm counts in signed 32-bit seconds.
const MOST_MINUTES: u64 = i32::MAX as u64 / 60;

impl TimeLimit {
    /// The longest limit that fits in `time`; `None` if that is under a minute.
    pub fn at_most(time: jiff::SignedDuration) -> Option<Self> {
        let minutes = u64::try_from(time.as_mins()).ok().filter(|&minutes| minutes > 0)?;
        Some(Self::Minutes(minutes.min(MOST_MINUTES) as u32))
    }
}

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if ["unlimited", "infinite"].contains(&text.to_ascii_lowercase().as_str()) {
            return Ok(Self::Unlimited);
        }
        let forms = "as Slurm does, like \"90\" (minutes), \"12:00:00\" or \"2-00:00:00\"";
        match seconds(text).map(|seconds| seconds.div_ceil(60)) {
            Some(minutes @ 1..=MOST_MINUTES) => Ok(Self::Minutes(minutes as u32)),
            _ => Err(format!("{} is not a time limit; write it {forms}", quoted(text))),
        }
    }
}

fn seconds(text: &str) -> Option<u64> {
    let number = |field: &str| field.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match (days, fields.as_slice()) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (None, &[minutes]) => (0, minutes, 0),
        _ => return None,
    };
    Some(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds)
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Minutes(total) = *self else { return f.write_str("UNLIMITED") };
        let (days, hours, minutes) = (total / 1440, total / 60 % 24, total % 60);
        if days > 0 {
            write!(f, "{days}-")?;
        }
        write!(f, "{hours:02}:{minutes:02}:00")
    }
}

impl From<TimeLimit> for String {
    fn from(limit: TimeLimit) -> Self {
        limit.to_string()
    }
}

impl TryFrom<String> for TimeLimit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_slurms_formats_is_read() {
        for (text, minutes) in [
            ("90", 90),
            ("90:01", 91),
            ("12:30:00", 750),
            ("2-1", 2940),
            ("2-1:05", 2945),
            ("2-00:00:00", 2880),
        ] {
            assert_eq!(text.parse(), Ok(TimeLimit::Minutes(minutes)), "{text}");
        }
        assert_eq!("Infinite".parse(), Ok(TimeLimit::Unlimited));
    }

    #[test]
    fn anything_else_is_an_error() {
        for text in ["", "0", "2d", "-5", "1:2:3:4", "1-", "4294967295-0", "1.5"] {
            assert!(text.parse::<TimeLimit>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_printed_limit_reads_back() {
        for minutes in [1, 59, 60, 1439, 1440, 2945, 525_600] {
            let limit = TimeLimit::Minutes(minutes);
            assert_eq!(limit.to_string().parse(), Ok(limit));
        }
    }
}
