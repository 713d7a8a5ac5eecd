//! Measures a node against the requirements, and tells the controller.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_gpu::description::{Description, Device};
use sguard_policy::{Policy, PostureSettings};
use sguard_slurm::Node;
use sguard_sys::{disks, swap};
use sguard_types::text::{printable, quoted};
use sguard_types::{Requirement, Requirements};

use crate::{Gpus, text};

/// UEFI's own variables end in this.
const UEFI: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Posture {
    pub meets: Requirements,
    /// With the cause of each.
    pub lacks: BTreeMap<Requirement, String>,
}

impl Posture {
    /// `gpus` is called only if `wanted` is about them. Attestation is not the node's to judge.
    pub fn measure(
        wanted: &Requirements,
        settings: &PostureSettings,
        gpus: impl FnOnce() -> Gpus,
    ) -> Self {
        let gpus = if wanted.iter().any(|it| it.is_about_gpus()) { gpus() } else { Ok(None) };
        let mut posture = Self::default();
        for &requirement in wanted.iter().filter(|&&it| it != Requirement::Attested) {
            let shortfall = match (&gpus, requirement.is_about_gpus()) {
                (_, false) => of_host(requirement, Path::new("/")),
                (Ok(None), _) => None,
                (Ok(Some(found)), _) => of_gpus(requirement, found, settings),
                (Err(cause), _) => Some(format!("its GPUs cannot be read: {cause}")),
            };
            match shortfall {
                None => drop(posture.meets.insert(requirement)),
                Some(cause) => drop(posture.lacks.insert(requirement, printable(&cause, 300))),
            }
        }
        posture
    }

    /// Against all that any class requires.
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

    /// Tells slurmctld and, if that was news, the audit log. Gives whether it was.
    pub fn report(&self, node: &Node) -> io::Result<bool> {
        let lacks = self.lacks.keys().copied().collect();
        let is_news = node.report(&self.meets, &lacks).map_err(io::Error::other)?;
        if is_news {
            let outcome = if lacks.is_empty() { Outcome::Success } else { Outcome::Failure };
            let mut record =
                Record::new(Action::Posture, outcome, format!("{node} {}", self.summary()))?;
            record.details =
                Some(json!({ "node": node.name(), "meets": self.meets, "lacks": self.lacks }));
            Spool::of_root().append(&record)?;
        }
        Ok(is_news)
    }
}

fn of_host(requirement: Requirement, root: &Path) -> Option<String> {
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
            let modes = text(root.join("sys/kernel/security/lockdown"));
            let is_on = ["[integrity]", "[confidentiality]"].iter().any(|it| modes.contains(it));
            unless(is_on, "the kernel is not locked down")
        }
        Requirement::Fips => unless(
            text(root.join("proc/sys/crypto/fips_enabled")) == "1",
            "the kernel is not in FIPS mode",
        ),
        Requirement::EncryptedSwap => swap::check().err().map(|error| error.to_string()),
        Requirement::EncryptedDisks => disks::check().err().map(|error| error.to_string()),
        _ => Some("the node cannot tell".into()),
    }
}

fn of_gpus(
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
    fn only_the_kernels_word_for_on_counts() {
        use Requirement::{Fips, Lockdown, SecureBoot};
        let root = tempfile::tempdir().unwrap();
        let meets_with = |requirement, file: &str, content: &str| {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, content).unwrap();
            of_host(requirement, root.path()).is_none()
        };
        assert!([Fips, Lockdown, SecureBoot].iter().all(|&it| of_host(it, root.path()).is_some()));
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
    fn a_node_without_gpus_meets_what_is_about_them_and_one_that_cannot_read_them_does_not() {
        let (wanted, settings) =
            ([Requirement::Ecc, Requirement::Attested].into(), Default::default());
        assert_eq!(
            Posture::measure(&wanted, &settings, || Ok(None)).meets,
            [Requirement::Ecc].into()
        );
        let blind = Posture::measure(&wanted, &settings, || Err("no driver".into()));
        assert_eq!(blind.summary(), "does not meet \"ecc\" (its GPUs cannot be read: no driver)");
    }
}
