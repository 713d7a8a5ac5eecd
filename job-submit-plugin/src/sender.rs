//! Finds out whether a request can have come from a sensitive job. Slurm tells the plugin a
//! request's user and host, but not the job that sent it.

use std::io;
use std::net::IpAddr;

use sguard_audit::event::SentFrom;
use sguard_slurm_plugin::{JobDesc, job_submit};
use sguard_state::running::{Mark, SensitiveJob};
use sguard_types::JobId;

use crate::facts::Facts;

/// A user who has a running sensitive job, and where their request came from.
pub struct Sender {
    pub place: SentFrom,
    pub job: SensitiveJob,
    /// Whether a new job must inherit the class of `job`.
    pub is_parent: bool,
}

/// `None` if the user has no sensitive job.
type Found = Result<Option<Sender>, &'static str>;

impl Sender {
    pub fn of_submission(facts: &Facts, job: &JobDesc) -> Found {
        Self::find(facts, job.owner(), job.submit_host().as_deref(), || job.calling_job())
    }

    pub fn of_change(facts: &Facts, change: &JobDesc, by_uid: u32) -> Found {
        // The prologs and the daemons change jobs from their nodes.
        if job_submit::is_root_or_slurm_user(by_uid) {
            return Ok(None);
        }
        let mut sender = Self::find(facts, by_uid, change.submit_host().as_deref(), || None)?;
        if !job_submit::knows_host_of_change() {
            let claims = sender.iter_mut().filter(|it| it.place == SentFrom::Elsewhere);
            claims.for_each(|it| it.place = SentFrom::Unknown);
        }
        Ok(sender)
    }

    /// Whether the user may have a sensitive job. It is for use while there are no facts.
    pub fn can_exist(uid: u32) -> bool {
        !job_submit::is_root_or_slurm_user(uid) && !matches!(Mark::of_user(uid).read(), Ok(None))
    }

    /// `named_job` comes from the client, and can be forged. So it can only add a class, or choose
    /// among the user's own jobs.
    fn find(
        facts: &Facts,
        uid: u32,
        host: Option<&str>,
        named_job: impl Fn() -> Option<JobId>,
    ) -> Found {
        if !facts.derived.has_inherited_class {
            return Ok(None);
        }
        let node = host.and_then(|name| facts.derived.hosts.get(name));
        let sole_class = || node?.sole_class.clone().map(SensitiveJob::of_class);
        let find = || -> io::Result<_> {
            // For a user without a sensitive job, this is the only file that is looked up.
            let Some(any) = Mark::of_user(uid).read()?.or_else(sole_class) else { return Ok(None) };
            let named = named_job().map_or(Ok(None), |job| Mark::of_job(uid, job).read())?;
            let Some(node) = node else {
                // The shell of salloc runs on a login host, where only the environment can tell.
                let place =
                    if host.is_some_and(is_name) { SentFrom::Elsewhere } else { SentFrom::Unknown };
                let is_parent = named.is_some();
                return Ok(Some(Self { place, is_parent, job: named.unwrap_or(any) }));
            };
            Ok(Some(match Mark::on_node(uid, &node.node).read()?.or_else(sole_class) {
                Some(there) => {
                    let class = facts.policy().classes.get(&there.class);
                    let is_alone = node.is_shell_node
                        || class.is_some_and(|it| it.protections.excludes_others());
                    let named = named.filter(|it| !is_alone && it.class == there.class);
                    Self { place: SentFrom::Job, is_parent: true, job: named.unwrap_or(there) }
                }
                None => Self { place: SentFrom::Elsewhere, is_parent: false, job: any },
            }))
        };
        find().map_err(|_| "the class of the submitting job cannot be read")
    }

    pub fn can_be_inside(&self) -> bool {
        self.place != SentFrom::Elsewhere
    }
}

/// slurmctld gives an address for a host that it cannot name, and 0.0.0.0 for any IPv6-only host.
fn is_name(host: &str) -> bool {
    !["", "localhost"].contains(&host) && host.parse::<IpAddr>().is_err()
}
