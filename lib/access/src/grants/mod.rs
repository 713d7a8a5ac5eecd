//! The ledger of grants and overrides. It lies with slurmctld's state, so a backup controller has it too.

mod service;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::format::{DecodeError, GRANTS, ReadError};
pub use sguard_state::grant::{Grant, State};
use sguard_state::paths;
use sguard_sys::users;
use sguard_types::{ClassName, Permit, Waivable};

pub use self::service::{GrantRequest, GrantService};

/// Each user's permits. Those that have ended lately are included, so that a refusal can say so.
pub fn permits(grants: &[Grant]) -> BTreeMap<u32, Vec<Permit>> {
    let mut permits = BTreeMap::<u32, Vec<Permit>>::new();
    for (uid, permit) in grants.iter().filter_map(|it| Some((it.user.uid, it.permit()?))) {
        permits.entry(uid).or_default().push(permit);
    }
    permits
}

/// One user's permits. Only root and SlurmUser can read the ledger, and only on a controller.
pub fn permits_here(uid: u32) -> Result<Vec<Permit>> {
    let grants = Ledger::of(&SlurmConf::here()?)?.read()?;
    Ok(permits(&grants).remove(&uid).unwrap_or_default())
}

/// A permit that is in force now. `None` also if this process cannot read the ledger.
pub fn active_permit_here(uid: u32, class: &ClassName, rule: Waivable) -> Option<Permit> {
    let mut permits = permits_here(uid).ok()?.into_iter();
    permits.find(|it| it.sets_aside(class, rule) && it.until > Timestamp::now())
}

/// What the ledger's file holds, after its version.
#[derive(Serialize, Deserialize)]
pub struct LedgerContent {
    grants: Vec<Grant>,
}

/// The inode and the ctime of the ledger's file, which differ after each update.
pub type Change = (u64, i64, i64);

pub struct Ledger {
    file: PathBuf,
    slurm_uid: u32,
}

impl Ledger {
    pub fn of(conf: &SlurmConf) -> io::Result<Self> {
        let missing = format!("SlurmUser {} does not exist", conf.slurm_user());
        let slurm_uid = users::uid_of(conf.slurm_user())?;
        let slurm_uid = slurm_uid.ok_or(io::Error::new(io::ErrorKind::InvalidInput, missing))?;
        Ok(Self { file: paths::grants(conf), slurm_uid })
    }

    pub fn last_change(&self) -> Option<Change> {
        self.file.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
    }

    pub fn read(&self) -> io::Result<Vec<Grant>> {
        match GRANTS.read::<LedgerContent>(&self.file) {
            Err(error @ ReadError::Content { cause: DecodeError::Damaged(_), .. }) => {
                let remedy = "restore it, or move it away and give the grants again";
                Err(io::Error::new(io::ErrorKind::InvalidData, format!("{error}; {remedy}")))
            }
            content => Ok(content?.map(|it| it.grants).unwrap_or_default()),
        }
    }

    /// Runs `change` under a lock, and saves the result only if `change` succeeds. An audit record
    /// that `change` writes is therefore on the disk before anything takes effect.
    pub fn update<T>(&self, change: impl FnOnce(&mut Vec<Grant>) -> Result<T>) -> Result<T> {
        self.file.parent().map_or(Ok(()), |dir| files::give_dir(dir, self.slurm_uid))?;
        let lock = files::open_or_create(&self.file.with_extension("lock"))?;
        lock.lock()?;
        let mut grants = self.read()?;
        let result = change(&mut grants)?;
        let replace = Replace { durable: true, owner: Some(self.slurm_uid) };
        GRANTS.write(&self.file, &LedgerContent { grants }, replace)?;
        Ok(result)
    }
}
