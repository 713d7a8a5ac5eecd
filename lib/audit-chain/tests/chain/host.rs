use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use ring::digest::{SHA256, digest};
use sguard_audit::{Action, Event, Outcome, Record, Spool};
use sguard_audit_chain::{Chain, Fault, HostReport, Keys, Rotate, Trust, entries, verify};
use sguard_policy::AuditSettings;
use tempfile::TempDir;

pub const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Host `n1`. Record 1 opens its chain, and record N says "event N".
pub struct Host {
    dir: TempDir,
    pub now: Cell<Timestamp>,
    pub retention_days: Cell<Option<u32>>,
    pub trust: RefCell<Trust>,
}

impl Host {
    pub fn with_records(count: usize) -> Self {
        let (dir, now) =
            (tempfile::tempdir().unwrap(), "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap());
        let host = Self {
            dir,
            now: now.into(),
            retention_days: Cell::default(),
            trust: RefCell::default(),
        };
        host.add(2..=count);
        host.enrol();
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn chain(&self) -> Chain {
        Chain::new(&self.path("log"), "n1")
    }

    pub fn record(&self, message: &str) -> Record {
        let mut record =
            Record::new(Event::Submit(None), Outcome::Success, message.into()).unwrap();
        record.time = self.now.get();
        record
    }

    pub fn write(&self, message: &str) {
        Spool::new(&self.path("spool"), "test").append(&self.record(message)).unwrap();
    }

    pub fn add(&self, numbers: impl Iterator<Item = usize>) {
        numbers.for_each(|n| self.write(&format!("event {n}")));
        self.collect();
    }

    pub fn collect(&self) {
        self.chain().open(self.now.get()).unwrap().collect(&self.path("spool"), |_| {}).unwrap();
    }

    pub fn after(&self, time: SignedDuration, rotate: Rotate) {
        self.now.set(self.now.get() + time);
        // The heartbeat is a third of the silence, and so one day.
        let (silent_seconds, retention_days) = (3 * 86_400, self.retention_days.get());
        let settings = AuditSettings { silent_seconds, retention_days, ..AuditSettings::default() };
        self.chain().open(self.now.get()).unwrap().keep_up(&settings, rotate).unwrap();
    }

    pub fn key_lines(&self) -> String {
        self.chain()
            .open(self.now.get())
            .unwrap()
            .signer
            .all()
            .map(|key| format!("{key}\n"))
            .collect()
    }

    pub fn enrol(&self) {
        self.trust.borrow_mut().keys = Keys::parse(&self.key_lines()).unwrap();
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let all = fs::read_dir(self.path("log/n1")).unwrap().map(|entry| entry.unwrap().path());
        let mut files = Vec::from_iter(all.filter(|file| file.extension().is_some()));
        files.sort();
        files
    }

    pub fn file(&self) -> PathBuf {
        self.files().pop().unwrap()
    }

    pub fn lines(&self) -> Vec<String> {
        fs::read_to_string(self.file()).unwrap().lines().map(String::from).collect()
    }

    pub fn edit(&self, change: impl FnOnce(&mut Vec<String>)) -> Vec<(u64, Fault)> {
        let mut lines = self.lines();
        change(&mut lines);
        fs::write(self.file(), lines.join("\n") + "\n").unwrap();
        self.faults()
    }

    pub fn report(&self) -> HostReport {
        verify(&self.path("log"), &self.trust.borrow()).unwrap().remove(0)
    }

    pub fn faults(&self) -> Vec<(u64, Fault)> {
        self.report().findings.iter().map(|finding| (finding.record, finding.fault)).collect()
    }

    pub fn notes(&self) -> Vec<(u64, Fault)> {
        self.report().notes.iter().map(|note| (note.record, note.fault)).collect()
    }

    pub fn messages(&self) -> Vec<String> {
        let (entries, _) =
            entries(&self.path("log"), None, |_, it| it.action() != Action::Checkpoint).unwrap();
        entries.map(|entry| entry.unwrap().record.message).collect()
    }
}

/// What anybody can do without the key: give a line the hash that fits it.
pub fn rehash(line: &[u8]) -> Vec<u8> {
    let hashed = &line[..line.len().saturating_sub(r#","event.hash":""}"#.len() + 64)];
    [hashed, br#","event.hash":""#, hex::encode(digest(&SHA256, hashed)).as_bytes(), b"\"}"]
        .concat()
}

/// Makes every hash and link fit again.
pub fn rebuild(lines: &mut [String]) {
    let mut previous = None::<String>;
    for line in lines {
        let at = line.find("sguard.previous").unwrap() + r#"sguard.previous":""#.len();
        previous.inspect(|hash| line.replace_range(at..at + 64, hash));
        *line = String::from_utf8(rehash(line.as_bytes())).unwrap();
        previous = Some(line[line.len() - 66..line.len() - 2].to_owned());
    }
}
