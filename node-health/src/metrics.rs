//! The node's metrics. GPU readings have dcgm-exporter's names, so that its dashboards work.

use std::fmt;
use std::sync::atomic::Ordering;

use sguard_daemon::metrics::MetricType::{self, Counter, Gauge};
use sguard_daemon::metrics::Page;
use sguard_health::Reading;
use sguard_monitor::gpu_jobs::GpuJob;
use sguard_monitor::{NodeConfig, State};
use sguard_sys::thread::locked;
use sguard_types::Mode;

use crate::shared::Shared;

type Value = fn(&Reading) -> Option<u64>;

/// A GPU reading becomes a metric with one line here: its name, type, help and value.
#[rustfmt::skip]
const READINGS: &[(&str, MetricType, &str, Value)] = &[
    ("DCGM_FI_DEV_GPU_TEMP", Gauge, "Temperature, in C.", |it| it.celsius.map(u64::from)),
    ("DCGM_FI_DEV_MEMORY_TEMP", Gauge, "Temperature of the memory, in C.", |it| it.memory_celsius.map(u64::from)),
    ("DCGM_FI_DEV_GPU_UTIL", Gauge, "Time in which a kernel ran, in percent.", |it| it.busy_percent.map(u64::from)),
    ("DCGM_FI_DEV_FB_USED", Gauge, "Memory in use, in MiB.", |it| Some(it.used_bytes? >> 20)),
    ("DCGM_FI_DEV_SM_CLOCK", Gauge, "Clock of the multiprocessors, in MHz.", |it| it.sm_megahertz.map(u64::from)),
    ("DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", Counter, "Corrected errors since the last reset.", |it| it.corrected_ecc),
    ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Counter, "Uncorrectable errors since the last reset.", |it| it.uncorrectable_ecc),
    ("DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", Counter, "Corrected errors ever.", |it| it.lifetime_corrected),
    ("DCGM_FI_DEV_ECC_DBE_AGG_TOTAL", Counter, "Uncorrectable errors ever.", |it| it.lifetime_uncorrectable),
    ("DCGM_FI_DEV_RETIRED_SBE", Counter, "Pages retired for corrected errors.", |it| it.retired_pages[0]),
    ("DCGM_FI_DEV_RETIRED_DBE", Counter, "Pages retired for uncorrectable errors.", |it| it.retired_pages[1]),
    ("DCGM_FI_DEV_RETIRED_PENDING", Gauge, "Whether a page waits to be retired.", |it| it.is_retirement_pending.map(u64::from)),
    ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", Counter, "Rows remapped for corrected errors.", |it| it.remapped_rows[0]),
    ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", Counter, "Rows remapped for uncorrectable errors.", |it| it.remapped_rows[1]),
    ("DCGM_FI_DEV_ROW_REMAP_FAILURE", Gauge, "Whether a remapping has failed.", |it| it.has_remap_failed.map(u64::from)),
    ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", Counter, "PCIe replays.", |it| it.pcie_replays),
    ("DCGM_FI_DEV_THERMAL_VIOLATION", Counter, "Time slowed for heat, in ns.", |it| it.thermal_nanoseconds),
    ("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", Counter, "NVLink CRC errors in flow control.", |it| it.nvlink_errors[0]),
    ("DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", Counter, "NVLink CRC errors in data.", |it| it.nvlink_errors[1]),
    ("DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", Counter, "NVLink replays.", |it| it.nvlink_errors[2]),
    ("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", Counter, "NVLink recoveries.", |it| it.nvlink_errors[3]),
];

