//! What NVML knows about this node's GPUs.

use std::ffi::OsStr;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

pub use sguard_health::Reading;

pub use crate::raw::Instance;
use crate::readings::read;
use crate::{Error, raw};

/// The loaded NVML library.
pub struct Driver(pub(crate) Nvml);

/// A GPU or a MIG instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: String,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    /// `None` for a whole GPU.
    pub mig: Option<Instance>,
}

impl Driver {
    pub fn load() -> Result<Self, Error> {
        Ok(Self(Nvml::builder().lib_path(OsStr::new("libnvidia-ml.so.1")).init()?))
    }

    /// The devices that a job can be given: each whole GPU, and each instance of a GPU in MIG mode.
    pub fn inventory(&self) -> Result<Vec<Identity>, Error> {
        let mut found = Vec::new();
        for index in 0..self.0.device_count()? {
            let gpu = self.0.device_by_index(index)?;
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
                found.push(Identity {
                    uuid: part.uuid()?,
                    minor,
                    mig: Some(raw::instance(&part)?),
                });
            }
        }
        Ok(found)
    }

    /// One entry for each GPU, by the number that `nvidia-smi` gives it.
    pub fn readings(&self) -> Result<Vec<Result<Reading, Error>>, Error> {
        let read = |index| Ok(read(&self.0.device_by_index(index)?)?);
        Ok((0..self.0.device_count()?).map(read).collect())
    }

    /// The GPU's total memory in bytes. It fails if any process holds some of it.
    pub(crate) fn memory_if_unused(&self, uuid: &str) -> Result<u64, Error> {
        let device = self.0.device_by_uuid(uuid)?;
        let graphics = if_supported(device.running_graphics_processes())?.unwrap_or_default();
        match device.running_compute_processes()?.iter().chain(&graphics).next() {
            Some(process) => Err(Error::InUse { pid: process.pid }),
            None => Ok(device.memory_info()?.total),
        }
    }
}

pub(crate) fn if_supported<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_),
        ) => Ok(None),
        other => other.map(Some),
    }
}
