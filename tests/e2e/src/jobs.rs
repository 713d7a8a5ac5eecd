//! Jobs, nodes and audit records, as a test watches them.

use std::fs;

use serde_json::Value;

use crate::{Cluster, wait_for};

impl Cluster {
    /// The id of a job that `sbatch` accepts.
    pub fn submit(&self, user: &str, options: &str) -> u32 {
        self.user(user, &format!("sbatch --parsable {options}")).succeeds().parse().unwrap()
    }

    /// A field of `squeue --Format`.
    pub fn job(&self, job: u32, field: &str) -> String {
        self.admin(&format!("squeue --noheader --states=all --job={job} --Format=JobID:=,{field}: | sed -n s/^{job}=//p"))
    }

    /// Waits until the job and its epilog are over, and gives its state.
    pub fn finish(&self, job: u32) -> String {
        let is_over = |state: &String| {
            !["PENDING", "RUNNING", "COMPLETING", "CONFIGURING"].contains(&state.as_str())
        };
        wait_for(&format!("the end of job {job}"), || Some(self.job(job, "State")).filter(is_over))
    }

    /// Where root finds the files that jobs see in `/data/phi`.
    pub fn store(&self) -> String {
        let policy = fs::read_to_string(self.path("/etc/slurm/sguard.toml")).unwrap_or_default();
        let source = policy.lines().find_map(|line| line.strip_prefix("source = \""));
        source.and_then(|rest| rest.split('"').next()).unwrap_or("/data/phi").into()
    }

    /// What a batch job printed.
    pub fn output(&self, job: u32) -> String {
        let dir = self.job(job, "WorkDir").replace("/data/phi", &self.store());
        self.admin(&format!("cd {dir}; cat slurm-{job}.out"))
    }

    /// `none` for a node that is in service.
    pub fn reason(&self, node: &str) -> String {
        // From 24.11 on, such a node keeps its last reason for a while.
        let out = "--states=drain,down,fail";
        let reason =
            self.admin(&format!("sinfo --noheader --nodes={node} {out} --Node --format=%E"));
        if reason.is_empty() { "none".into() } else { reason }
    }

    pub fn wait_for_reason(&self, node: &str, text: &str) -> String {
        wait_for(&format!("{node} to be drained for {text}"), || {
            Some(self.reason(node)).filter(|reason| reason.contains(text))
        })
    }

