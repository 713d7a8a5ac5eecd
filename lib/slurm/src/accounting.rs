//! Slurm's accounting: accounts, QOS, and whether slurmdbd hides each user's jobs from other users.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;

use sguard_slurm_config::{SlurmConf, private_data_hides_jobs};
use sguard_types::TimeLimit;

use crate::command::{self, LIMITS, given};
use crate::release::Release;
use crate::{Comment, Error};

/// The user `nobody`, who has no jobs and no role in Slurm.
const NOBODY: u32 = 65534;

/// Each user's default account, by user id. It is empty on a cluster without slurmdbd.
pub fn default_accounts() -> Result<BTreeMap<u32, String>, Error> {
    if !SlurmConf::here()?.has_accounting() {
        return Ok(BTreeMap::new());
    }
    let of_user = |line: &str| {
        let (user, rest) = line.strip_prefix("UserName=")?.split_once(") DefAccount=")?;
        let account = given(rest.split_once(" DefWckey=")?.0)?;
        Some((user.rsplit_once('(')?.1.parse().ok()?, account.to_owned()))
    };
    Ok(show_assoc_mgr("flags=users")?.lines().filter_map(of_user).collect())
}

/// Every account, with its parent. `PrivateData` can hide accounts from users other than root.
pub fn account_parents() -> Result<BTreeMap<String, Option<String>>, Error> {
    let of_account = |line: &str| {
        let (account, rest) = line.split_once(" Account=")?.1.split_once(" UserName= ")?;
        let parent = rest.split_once("ParentAccount=")?.1.split_once(" DefAssoc=")?.0;
        // Slurm writes `name(7)`.
        Some((account.to_owned(), parent.rsplit_once('(').map(|(name, _)| name.to_owned())))
    };
    Ok(show_assoc_mgr("flags=assoc")?.lines().filter_map(of_account).collect())
}

/// The accounts that the user may name.
pub fn accounts_of(user: &str) -> Result<Vec<String>, Error> {
    let arguments = ["--oneliner", "show", "assoc_mgr", "flags=assoc", &format!("users={user}")];
    let own = format!(" UserName={user}(");
    let account = |line: &str| Some(line.split_once(&own)?.0.split_once(" Account=")?.1.to_owned());
    Ok(command::stdout("bin/scontrol", &arguments)?.lines().filter_map(account).collect())
}

pub struct PastJob {
    /// Such as `12` or `12_3`.
    pub label: String,
    pub state: String,
    pub account: Option<String>,
    pub admin_comment: Comment,
}

impl PastJob {
    /// The job, or each task or part of it, as far as slurmdbd shows it to the caller.
    pub fn all_named(name: &str) -> Result<Vec<Self>, Error> {
        if !SlurmConf::here()?.has_accounting() {
            return Ok(Vec::new());
        }
        let fields = "--format=JobID,State,Account,AdminComment";
        let arguments = ["--allocations", "--noheader", "--parsable2", fields, "--jobs", name];
        let read = |row: &str| {
            let [label, state, account, comment] = Vec::from_iter(row.splitn(4, '|'))[..] else {
                return None;
            };
            Some(Self {
                label: label.into(),
                // sacct says by whom a job was cancelled.
                state: state.split(' ').next()?.into(),
                account: given(account).map(String::from),
                admin_comment: Comment::new(comment),
            })
        };
        Ok(command::stdout("bin/sacct", &arguments)?.lines().filter_map(read).collect())
    }
}

/// Every QOS, with its `MaxWall`.
pub fn qos_time_limits() -> Result<BTreeMap<String, Option<TimeLimit>>, Error> {
    let of_qos = |line: &str| {
        let (name, rest) = line.strip_prefix("QOS=")?.split_once('(')?;
        let minutes = rest.split_once("MaxWallPJ=")?.1.split(' ').next()?;
        Some((name.to_owned(), minutes.parse().ok().map(TimeLimit::Minutes)))
    };
    Ok(show_assoc_mgr("flags=qos")?.lines().filter_map(of_qos).collect())
}

/// Reads slurmctld's cache, by which it charges jobs, and which answers while slurmdbd is down.
fn show_assoc_mgr(flags: &str) -> Result<String, Error> {
    command::stdout("bin/scontrol", &["--oneliner", "show", "assoc_mgr", flags])
}

/// Goes by the settings that slurmdbd is running with. From 26.05 on, only root gets an answer.
pub fn slurmdbd_hides_jobs() -> Result<bool, Error> {
    // From 26.05 on, sacctmgr prints the value from slurm.conf as if it were slurmdbd's.
    if Release::installed()? >= Release(26, 5) {
        return Ok(!shows_jobs_to_nobody()? && !runs_here_without_hiding());
    }
    let shown = command::stdout("bin/sacctmgr", &["show", "config"])?;
    // The settings of slurm.conf come first, and have a PrivateData line too.
    let mut lines = shown.lines().skip_while(|line| !line.starts_with("SlurmDBD config"));
    let value = lines.find_map(|line| line.strip_prefix("PrivateData"));
    value.map(private_data_hides_jobs).ok_or_else(|| command::unreadable("bin/sacctmgr"))
}

/// Asks for the last minutes first, so that a busy slurmdbd need not list a month of jobs.
fn shows_jobs_to_nobody() -> Result<bool, Error> {
    let shows_any_since = |start| {
        let mut sacct = command::prepared("bin/sacct");
        sacct.args(["--allusers", "--allocations", "--noheader", "--format=JobIDRaw", start]);
        let shown = LIMITS.output(sacct.gid(NOBODY).uid(NOBODY));
        command::checked("bin/sacct", shown).map(|shown| !shown.stdout.is_empty())
    };
    Ok(shows_any_since("--starttime=now-10minutes")? || shows_any_since("--starttime=now-30days")?)
}

/// On a new cluster sacct has no job to show, so only slurmdbd.conf can tell.
fn runs_here_without_hiding() -> bool {
    let conf = SlurmConf::read(&SlurmConf::locate().with_file_name("slurmdbd.conf"));
    conf.is_ok_and(|conf| conf.slurmdbd_pid_file().exists() && !conf.hides_jobs())
}
