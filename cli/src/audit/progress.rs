//! Shows on stderr how much of a log has been read, once that has taken two seconds.
//! indicatif is of no use here: it draws nothing in a file or a pipe, such as a timer's log.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

pub struct Progress {
    done: u64,
    total: u64,
    lines: u64,
    next: Instant,
    is_shown: bool,
}

impl Progress {
    pub fn new(total: u64) -> Self {
        let next = Instant::now() + Duration::from_secs(2);
        Self { done: 0, total: total.max(1), lines: 0, next, is_shown: false }
    }

    /// Gives what to print, when that is due.
    pub fn add(&mut self, bytes: usize) -> Option<String> {
        (self.done, self.lines) = (self.done + bytes as u64 + 1, self.lines + 1);
        (self.lines.is_multiple_of(4096) && Instant::now() > self.next).then(|| {
            let is_watched = std::io::stderr().is_terminal();
            let (end, pause) = if is_watched { ('\r', 1) } else { ('\n', 10) };
            (self.next, self.is_shown) = (Instant::now() + Duration::from_secs(pause), is_watched);
            let percent = (100 * self.done / self.total).min(100);
            format!("sguard: {} records read, {percent}%{end}", self.lines)
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            eprint!("\x1b[K");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_shows_once_a_run_has_become_long() {
        let (mut progress, hour) = (Progress::new(4 * 4096 * 10), Duration::from_secs(3600));
        let mut said = |next| {
            progress.next = next;
            String::from_iter((0..4096).filter_map(|_| progress.add(9)))
        };
        assert_eq!(said(Instant::now() + hour), "");
        assert_eq!(said(Instant::now()).trim_end(), "sguard: 8192 records read, 50%");
    }
}
