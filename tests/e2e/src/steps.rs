//! Scripts that run inside jobs.

use crate::{Cluster, Outcome};

pub const PHI: &str = "--data-class=phi";

/// `script` as one word of a command line.
pub fn quote(script: &str) -> String {
    format!("'{}'", script.replace('\'', r"'\''"))
}

impl Cluster {
    /// Runs a bash script through `srun` on the login host. It stops at the first command that fails.
    pub fn srun(&self, user: &str, options: &str, script: &str) -> Outcome {
        self.user(user, &format!("srun --quiet {options} bash -ec {}", quote(script)))
    }

    /// The same through `sguard shell`, from the user's home directory.
    pub fn shell(&self, user: &str, options: &str, script: &str) -> Outcome {
        self.user(user, &format!("cd; sguard shell {options} -- bash -ec {}", quote(script)))
    }

    /// A job that lasts until it is cancelled.
    pub fn allocate(&self, user: &str, options: &str) -> u32 {
        let granted = self.user(user, &format!("salloc --no-shell {options} 2>&1")).succeeds();
        let id = granted.split("Granted job allocation ").nth(1).unwrap().lines().next().unwrap();
        id.parse().unwrap()
    }

    /// One task of the clinician's in a job that exists.
    pub fn step(&self, job: u32, script: &str) -> Outcome {
        self.srun("clinician", &format!("--jobid={job} --overlap --nodes=1 --ntasks=1"), script)
    }

    /// Runs the clinician's script as a batch job in `/data/phi`. It must succeed; gives its output.
    pub fn batch(&self, options: &str, script: &str) -> String {
        let wrapped = quote(&format!("exec bash -ec {}", quote(script)));
        let job = self
            .submit("clinician", &format!("{PHI} --chdir=/data/phi {options} --wrap={wrapped}"));
        let (state, output) = (self.finish(job), self.output(job));
        assert_eq!(state, "COMPLETED", "{output}");
        output
    }

    /// Installs a policy of [`crate::with_studies`], and lets `student` use class `phi` too. The
    /// stores are made first, or the nodes would turn their jobs away for a while.
    pub fn open_studies(&self, policy: &str) {
        self.admin("mkdir -m 777 /vault/{heart,lung}; gpasswd -a student clinical");
        self.write("/tmp/studies.toml", policy);
        self.edit_policy("install -m 644 /tmp/studies.toml new.toml; mv new.toml sguard.toml");
        self.until(
            "runuser -u student -- sbatch --test-only --data-class=phi -o /dev/null --wrap=true",
        );
    }

    pub fn cancel(&self, job: u32) {
        self.admin(&format!("scancel {job}"));
        self.finish(job);
    }

    /// Those of `dirs` in which a job can make a file.
    pub fn writable(&self, options: &str, dirs: &str) -> String {
        let script = format!(
            "for dir in {dirs}; do if touch $dir/probe 2>/dev/null; then echo $dir; fi; done"
        );
        self.srun("clinician", options, &script).succeeds().replace('\n', " ")
    }

    /// Changes Slurm's settings for the whole cluster.
    pub fn reconfigure(&self, script: &str) {
        self.admin(&format!("cd /etc/slurm; {script}"));
        let nodes = ["open1", "open2", "secure1", "secure2"];
        nodes.iter().for_each(|node| self.stop(node, "/run/slurmd.pid"));
        self.restart_slurmctld();
        nodes.iter().for_each(|node| drop(self.on(node, "slurmd").succeeds()));
        self.until_all_idle();
    }

    /// Asks for all nodes. Asked for one, slurmctld does not count its busy CPUs again, and can go
    /// on calling an idle node mixed.
    pub fn until_all_idle(&self) {
        self.until("test \"$(sinfo --noheader --format=%t)\" = idle");
    }
}
