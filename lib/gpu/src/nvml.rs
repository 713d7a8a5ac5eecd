//! Which GPUs this node has, with their models and settings. Their health is in `readings`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

pub use crate::raw::Instance;
use crate::{raw, readings};

const NVIDIA: &str = "0x10de";
/// The PCI class of display controllers. NVIDIA's NVLink switches have another.
const DISPLAY_CLASS: &str = "0x03";

/// A GPU or a MIG instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: String,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    /// `None` for a whole GPU.
    pub mig: Option<Instance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub driver: String,
    /// Confidential computing is on in production mode: not simulated, and closed to debuggers.
    pub is_confidential: bool,
    pub devices: Vec<Device>,
}

/// One GPU. A text is empty if the model does not report it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub pci: String,
    pub uuid: String,
    pub model: String,
    pub serial: String,
    pub vbios: String,
    pub has_ecc: bool,
}

/// Whether the host has an NVIDIA GPU, even while no driver is loaded.
pub fn has_nvidia() -> bool {
    Path::new("/dev/nvidia0").exists() || lists_nvidia_gpu("/sys/bus/pci/devices".as_ref())
}

fn lists_nvidia_gpu(devices: &Path) -> bool {
    sguard_sys::fs::entries(devices).any(|device| {
        let read = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
        read("vendor").trim() == NVIDIA && read("class").starts_with(DISPLAY_CLASS)
    })
}

pub(crate) fn load() -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()
}

/// The devices that a job can be given: each whole GPU, and each instance of a GPU in MIG mode.
pub(crate) fn inventory() -> Result<Vec<Identity>> {
    let (nvml, mut found) = (load()?, Vec::new());
    for index in 0..nvml.device_count()? {
        let gpu = nvml.device_by_index(index)?;
        let minor = gpu.minor_number()?;
        if if_supported(gpu.mig_mode())?.is_none_or(|mode| mode.current == 0) {
            found.push(Identity { uuid: gpu.uuid()?, minor, mig: None });
            continue;
        }
        for place in 0..gpu.mig_device_count()? {
            let part = match gpu.mig_device_by_index(place) {
                Err(NvmlError::NotFound) => continue,
                part => part?,
            };
            found.push(Identity { uuid: part.uuid()?, minor, mig: Some(raw::instance(&part)?) });
        }
    }
    Ok(found)
}

pub(crate) fn describe() -> Result<Description> {
    let nvml = load()?;
    let describe = |index| {
        let gpu = nvml.device_by_index(index)?;
        Ok(Device {
            pci: readings::pci(&gpu)?,
            uuid: gpu.uuid()?,
            model: gpu.name()?,
            serial: if_supported(gpu.serial())?.unwrap_or_default(),
            vbios: if_supported(gpu.vbios_version())?.unwrap_or_default(),
            has_ecc: if_supported(gpu.is_ecc_enabled())?.is_some_and(|it| it.currently_enabled),
        })
    };
    Ok(Description {
        driver: nvml.sys_driver_version()?,
        is_confidential: raw::is_confidential(&nvml).unwrap_or(false),
        devices: (0..nvml.device_count()?).map(describe).collect::<Result<_>>()?,
    })
}

pub(crate) fn if_supported<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, NotSupported};
    match result {
        Err(NotSupported | FunctionNotFound | FailedToLoadSymbol(_)) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_display_controller_from_nvidia_counts() {
        let devices = tempfile::tempdir().unwrap();
        assert!(!lists_nvidia_gpu(devices.path()));
        fs::create_dir(devices.path().join("a")).unwrap();
        for (vendor, class, expected) in [
            ("0x10de\n", "0x030200\n", true),
            ("0x1002\n", "0x038000\n", false),
            ("0x10de\n", "0x068000\n", false),
        ] {
            fs::write(devices.path().join("a/vendor"), vendor).unwrap();
            fs::write(devices.path().join("a/class"), class).unwrap();
            assert_eq!(lists_nvidia_gpu(devices.path()), expected);
        }
    }
}
