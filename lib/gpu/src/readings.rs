//! Asks NVML for each of a GPU's signals.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, MemoryLocation, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::{self as sys, field_id as id};
use sguard_health::{Fabric, Reading};

use crate::raw;

/// No GPU has more links. This limits a count that comes from the driver.
const MOST_NVLINKS: i64 = 64;

/// Collects the errors that mean more than "this GPU has no such signal".
#[derive(Default)]
struct Errors {
    lost: Option<NvmlError>,
    first: Option<String>,
}

impl Errors {
    fn take<T>(&mut self, what: &str, result: Result<T, NvmlError>) -> Option<T> {
        use NvmlError::*;
        match result {
            Ok(value) => return Some(value),
            // The driver gives any of these for a signal that it, the model or MIG mode lacks.
            Err(NotSupported | FunctionNotFound | FailedToLoadSymbol(_) | InvalidArg) => {}
            Err(NoPermission | NotFound | NoData | VgpuEccNotSupported) => {}
            Err(UnexpectedVariant(sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH)) => {}
            Err(UnexpectedVariant(sys::nvmlReturn_enum_NVML_ERROR_DEPRECATED)) => {}
            Err(error @ (GpuLost | ResetRequired)) => self.lost = Some(error),
            Err(error) => _ = self.first.get_or_insert_with(|| format!("{what}: {error}")),
        }
        None
    }
}

/// The PCI address, in the form that the kernel's log uses.
pub(crate) fn pci(device: &Device) -> Result<String, NvmlError> {
    let info = device.pci_info()?;
    Ok(format!("{:04x}:{:02x}:{:02x}", info.domain, info.bus, info.device))
}

pub(crate) fn read(device: &Device) -> Result<Reading, NvmlError> {
    let mut errors = Errors::default();
    let mut gpu = Reading {
        uuid: device.uuid()?,
        model: errors.take("name", device.name()).unwrap_or_default(),
        pci: errors.take("address", pci(device)),
        minor: errors.take("device file", device.minor_number()),
        is_mig: errors.take("MIG", device.mig_mode()).is_some_and(|mode| mode.current != 0),
        // No fault depends on these values, so a failure to read them is not a fault.
        busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        used_bytes: device.memory_info().ok().map(|memory| memory.used),
        milliwatts: device.power_usage().ok(),
        sm_megahertz: device.clock_info(Clock::SM).ok(),
        ..Reading::default()
    };
    temperatures(device, &mut gpu, &mut errors);
    memory(device, &mut gpu, &mut errors);
    links(device, &mut gpu, &mut errors);
    errors.lost.map_or(Ok(Reading { failed: errors.first, ..gpu }), Err)
}

fn fields<const N: usize>(device: &Device, errors: &mut Errors, ids: [u32; N]) -> [Option<i64>; N] {
    let values = errors.take("fields", raw::fields(device, ids));
    values.map_or([None; N], |values| values.map(|value| errors.take("a field", value)))
}

fn count(value: Option<i64>) -> Option<u64> {
    value?.try_into().ok()
}

fn temperatures(device: &Device, gpu: &mut Reading, errors: &mut Errors) {
    let ids = [
        id::NVML_FI_DEV_MEMORY_TEMP,
        id::NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
        id::NVML_FI_DEV_PERF_POLICY_THERMAL,
    ];
    let [of_memory, slowdown_margin, nanoseconds] = fields(device, errors, ids);
    let mut threshold = |kind| errors.take("threshold", device.temperature_threshold(kind));
    gpu.slowdown_celsius = threshold(TemperatureThreshold::Slowdown);
    gpu.memory_max_celsius = threshold(TemperatureThreshold::MemoryMax);
    gpu.celsius = errors.take("temperature", device.temperature(TemperatureSensor::Gpu));
    gpu.headroom = slowdown_margin.and_then(|least| {
        Some(i64::from(errors.take("margin", raw::margin(device))?).saturating_sub(least))
    });
    // A GPU with no sensor on its memory can give 0.
    gpu.memory_celsius = of_memory.and_then(|it| it.try_into().ok()).filter(|&it| it > 0);
    gpu.thermal_nanoseconds = count(nanoseconds);
    let reasons = errors.take("clocks", device.current_throttle_reasons());
    gpu.slowdown_reasons = reasons.map(|reasons| reasons.bits());
}

fn memory(device: &Device, gpu: &mut Reading, errors: &mut Errors) {
    use EccCounter::{Aggregate, Volatile};
    use MemoryError::{Corrected, Uncorrected};
    let mut total = |kind, counter| errors.take("ECC", device.total_ecc_errors(kind, counter));
    // The total comes first, so that an error in between cannot look like one outside the DRAM.
    gpu.uncorrectable_ecc = total(Uncorrected, Volatile);
    gpu.corrected_ecc = total(Corrected, Volatile);
    gpu.lifetime_uncorrectable = total(Uncorrected, Aggregate);
    gpu.lifetime_corrected = total(Corrected, Aggregate);
    let in_dram = device.memory_error_counter(Uncorrected, Volatile, MemoryLocation::Device);
    gpu.uncorrectable_in_dram = errors.take("ECC", in_dram);
    gpu.is_sram_worn_out = errors.take("SRAM", raw::is_sram_worn_out(device));
    let ids = [
        id::NVML_FI_DEV_REMAPPED_COR,
        id::NVML_FI_DEV_REMAPPED_UNC,
        id::NVML_FI_DEV_RETIRED_SBE,
        id::NVML_FI_DEV_RETIRED_DBE,
        id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
        id::NVML_FI_DEV_REMAPPED_PENDING,
        id::NVML_FI_DEV_REMAPPED_FAILURE,
        id::NVML_FI_DEV_RETIRED_PENDING,
    ];
    let [rows, bad_rows, pages, bad_pages, action, flags @ ..] =
        fields(device, errors, ids).map(count);
    (gpu.remapped_rows, gpu.retired_pages) = ([rows, bad_rows], [pages, bad_pages]);
    gpu.recovery_action = action;
    [gpu.is_remap_pending, gpu.has_remap_failed, gpu.is_retirement_pending] =
        flags.map(|flag| flag.map(|flag| flag != 0));
}

fn links(device: &Device, gpu: &mut Reading, errors: &mut Errors) {
    let ids = [
        id::NVML_FI_DEV_NVLINK_LINK_COUNT,
        id::NVML_FI_DEV_PCIE_REPLAY_COUNTER,
        id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
    ];
    let [links, replays, link_errors @ ..] = fields(device, errors, ids);
    (gpu.pcie_replays, gpu.nvlink_errors) = (count(replays), link_errors.map(count));
    gpu.active_nvlinks = links.filter(|&links| links > 0).map(|links| {
        let is_active = |&link: &u32| {
            errors.take("NVLink", device.link_wrapper_for(link).is_active()) == Some(true)
        };
        (0..links.min(MOST_NVLINKS) as u32).filter(is_active).count() as u32
    });
    gpu.fabric = match errors.take("fabric", raw::fabric(device)) {
        None | Some((sys::NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, _)) => None,
        Some((sys::NVML_GPU_FABRIC_STATE_COMPLETED, 0)) => Some(Fabric::Joined),
        Some((sys::NVML_GPU_FABRIC_STATE_COMPLETED, _)) => Some(Fabric::Failed),
        Some(_) => Some(Fabric::Starting),
    };
    gpu.pcie_width = errors.take("PCIe", device.current_pcie_link_width());
    gpu.max_pcie_width = errors.take("PCIe", device.max_pcie_link_width());
}
