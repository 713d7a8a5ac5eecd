//! Measures a node against the requirements, and tells the controller.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use sguard_audit::{Event, Outcome, Record, Spool, event};
use sguard_gpu::nvml::{Description, Device};
use sguard_policy::{Policy, PostureSettings};
use sguard_slurm::Node;
use sguard_sys::disks;
use sguard_types::text::{printable, quoted};
use sguard_types::{Requirement, Requirements};

use crate::{Gpus, kernel_file};

/// The GUID that ends the name of each variable that UEFI itself defines.
const UEFI: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Posture {
    pub meets: Requirements,
    /// With the cause of each.
    pub lacks: BTreeMap<Requirement, String>,
}

impl Posture {
    /// Calls `gpus` only for a requirement on GPUs. Skips `attested`, which the controller decides.
    pub fn measure(
        wanted: &Requirements,
        settings: &PostureSettings,
        gpus: impl FnOnce() -> Gpus,
    ) -> Self {
        let gpus = if wanted.iter().any(|it| it.is_about_gpus()) { gpus() } else { Ok(None) };
        let mut posture = Self::default();
        for &requirement in wanted.iter().filter(|&&it| it != Requirement::Attested) {
            let failure = match (&gpus, requirement.is_about_gpus()) {
                (_, false) => host_failure(requirement, Path::new("/")),
                (Ok(None), _) => None,
                (Ok(Some(found)), _) => gpu_failure(requirement, found, settings),
                (Err(cause), _) => Some(format!("its GPUs cannot be read: {cause}")),
            };
            match failure {
                None => drop(posture.meets.insert(requirement)),
                Some(cause) => drop(posture.lacks.insert(requirement, printable(&cause, 300))),
            }
        }
        posture
    }

    /// Measures every requirement that any class has.
    pub fn under(policy: &Policy, gpus: impl FnOnce() -> Gpus) -> Self {
        Self::measure(&policy.requirements(), &policy.posture, gpus)
    }

    pub fn summary(&self) -> String {
        let lacks = self.lacks.iter().map(|(it, cause)| format!("\"{}\" ({cause})", it.name()));
        match Vec::from_iter(lacks).join(", ") {
            lacks if lacks.is_empty() => "meets all that it is asked for".into(),
            lacks => format!("does not meet {lacks}"),
        }
    }

    /// Writes the posture in the node's Comment and, if that changes it, in the audit log.
    /// Gives whether it has.
    pub fn report(&self, node: &Node) -> anyhow::Result<bool> {
        let is_news = node.report(&self.meets, &self.lacks.keys().copied().collect())?;
        if is_news {
            let Self { meets, lacks } = self.clone();
            let event = Event::Posture(event::Posture { node: node.to_string(), meets, lacks });
            let (outcome, summary) = (Outcome::of(self.lacks.is_empty()), self.summary());
            Spool::of_root().append(&Record::new(event, outcome, format!("{node} {summary}"))?)?;
        }
        Ok(is_news)
    }
}

/// Why the host does not meet the requirement, or `None` if it does.
fn host_failure(requirement: Requirement, root: &Path) -> Option<String> {
    let unless = |holds: bool, cause: &str| (!holds).then(|| cause.to_owned());
    match requirement {
        Requirement::SecureBoot => {
            // Four bytes of attributes come first.
            let variable = |name| {
                let file = root.join(format!("sys/firmware/efi/efivars/{name}-{UEFI}"));
                fs::read(file).ok()?.get(4).copied()
            };
            match (variable("SecureBoot"), variable("SetupMode")) {
                (Some(1), Some(1)) => Some("the firmware is in setup mode".into()),
                (Some(1), _) => None,
                (Some(_), _) => Some("Secure Boot is off".into()),
                (None, _) => Some("the firmware shows no Secure Boot".into()),
            }
        }
        Requirement::Lockdown => {
            let modes = kernel_file(root.join("sys/kernel/security/lockdown"));
            let is_on = ["[integrity]", "[confidentiality]"].iter().any(|it| modes.contains(it));
            unless(is_on, "the kernel is not locked down")
        }
        Requirement::Fips => {
            let is_on = kernel_file(root.join("proc/sys/crypto/fips_enabled")) == "1";
            unless(is_on, "the kernel is not in FIPS mode")
        }
        Requirement::EncryptedSwap => disks::check_swap().err().map(|error| error.to_string()),
        Requirement::EncryptedDisks => disks::check().err().map(|error| error.to_string()),
        _ => Some("the node cannot tell".into()),
    }
}

