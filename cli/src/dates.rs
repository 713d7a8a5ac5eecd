//! Parses dates and times on the command line. Without an offset they are in UTC, like the audit log.

use clap::error::ErrorKind;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

pub fn first_instant(typed: &str) -> Result<Timestamp, &'static str> {
    let typed = typed.trim();
    let in_utc = || Offset::UTC.to_timestamp(typed.parse::<DateTime>().ok()?).ok();
    let is_in_range = |time: &Timestamp| (0..1 << 35).contains(&time.as_second());
    let time = typed.parse().ok().or_else(in_utc).filter(is_in_range);
    time.ok_or("write it like 2027-01-31, 2027-01-31T08:00 or 2027-01-31T08:00-05:00")
}

/// The first instant after the day, hour, minute or second that `typed` names.
pub fn end(typed: &str) -> Result<Timestamp, &'static str> {
    let local = typed.split(['+', 'Z', 'z']).next().unwrap_or_default().trim();
    let seconds = match local.get(11..).map(|time| time.find('-').unwrap_or(time.len())) {
        None => 86_400,
        Some(..=2) => 3600,
        Some(3..=5) => 60,
        Some(_) => 1,
    };
    Ok(first_instant(typed)? + SignedDuration::from_secs(seconds))
}

/// Exits with the status for wrong usage if the period is empty.
pub fn check_order(from: Option<Timestamp>, to: Option<Timestamp>) {
    if from.zip(to).is_some_and(|(from, to)| from >= to) {
        clap::Error::raw(ErrorKind::ValueValidation, "--from is later than --to\n").exit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_takes_in_its_last_day_minute_or_second() {
        let both = |typed| [first_instant(typed), end(typed)].map(|it| it.unwrap().to_string());
        assert_eq!(both(" 2027-01-31"), ["2027-01-31T00:00:00Z", "2027-02-01T00:00:00Z"]);
        assert_eq!(both("2027-01-31 08:00"), ["2027-01-31T08:00:00Z", "2027-01-31T08:01:00Z"]);
        assert_eq!(both("2027-01-31T08:00:07+01:00")[1], "2027-01-31T07:00:08Z");
        assert_eq!(both("2027-01-31T08:00-05:00")[0], "2027-01-31T13:00:00Z");
        for typed in ["01/02/2027", "2027-02-30", "9999-12-31", "1969-01-01", "today", ""] {
            assert!(end(typed).is_err(), "{typed}");
        }
    }
}
