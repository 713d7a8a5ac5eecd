//! The ledger of grants and overrides. It lies with slurmctld's state, so a backup controller has it too.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sguard_audit::{Action, Outcome, Record};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::paths;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::users::{self, Person};
use sguard_types::{ClassName, Permit, Waivable};

/// A grant that nobody has approved by then lapses.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub user: Person,
    pub class: ClassName,
    pub rule: Waivable,
    pub is_override: bool,
    pub reason: String,
    pub seconds: i64,
    pub asked_by: Person,
    pub asked_at: Timestamp,
    pub approved_by: Option<Person>,
    /// `None` until it takes effect. A revocation brings it forward.
    pub until: Option<Timestamp>,
    pub revoked_by: Option<Person>,
    /// When its end had been recorded and its jobs cancelled.
    pub closed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    Active,
    Expired,
    Revoked,
    Lapsed,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Active => "active",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::Lapsed => "lapsed",
        }
    }

    pub fn is_over(self) -> bool {
        !matches!(self, Self::Waiting | Self::Active)
    }
}

impl Grant {
    pub fn state(&self, now: Timestamp) -> State {
        match self.until {
            _ if self.revoked_by.is_some() => State::Revoked,
            Some(until) if now < until => State::Active,
            Some(_) => State::Expired,
            None if now < self.asked_at + LONGEST_WAIT => State::Waiting,
            None => State::Lapsed,
        }
    }

    /// Its time runs from now, in whole seconds.
    pub fn begin(&mut self, now: Timestamp) {
        self.until = Timestamp::from_second(now.as_second().saturating_add(self.seconds + 1)).ok();
    }

    pub fn permit(&self) -> Option<Permit> {
        let (id, class) = (self.id.clone(), self.class.clone());
        Some(Permit { id, class, rule: self.rule, until: self.until? })
    }

    /// Such as `class "phi" for student`.
    pub fn subject(&self) -> String {
        match self.is_override {
            true => format!("rule class.{}.{} for {}", self.class, self.rule.key(), self.user),
            false => format!("class \"{}\" for {}", self.class, self.user),
        }
    }

    pub fn title(&self) -> String {
        format!("{} {}", if self.is_override { "override" } else { "grant" }, self.id)
    }

    /// Each holds all of the grant, so that a report needs no earlier one.
    pub fn record(&self, event: &str, outcome: Outcome, message: String) -> io::Result<Record> {
        let is_exception = self.is_override && event == "give";
        let action = if is_exception { Action::Override } else { Action::Grant };
        let mut record = Record::new(action, outcome, message)?;
        (record.uid, record.user) = (Some(self.user.uid.to_string()), Some(self.user.to_string()));
        record.class = Some(self.class.to_string());
        record.details = Some(json!({ "event": event, "grant": self.id, "terms": self }));
        Ok(record)
    }
}

/// By user id. Those that have ended lately are among them, so that a refusal can say so.
pub fn permits(grants: &[Grant]) -> BTreeMap<u32, Vec<Permit>> {
    let mut permits = BTreeMap::<u32, Vec<Permit>>::new();
    for (uid, permit) in grants.iter().filter_map(|it| Some((it.user.uid, it.permit()?))) {
        permits.entry(uid).or_default().push(permit);
    }
    permits
}

/// Only root and SlurmUser can read them, and only on a controller.
pub fn permits_here(uid: u32) -> io::Result<Vec<Permit>> {
    let conf = SlurmConf::here().map_err(io::Error::other)?;
    Ok(permits(&Ledger::of(&conf)?.read()?).remove(&uid).unwrap_or_default())
}

/// One that is in force now. There is none for whoever cannot read them.
pub fn active_permit_here(uid: u32, class: &ClassName, rule: Waivable) -> Option<Permit> {
    let mut permits = permits_here(uid).ok()?.into_iter();
    permits.find(|it| it.sets_aside(class, rule) && it.until > Timestamp::now())
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    grants: Vec<Grant>,
}

/// The file's inode and time of change.
pub type Change = (u64, i64, i64);

pub struct Ledger {
    file: PathBuf,
    slurm_uid: u32,
}

impl Ledger {
    const VERSION: u32 = 1;

    pub fn of(conf: &SlurmConf) -> io::Result<Self> {
        let missing =
            || io::Error::other(format!("SlurmUser {} does not exist", conf.slurm_user()));
        let slurm_uid = users::uid_of(conf.slurm_user())?.ok_or_else(missing)?;

        Ok(Self { file: paths::grants(conf), slurm_uid })
    }

    pub fn last_change(&self) -> Option<Change> {
        self.file.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
    }

    pub fn read(&self) -> io::Result<Vec<Grant>> {
        let damaged = |error| {
            io::Error::other(format!("{error}; restore it, or move it away and give them anew"))
        };
        let read = || match serde_json::from_slice(&files::read(&self.file)?).map_err(damaged)? {
            Stored { version: Self::VERSION, grants } => Ok(grants),
            Stored { version, .. } => {
                Err(io::Error::other(format!("it has version {version}; update sguard")))
            }
        };
        Ok(if_present(read()).map_err(failed("read", &self.file))?.unwrap_or_default())
    }

    /// One at a time. Nothing is kept if `change` fails, so it records before anything takes effect.
    pub fn update<T, E: From<io::Error>>(
        &self,
        change: impl FnOnce(&mut Vec<Grant>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.file.parent().map_or(Ok(()), |dir| files::give_dir(dir, self.slurm_uid))?;
        let lock = files::open_or_create(&self.file.with_extension("lock"))?;
        lock.lock()?;
        let mut grants = self.read()?;
        let result = change(&mut grants)?;
        let text = serde_json::to_vec(&Stored { version: Self::VERSION, grants });
        let replace = Replace { durable: true, owner: Some(self.slurm_uid) };
        replace.write(&self.file, &text.map_err(io::Error::from)?)?;
        Ok(result)
    }
}