pub fn write(page: &mut Page, shared: &Shared) -> fmt::Result {
    shared.common.audit_metrics.write_for_node(page)?;
    let (node, config) = (shared.monitor.node.name(), shared.monitor.config());
    let state = shared.monitor.state();
    write_gpus(page, node, &config, &state)?;

    let is_observed = config.health.mode == Mode::Observe;
    let mut faults = page.gauge("sguard_node_fault", "A current fault of the node.")?;
    for fault in state.health.faults() {
        let drain = if is_observed { "observed" } else { fault.drain_status.into() };
        let finding = &fault.finding;
        let labels = [
            ("node", node),
            ("fault", &finding.name),
            ("signal", finding.signal.name()),
            ("grade", finding.grade().name()),
            ("drain", drain),
        ];
        faults.sample(&labels, 1)?;
    }
    let mut unfit =
        page.gauge("sguard_start_fault", "A fault that keeps jobs from starting here.")?;
    for fault in locked(&shared.start_faults).iter() {
        unfit.sample(&[("node", node), ("fault", &fault.name)], 1)?;
    }
    let mut xids = page.counter("sguard_xids_total", "Xid and SXid errors.")?;
    for ((pci, code, source), &count) in &state.xids {
        let code = code.to_string();
        xids.sample(&[("node", node), ("pci", pci), ("code", &code), ("source", source)], count)?;
    }

    let labels = &[("node", node)];
    page.counter("sguard_health_polls_total", "Attempts to sample the GPUs.")?
        .sample(labels, state.polls)?;
    page.counter("sguard_kernel_log_gaps_total", "Times that unread records were overwritten.")?
        .sample(labels, state.log_gaps)?;
    page.gauge("sguard_kernel_log_readable", "Whether the kernel's log can be read.")?
        .sample(labels, u32::from(state.is_log_readable))?;
    page.gauge("sguard_inventory_changes", "Parts that differ from the node's baseline.")?
        .sample(labels, shared.inventory_changes.load(Ordering::Relaxed))?;
    page.gauge("sguard_gpus_released", "Whether `sguard health release` is in force.")?
        .sample(labels, u32::from(state.health.are_gpus_released))
}

/// A GPU has one series for each job that has it, or one without a job.
fn write_gpus(page: &mut Page, node: &str, config: &NodeConfig, state: &State) -> fmt::Result {
    let mut series = Vec::new();
    for gpu in &state.gpus {
        let known = state.health.gpus.iter().find(|known| known.uuid == gpu.uuid);
        let bus = gpu.pci.as_ref().map(|pci| format!("{:0>14}.0", pci.to_uppercase()));
        let jobs = state.gpu_jobs.values().filter(|it| !it.has_ended && it.has(gpu.minor));
        let jobs = Vec::from_iter(jobs.map(Some));
        for job in if jobs.is_empty() { vec![None] } else { jobs } {
            let record = job.map(|job| &job.record);
            let account = record.and_then(|it| it.account.clone());
            let labels = [
                ("gpu", known.map(|known| known.number.to_string())),
                ("UUID", Some(gpu.uuid.clone())),
                ("pci_bus_id", bus.clone()),
                ("device", gpu.minor.map(|minor| format!("nvidia{minor}"))),
                ("modelName", Some(gpu.model.clone())),
                ("Hostname", Some(node.into())),
                // Prometheus reserves the label `job`.
                ("hpc_job", record.map(|it| it.run.job.to_string())),
                ("account", account.filter(|it| config.knows_account(it))),
                ("class", record.and_then(|it| it.class.as_ref()).map(ToString::to_string)),
            ];
            series.push((gpu, job, labels));
        }
    }
    for &(name, kind, help, value) in READINGS {
        page.metric(name, kind, help)?
            .samples(series.iter().map(|(gpu, _, it)| (it, value(gpu))))?;
    }
    let last_xid =
        |gpu: &Reading| *gpu.pci.as_ref().and_then(|it| state.last_xids.get(it)).unwrap_or(&0);
    page.gauge("DCGM_FI_DEV_XID_ERRORS", "The code of the last Xid error.")?
        .samples(series.iter().map(|(gpu, _, it)| (it, Some(u32::from(last_xid(gpu))))))?;
    let watts = |gpu: &Reading| Some(f64::from(gpu.milliwatts?) / 1e3);
    page.gauge("DCGM_FI_DEV_POWER_USAGE", "Power, in W.")?
        .samples(series.iter().map(|(gpu, _, it)| (it, watts(gpu))))?;
    let idle = |gpu: &Reading, job: &GpuJob| Some(job.idle_seconds.get(&gpu.uuid)?.round() as u64);
    page.gauge("sguard_gpu_idle_seconds", "For how long a job has run nothing on its GPU.")?
        .samples(series.iter().map(|(gpu, job, it)| (it, job.and_then(|job| idle(gpu, job)))))
}