/// Why the GPUs do not meet the requirement, or `None` if they do.
fn gpu_failure(
    requirement: Requirement,
    found: &Description,
    approved: &PostureSettings,
) -> Option<String> {
    let first = |fails: &dyn Fn(&Device) -> bool| found.devices.iter().find(|gpu| fails(gpu));
    let is_among = |list: &[String], version: &str| list.contains(&version.to_lowercase());
    match requirement {
        _ if found.devices.is_empty() => Some("the driver lists no GPU".into()),
        Requirement::Ecc => {
            first(&|gpu| !gpu.has_ecc).map(|gpu| format!("GPU {} has no ECC on", gpu.pci))
        }
        Requirement::ApprovedDriver => (!is_among(&approved.drivers, &found.driver))
            .then(|| format!("its driver is {}", quoted(&found.driver))),
        Requirement::ApprovedVbios => first(&|gpu| !is_among(&approved.vbios, &gpu.vbios))
            .map(|gpu| format!("GPU {} has VBIOS {}", gpu.pci, quoted(&gpu.vbios))),
        Requirement::ConfidentialGpu => (!found.is_confidential)
            .then(|| "confidential computing is off, or in a mode for development".into()),
        _ => Some("the node cannot tell".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_counts_only_if_the_kernel_shows_it_as_on() {
        use Requirement::{Fips, Lockdown, SecureBoot};
        let root = tempfile::tempdir().unwrap();
        let meets_with = |requirement, file: &str, content: &str| {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, content).unwrap();
            host_failure(requirement, root.path()).is_none()
        };
        let fails = |requirement| host_failure(requirement, root.path()).is_some();
        assert!(fails(Fips) && fails(Lockdown) && fails(SecureBoot));
        let variable = |name| format!("sys/firmware/efi/efivars/{name}-{UEFI}");
        assert!(!meets_with(SecureBoot, &variable("SecureBoot"), "\x01\0\0\0\0"));
        assert!(meets_with(SecureBoot, &variable("SecureBoot"), "\x06\0\0\0\x01"));
        assert!(meets_with(SecureBoot, &variable("SetupMode"), "\x06\0\0\0\0"));
        assert!(!meets_with(SecureBoot, &variable("SetupMode"), "\x06\0\0\0\x01"));
        let lockdown = "sys/kernel/security/lockdown";
        assert!(!meets_with(Lockdown, lockdown, "[none] integrity confidentiality\n"));
        assert!(meets_with(Lockdown, lockdown, "none [integrity] confidentiality\n"));
        assert!(!meets_with(Fips, "proc/sys/crypto/fips_enabled", "0\n"));
        assert!(meets_with(Fips, "proc/sys/crypto/fips_enabled", "1\n"));
    }

    #[test]
    fn a_node_without_gpus_meets_the_requirements_on_gpus() {
        let wanted = [Requirement::Ecc, Requirement::Attested].into();
        let posture = Posture::measure(&wanted, &Default::default(), || Ok(None));
        assert_eq!(posture.meets, [Requirement::Ecc].into());
    }

    #[test]
    fn a_node_that_cannot_read_its_gpus_does_not_meet_them() {
        let wanted = [Requirement::Ecc, Requirement::Attested].into();
        let posture = Posture::measure(&wanted, &Default::default(), || Err("no driver".into()));
        assert_eq!(posture.summary(), "does not meet \"ecc\" (its GPUs cannot be read: no driver)");
    }
}
