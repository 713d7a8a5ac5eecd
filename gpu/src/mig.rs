//! The two calls of NVML about MIG that nvml-wrapper lacks.

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use serde::{Deserialize, Serialize};

/// Compute instances within one GPU instance share their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

pub fn instance(device: &Device) -> Result<Instance, NvmlError> {
    let library = device.nvml().lib();
    let ask = |function: &Result<unsafe extern "C" fn(_, *mut u32) -> _, _>| {
        let (function, mut id) = (nvml_sym(function.as_ref())?, 0);
        // SAFETY: the handle lasts as long as `device`, and the pointer is to a live local.
        nvml_try(unsafe { function(device.handle(), &raw mut id) }).map(|()| id)
    };
    Ok(Instance {
        gpu_instance: ask(&library.nvmlDeviceGetGpuInstanceId)?,
        compute_instance: ask(&library.nvmlDeviceGetComputeInstanceId)?,
    })
}
