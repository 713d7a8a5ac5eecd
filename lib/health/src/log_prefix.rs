//! The prefix of a kernel message in `/dev/kmsg`, dmesg, the journal and syslog.
//!
//! The prefix is stripped from the left. Searching for the driver's words would be unsafe: a user
//! can put them in the name of a program that crashes.

/// A record of `/dev/kmsg`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kmsg<'a> {
    pub sequence: u64,
    /// `None` if a program wrote the record, and not the kernel.
    pub message: Option<&'a str>,
}

impl<'a> Kmsg<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (header, message) = line.split_once(';')?;
        let mut numbers = header.split(',').map(|field| field.parse::<u64>().ok());
        let [priority, sequence, _microseconds] = [(); 3].map(|()| numbers.next().flatten());
        // The facility lies above the three bits of the level.
        Some(Self { sequence: sequence?, message: (priority? < 8).then_some(message) })
    }
}

/// A line without its prefix. Another program's line keeps its tag.
pub fn message_of(line: &str) -> &str {
    if let Some(record) = Kmsg::parse(line) {
        return record.message.unwrap_or_default();
    }
    let steps = [level, bracket, date, journal_tag, bracket, bracket];
    steps.iter().fold(line.trim(), |rest, step| step(rest).map_or(rest, str::trim_start))
}

/// Of `dmesg --raw` and `dmesg --decode`.
fn level(line: &str) -> Option<&str> {
    let raw = || Some(line.strip_prefix('<')?.split_once('>')?.1);
    let decoded =
        || Some(line.strip_prefix("kern")?.trim_start().strip_prefix(':')?.split_once(':')?.1);
    raw().or_else(decoded)
}

fn bracket(line: &str) -> Option<&str> {
    Some(line.strip_prefix('[')?.split_once(']')?.1)
}

fn date(line: &str) -> Option<&str> {
    let (word, rest) = line.split_once(' ')?;
    let is_iso = word.len() >= 19 && word.starts_with(|first: char| first.is_ascii_digit());
    (is_iso && word.chars().all(|it| it.is_ascii_digit() || "-T:.,+Z".contains(it))).then_some(rest)
}

/// After a date in any language, and the host's name.
fn journal_tag(line: &str) -> Option<&str> {
    let (before, rest) = line.split_once(": ")?;
    (before.rsplit(' ').next() == Some("kernel")).then_some(rest)
}
