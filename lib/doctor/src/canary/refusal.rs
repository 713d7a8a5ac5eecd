//! Proves that sguard refuses a job on a partition that its class may not use.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use sguard_access::grants;
use sguard_policy::Class;
use sguard_types::text::quoted;
use sguard_types::{ClassName, Waivable};

use super::Canary;
use super::launch::{SLURM_LIMITS, error_in};
use crate::finding::Findings;

impl Canary<'_> {
    pub fn check_refusal(
        &self,
        name: &ClassName,
        class: &Class,
        found: &mut Findings,
    ) -> Result<()> {
        let uid = self.user.uid.as_raw();
        if let Some(permit) = grants::active_permit_here(uid, name, Waivable::Partitions) {
            let cause = format!("{} opens every partition to the canary", permit.title());
            found.not_checked(cause, "run the canary again when that has ended");
            return Ok(());
        }
        let mut partitions = self.site.conf.partitions().keys().map(String::as_str);
        let forbidden = partitions.find(|&it| class.partitions.iter().all(|own| own != it));
        // If the class may use every partition, one that does not exist is refused too.
        let forbidden = forbidden.unwrap_or("sguard-canary");
        let mut sbatch = self.slurm_command("bin/sbatch", name, class);
        sbatch.args(["--hold", "--parsable", "--output=/dev/null", "--wrap=true"]);
        let output = SLURM_LIMITS.output(sbatch.args(["--partition", forbidden]))?;
        if output.status.success() {
            let printed = String::from_utf8_lossy(&output.stdout);
            let job = printed.trim().split(';').next().unwrap_or_default();
            let mut scancel = Command::new(sguard_slurm_config::program("bin/scancel"));
            SLURM_LIMITS.output(scancel.arg(job).stdin(Stdio::null()))?;
            let message = format!("a job on partition {} was NOT refused", quoted(forbidden));
            found.error(message, "run `sguard enable`, and restart slurmctld");
        } else {
            ensure!(
                String::from_utf8_lossy(&output.stderr).contains("may not run on partition"),
                "sbatch failed for another reason than the partition: {}",
                error_in(&output)
            );
            found.ok(format!("a job on partition {} was refused", quoted(forbidden)));
        }
        Ok(())
    }
}
