//! The NVML calls that nvml-wrapper lacks, or whose answers it cannot parse.

use std::mem;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings as sys;
use serde::{Deserialize, Serialize};

/// A MIG instance. The compute instances of one GPU instance share their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

pub fn instance(device: &Device) -> Result<Instance, NvmlError> {
    let library = device.nvml().lib();
    // SAFETY: each of the two functions fills one number.
    let ask = |getter| unsafe { fill(device, getter, |_| {}) };
    Ok(Instance {
        gpu_instance: ask(nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?)?,
        compute_instance: ask(nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?)?,
    })
}

type Getter<T> = unsafe extern "C" fn(sys::nvmlDevice_t, *mut T) -> sys::nvmlReturn_t;

/// # Safety
/// `T` is a number or a C struct of numbers, and `getter` is NVML's function that fills one.
unsafe fn fill<T>(
    device: &Device,
    getter: &Getter<T>,
    prepare: impl FnOnce(&mut T),
) -> Result<T, NvmlError> {
    // SAFETY: by the contract `T` holds only numbers, for which zeros are valid.
    let mut answer = unsafe { mem::zeroed() };
    prepare(&mut answer);
    // SAFETY: the handle lasts as long as `device`, and the pointer is to a live local.
    nvml_try(unsafe { getter(device.handle(), &raw mut answer) }).map(|()| answer)
}

/// The value of the `version` field in version 1 of an NVML struct.
fn first_version<T>(_: &T) -> u32 {
    size_of::<T>() as u32 | 1 << 24
}

pub fn is_sram_worn_out(device: &Device) -> Result<bool, NvmlError> {
    let getter = nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: nvml.h defines the struct with only numbers, and this function fills it.
    let status = unsafe { fill(device, getter, |it| it.version = first_version(it)) }?;
    Ok(status.bThresholdExceeded != 0)
}

/// How many degrees the GPU is below its highest operating temperature.
pub fn margin(device: &Device) -> Result<i32, NvmlError> {
    let getter = nvml_sym(device.nvml().lib().nvmlDeviceGetMarginTemperature.as_ref())?;
    // SAFETY: nvml.h defines the struct with only numbers, and this function fills it.
    Ok(unsafe { fill(device, getter, |it| it.version = first_version(it)) }?.marginTemperature)
}

/// The state of the GPU's registration with the NVLink fabric, and its status once that is
/// complete. It uses the unversioned call, which every driver has.
pub fn fabric(device: &Device) -> Result<(u32, u32), NvmlError> {
    let getter = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: nvml.h defines the struct with only numbers, and this function fills it.
    let info = unsafe { fill(device, getter, |_| {}) }?;
    Ok((info.state.into(), info.status))
}

pub fn is_confidential(nvml: &Nvml) -> Result<bool, NvmlError> {
    let getter = nvml_sym(nvml.lib().nvmlSystemGetConfComputeState.as_ref())?;
    let mut state =
        sys::nvmlConfComputeSystemState_t { environment: 0, ccFeature: 0, devToolsMode: 0 };
    // SAFETY: the pointer is to a live local, of the type that nvml.h asks for.
    nvml_try(unsafe { getter(&raw mut state) })?;
    Ok(state.ccFeature == sys::NVML_CC_SYSTEM_FEATURE_ENABLED
        && state.environment == sys::NVML_CC_SYSTEM_ENVIRONMENT_PROD
        && state.devToolsMode == sys::NVML_CC_SYSTEM_DEVTOOLS_MODE_OFF)
}

/// Reads several fields with one call. Each can fail by itself.
pub fn fields<const N: usize>(
    device: &Device,
    ids: [u32; N],
) -> Result<[Result<i64, NvmlError>; N], NvmlError> {
    let getter = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the struct holds only numbers, for which zeros are valid.
    let mut values =
        ids.map(|id| sys::nvmlFieldValue_t { fieldId: id, ..unsafe { mem::zeroed() } });
    // SAFETY: the handle lasts as long as `device`, and the array has that many entries.
    nvml_try(unsafe { getter(device.handle(), N as i32, values.as_mut_ptr()) })?;
    Ok(values.map(|sys::nvmlFieldValue_t { nvmlReturn, valueType, value, .. }| {
        nvml_try(nvmlReturn)?;
        // SAFETY: the union was zeroed before the call, and any bytes are a valid integer.
        unsafe {
            match valueType {
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => Ok(value.usVal.into()),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Ok(value.uiVal.into()),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => Ok(value.siVal.into()),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
                | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
                | sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => Ok(value.sllVal),
                _ => Err(NvmlError::NotSupported),
            }
        }
    }))
}
