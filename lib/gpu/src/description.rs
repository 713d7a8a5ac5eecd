//! The GPUs' models, versions and settings. Their health is in `readings`.

use serde::{Deserialize, Serialize};

use crate::nvml::{Driver, if_supported};
use crate::{Error, raw, readings};

/// The driver and the GPUs of one node.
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

impl Driver {
    pub fn describe(&self) -> Result<Description, Error> {
        let describe = |index| {
            let gpu = self.0.device_by_index(index)?;
            Ok::<_, Error>(Device {
                pci: readings::pci(&gpu)?,
                uuid: gpu.uuid()?,
                model: gpu.name()?,
                serial: if_supported(gpu.serial())?.unwrap_or_default(),
                vbios: if_supported(gpu.vbios_version())?.unwrap_or_default(),
                has_ecc: if_supported(gpu.is_ecc_enabled())?.is_some_and(|it| it.currently_enabled),
            })
        };
        Ok(Description {
            driver: self.0.sys_driver_version()?,
            is_confidential: raw::is_confidential(&self.0).unwrap_or(false),
            devices: (0..self.0.device_count()?).map(describe).collect::<Result<_, _>>()?,
        })
    }
}