    /// The records that have reached the controller.
    pub fn audit(&self, options: &str) -> Vec<Value> {
        let shown = self.on("controller", &format!("sguard audit show --json {options}"));
        shown.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for a record of this action whose message holds `text`, and gives the last such.
    pub fn record(&self, action: &str, text: &str) -> Value {
        let fits = |record: &Value| {
            record["event.action"] == action && record["message"].as_str().unwrap().contains(text)
        };
        wait_for(&format!("a {action} record with {text:?}"), || {
            self.audit("").into_iter().rfind(fits)
        })
    }

    /// Whether Slurm keeps other jobs off the job's nodes.
    pub fn is_alone(&self, job: u32) -> bool {
        let shown = self.admin(&format!("scontrol show job {job}"));
        shown.contains(if shown.contains(" Exclusive=") {
            "Exclusive=NODE"
        } else {
            "OverSubscribe=NO"
        })
    }

    /// Waits until sguard has held the job, and gives its AdminComment.
    pub fn held(&self, job: u32) -> String {
        let is_held =
            || self.job(job, "State") == "PENDING" && self.job(job, "PriorityLong") == "0";
        let note =
            || Some(self.job(job, "admin_comment")).filter(|note| note.contains("[sguard: held"));
        wait_for(&format!("job {job} to be held"), || note().filter(|_| is_held()))
    }

    /// Waits until the job is pending with a note that has `text`, and gives its AdminComment.
    pub fn pending_with(&self, job: u32, text: &str) -> String {
        let note = || Some(self.job(job, "admin_comment")).filter(|note| note.contains(text));
        let is_pending = || self.job(job, "State") == "PENDING";
        wait_for(&format!("job {job} to wait with {text:?}"), || note().filter(|_| is_pending()))
    }

    /// Moves a job as its owner. Without slurmdbd, a stray errno in Slurm can fail any one try.
    pub fn move_job(&self, user: &str, job: u32, partition: &str) {
        wait_for(&format!("job {job} to move to {partition}"), || {
            let _ = self.user(user, &format!("scontrol update JobId={job} Partition={partition}"));
            (self.job(job, "Partition") == partition).then_some(())
        });
    }

    /// Releases a job as its owner, and skips Slurm's pause after a requeue. Gives its last state.
    pub fn rerun(&self, user: &str, job: u32) -> String {
        // A scheduling pass during the prolog turns the owner's hold into an admin's.
        if ["Cleaning", "JobHeldAdmin"].contains(&self.job(job, "Reason").as_str()) {
            self.admin(&format!("scontrol uhold {job}"));
        }
        self.user(user, &format!("scontrol release {job}")).succeeds();
        wait_for(&format!("job {job} to run"), || {
            let _ = self.on("controller", &format!("scontrol update JobId={job} StartTime=now"));
            Some(self.job(job, "State"))
                .filter(|state| ["COMPLETED", "FAILED"].contains(&state.as_str()))
        })
    }

    /// Has a requeued job back well before Slurm's own pause is over. Waits for `is_back`.
    pub fn bring_back(&self, job: u32, is_back: &str) {
        // Should Slurm skip the prolog all the same, the job goes round once more.
        wait_for(is_back, || {
            if self.job(job, "Reason") == "BeginTime" {
                // slurmd skips the prolog of a job that it still knows. It forgets killed jobs at
                // most once in two seconds, and the kill itself has just used up that turn.
                let seen = self.admin("echo $EPOCHSECONDS");
                self.until(&format!("((EPOCHSECONDS >= {seen} + 2))"));
                let _ =
                    self.on("controller", &format!("scontrol update JobId={job} StartTime=now"));
            }
            (self.on("controller", is_back).status == 0).then_some(())
        });
    }

    /// No job has left the file `ran`.
    pub fn assert_nothing_ran(&self) {
        self.until("test -z \"$(squeue --noheader --states=configuring,running,completing)\"");
        self.admin("test ! -e ran; test ! -e /data/phi/ran; test ! -e /vault/trial/ran");
    }

    pub fn assert_nothing_ran_or_drained(&self) {
        self.assert_nothing_ran();
        assert_eq!(self.admin("sinfo --noheader --list-reasons"), "");
    }

    /// Once its jobs are over, the node is in service and has nothing left of them.
    pub fn assert_clean(&self, node: &str) {
        self.until(&format!("test -z \"$(squeue --noheader --nodelist={node})\""));
        let left = || {
            let script = "find /run/sguard/*/ /var/lib/sguard/{scratch,jobs} -mindepth 1 ! -path '/run/sguard/spool/*'
                grep sguard/scratch/ /proc/mounts; nft list ruleset";
            self.on(node, &format!("set +e; {script}")).succeeds()
        };
        // The daemon deletes what is left of wiped scratch.
        wait_for("wiped scratch to be deleted", || {
            self.on(node, "find -L /var/lib/sguard/remains -mindepth 1 -maxdepth 1 ! -type l")
                .stdout
                .is_empty()
                .then_some(())
        });
        assert_eq!((left(), self.reason(node)), (String::new(), "none".into()));
    }

    /// Runs a script that changes the policy, and waits until the plugin decides by the result.
    pub fn edit_policy(&self, script: &str) {
        self.admin(&format!("cd /etc/slurm; {script}"));
        let shown: Value = serde_json::from_str(&self.admin("sguard policy show --json")).unwrap();
        wait_for("the new policy", || {
            let _ = self.user("student", "sbatch --test-only --wrap=true");
            let last =
                self.audit("").into_iter().rfind(|record| record["event.action"] == "submit")?;
            (last["sguard.policy"] == shown["digest"]).then_some(())
        });
    }
}
