//! The bytes that left each sensitive job through Slurm: by its console, and in its requests.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::Event;
use sguard_audit::event::{Console, SentFrom};

use crate::line::Line;

#[derive(Default, Serialize)]
pub struct Outflow {
    /// `None` for requests from a node of the class on which the user had no known job.
    pub job: Option<u32>,
    pub user: String,
    pub class: String,
    pub last_time: Timestamp,
    pub console_bytes: u64,
    /// On how many nodes and runs the console reached its limit.
    pub console_cuts: u64,
    /// The job's submissions and changes that were admitted, and the size of their text.
    pub requests: u64,
    pub submitted_bytes: u64,
    /// All that the job sent to slurmctld and slurmdbd, counted on its nodes. It includes step names.
    pub slurm_bytes: u64,
    /// The text of the owner's requests from other hosts while the job ran.
    pub bytes_from_elsewhere: u64,
}

#[derive(Default)]
pub struct Outflows {
    /// By job and user.
    jobs: BTreeMap<(Option<u32>, String), Outflow>,
    /// Each record counts from the run's start on its host. By job, restart and host.
    consoles: BTreeMap<(u32, u32, String), Console>,
}

impl Outflows {
    pub fn see(&mut self, host: &str, line: &Line) {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        match (&line.event, line.job) {
            (Event::Console(new), Some(job)) if new.bytes > 0 || new.slurm_bytes > 0 || new.cut => {
                let run = (job, line.restart.unwrap_or(0), host.to_owned());
                let most = self.consoles.entry(run).or_default();
                let old = most.clone();
                most.bytes = old.bytes.max(new.bytes);
                most.slurm_bytes = old.slurm_bytes.max(new.slurm_bytes);
                most.cut |= new.cut;
                let it = self.of(Some(job), line.class(), line);
                add(&mut it.console_bytes, new.bytes.saturating_sub(old.bytes));
                add(&mut it.slurm_bytes, new.slurm_bytes.saturating_sub(old.slurm_bytes));
                it.console_cuts += u64::from(new.cut && !old.cut);
            }
            (Event::Submit(Some(text)) | Event::Modify(Some(text)), _) if line.is_success() => {
                let it = self.of(text.sender_job, text.sender_class.as_str(), line);
                if text.sent_from == SentFrom::Elsewhere {
                    add(&mut it.bytes_from_elsewhere, text.text_bytes);
                } else {
                    it.requests += 1;
                    add(&mut it.submitted_bytes, text.text_bytes);
                }
            }
            _ => {}
        }
    }

    fn of(&mut self, job: Option<u32>, class: &str, line: &Line) -> &mut Outflow {
        let (user, class) = (line.user().to_owned(), class.to_owned());
        let entry = self.jobs.entry((job, user.clone()));
        let it = entry.or_insert(Outflow { job, user, class, ..Outflow::default() });
        it.last_time = it.last_time.max(line.time);
        it
    }

    /// Jobs whose console was cut come first, then those that sent the most.
    pub fn finish(self) -> Vec<Outflow> {
        let mut all = Vec::from_iter(self.jobs.into_values());
        all.sort_by_key(|it| {
            let bytes = it.console_bytes.saturating_add(it.submitted_bytes.max(it.slurm_bytes));
            std::cmp::Reverse((it.console_cuts > 0, bytes))
        });
        all
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_consoles_running_counts_and_a_jobs_requests_add_up_by_job() {
        let mut outflows = Outflows::default();
        let mut see = |host, action: &str, outcome: &str, details: Value| {
            let text = json!({
                "@timestamp": "2027-01-01T00:00:00Z", "event.action": action, "message": "",
                "event.outcome": outcome, "sguard.job": 7, "sguard.details": details,
                "sguard.version": 2, "event.id": "",
            });
            outflows.see(host, &Line::parse(text.to_string().as_bytes()).unwrap());
        };
        let console = |bytes, slurm_bytes, cut| {
            json!(Console { bytes, slurm_bytes, cut, ..Console::default() })
        };
        see("n1", "console", "success", console(100, 0, false));
        see("n1", "console", "failure", console(300, 0, true));
        see("n1", "console", "failure", console(300, 0, true));
        see("n2", "console", "success", console(5, 9, false));
        for (outcome, from) in [("success", "job"), ("failure", "job"), ("success", "elsewhere")] {
            let details = json!({ "text_bytes": 40, "sent_from": from, "sender_job": 7, "sender_class": "phi" });
            see("controller", "submit", outcome, details);
        }
        let [it] = &outflows.finish()[..] else { panic!("not one job") };
        assert_eq!((it.console_bytes, it.console_cuts, it.slurm_bytes), (305, 1, 9));
        assert_eq!((it.requests, it.submitted_bytes, it.bytes_from_elsewhere), (1, 40, 40));
    }
}
