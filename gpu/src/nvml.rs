//! What NVML knows about this node's GPUs.

use std::ffi::OsStr;

use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use crate::Error;

pub struct Driver(Nvml);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: String,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
}

/// A signal that the GPU does not have is `None`: not zero, and not a fault.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub uuid: String,
    pub celsius: Option<u32>,
    pub slowdown_celsius: Option<u32>,
    /// Since the driver was loaded or the GPU reset.
    pub uncorrectable_ecc: Option<u64>,
}

impl Driver {
    pub fn load() -> Result<Self, Error> {
        Ok(Self(Nvml::builder().lib_path(OsStr::new("libnvidia-ml.so.1")).init()?))
    }

    /// Every GPU. It fails if one is in MIG mode, where Slurm hands out instances and not GPUs.
    pub fn whole_gpus(&self) -> Result<Vec<Identity>, Error> {
        let identify = |index| {
            let device = self.0.device_by_index(index)?;
            if if_supported(device.mig_mode())?.is_some_and(|mode| mode.current != 0) {
                return Err(Error::Mig);
            }
            Ok(Identity { uuid: device.uuid()?, minor: device.minor_number()? })
        };
        (0..self.0.device_count()?).map(identify).collect()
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

fn read(device: &Device) -> Result<Reading, NvmlError> {
    let ecc = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    Ok(Reading {
        uuid: device.uuid()?,
        celsius: if_supported(device.temperature(TemperatureSensor::Gpu))?,
        slowdown_celsius: if_supported(
            device.temperature_threshold(TemperatureThreshold::Slowdown),
        )?,
        uncorrectable_ecc: if_supported(ecc)?,
    })
}

fn if_supported<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_),
        ) => Ok(None),
        other => other.map(Some),
    }
}
