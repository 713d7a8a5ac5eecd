//! Keeps a list of what a confined job's firewall has blocked, where the job's owner can read it.

use std::io;
use std::sync::{Arc, Mutex};

use sguard_firewall::Firewall;
use sguard_slurm_plugin::log_error;
use sguard_state::job_record::JobRecord;
use sguard_sys::account::Account;
use sguard_sys::thread::{self, locked};
use sguard_view::notes::Notes;

pub struct BlockedList {
    job: JobRecord,
    firewall: Firewall,
    /// How many destinations the list has.
    written: Mutex<usize>,
}

impl BlockedList {
    /// Call this in the step that lasts as long as the job, before its thread enters the view. The
    /// new thread stays outside, so that it does not keep the job's scratch in use.
    pub fn keep(job: &JobRecord, firewall: Firewall) -> io::Result<Arc<Self>> {
        let list = Arc::new(Self { job: job.clone(), firewall, written: Mutex::new(0) });
        let own = Arc::clone(&list);
        thread::spawn("sguard-blocked", move || {
            let followed = own.firewall.follow(|| {
                own.update();
                Ok(false)
            });
            followed.unwrap_or_else(log);
        })?;
        Ok(list)
    }

    /// Call this outside the view.
    pub fn update(&self) {
        self.try_update().unwrap_or_else(log);
    }

    fn try_update(&self) -> io::Result<()> {
        let (Self { job, firewall, .. }, mut written) = (self, locked(&self.written));
        let denials = firewall.denials()?.destinations;
        let Some(view) = job.view.filter(|_| denials.len() > *written) else { return Ok(()) };
        *written = denials.len();
        // The list is in the user's own directory, so it needs none of the user's groups.
        let (owner, node) = (Account::plain(job.uid, NO_GROUP), sguard_sys::host_name()?);
        sguard_view::visit(view, job.run, || {
            owner.act(|| Notes::note_blocked(job, &node, &denials))
        })?
    }
}

const NO_GROUP: u32 = 65534;

fn log(error: io::Error) {
    log_error(&format!("sguard: cannot list the job's blocked connections: {error}"));
}
