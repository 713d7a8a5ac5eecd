//! The node's page for Prometheus. GPU readings have dcgm-exporter's names, so that its dashboards work.

use std::sync::atomic::Ordering;

use sguard_daemon::metrics::Page;
use sguard_health::Reading;
use sguard_monitor::{Site, State, Watch};

use crate::identity;
use crate::tenants::{Tenant, Tenants};

type Value = fn(&Reading) -> Option<u64>;

#[rustfmt::skip]
const READINGS: [(&str, &str, &str, Value); 21] = [
    ("DCGM_FI_DEV_GPU_TEMP", "gauge", "Temperature, in C.", |it| it.celsius.map(u64::from)),
    ("DCGM_FI_DEV_MEMORY_TEMP", "gauge", "Temperature of the memory, in C.", |it| it.memory_celsius.map(u64::from)),
    ("DCGM_FI_DEV_GPU_UTIL", "gauge", "Time in which a kernel ran, in percent.", |it| it.busy_percent.map(u64::from)),
    ("DCGM_FI_DEV_FB_USED", "gauge", "Memory in use, in MiB.", |it| Some(it.used_bytes? >> 20)),
    ("DCGM_FI_DEV_SM_CLOCK", "gauge", "Clock of the multiprocessors, in MHz.", |it| it.sm_megahertz.map(u64::from)),
    ("DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", "counter", "Corrected errors since the last reset.", |it| it.corrected_ecc),
    ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "counter", "Uncorrectable errors since the last reset.", |it| it.uncorrectable_ecc),
    ("DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", "counter", "Corrected errors ever.", |it| it.lifetime_corrected),
    ("DCGM_FI_DEV_ECC_DBE_AGG_TOTAL", "counter", "Uncorrectable errors ever.", |it| it.lifetime_uncorrectable),
    ("DCGM_FI_DEV_RETIRED_SBE", "counter", "Pages retired for corrected errors.", |it| it.retired_pages[0]),
    ("DCGM_FI_DEV_RETIRED_DBE", "counter", "Pages retired for uncorrectable errors.", |it| it.retired_pages[1]),
    ("DCGM_FI_DEV_RETIRED_PENDING", "gauge", "Whether a page waits to be retired.", |it| it.is_retirement_pending.map(u64::from)),
    ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "counter", "Rows remapped for corrected errors.", |it| it.remapped_rows[0]),
    ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "counter", "Rows remapped for uncorrectable errors.", |it| it.remapped_rows[1]),
    ("DCGM_FI_DEV_ROW_REMAP_FAILURE", "gauge", "Whether a remapping has failed.", |it| it.has_remap_failed.map(u64::from)),
    ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "counter", "PCIe replays.", |it| it.pcie_replays),
    ("DCGM_FI_DEV_THERMAL_VIOLATION", "counter", "Time slowed for heat, in ns.", |it| it.thermal_nanoseconds),
    ("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", "counter", "NVLink CRC errors in flow control.", |it| it.nvlink_errors[0]),
    ("DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", "counter", "NVLink CRC errors in data.", |it| it.nvlink_errors[1]),
    ("DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", "counter", "NVLink replays.", |it| it.nvlink_errors[2]),
    ("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "counter", "NVLink recoveries.", |it| it.nvlink_errors[3]),
];

pub fn fill(page: &mut Page, watch: &Watch, tenants: &Tenants, is_policy_valid: bool) {
    let (tenants, node) = (tenants.list(), watch.node.name());
    let site = watch.site();
    let is_observed = site.health.mode == sguard_types::Mode::Observe;
    let state = watch.state();
    for gpu in &state.gpus {
        let own = Vec::from_iter(tenants.iter().filter(|it| !it.has_left && it.has(gpu.minor)));
        for tenant in own.iter().copied().map(Some).chain(own.is_empty().then_some(None)) {
            add_gpu(page, &site, &state, node, gpu, tenant);
        }
    }
    let mut faults = page.gauge("sguard_node_fault", "A fault that the node has now.");
    for fault in state.ledger.faults() {
        let (finding, told) =
            (&fault.finding, if is_observed { "observed" } else { fault.drain_status.name() });
        let (signal, grade) = (finding.signal.name(), finding.grade().name());
        let labels = [
            ("node", node),
            ("fault", &finding.name),
            ("signal", signal),
            ("grade", grade),
            ("drain", told),
        ];
        faults.add(&labels, 1);
    }
    let mut xids = page.counter("sguard_xids_total", "Xid and SXid errors.");
    for ((pci, code, source), count) in &state.xids {
        xids.add(
            &[("node", node), ("pci", pci), ("code", &code.to_string()), ("source", source)],
            count,
        );
    }
    for (name, kind, help, value) in [
        ("sguard_health_polls_total", "counter", "Looks at the GPUs.", state.polls),
        (
            "sguard_kernel_log_gaps_total",
            "counter",
            "Times that records were overwritten unread.",
            state.log_gaps,
        ),
        (
            "sguard_kernel_log_readable",
            "gauge",
            "Whether Xid lines can be seen.",
            state.is_log_readable.into(),
        ),
        (
            "sguard_inventory_changes",
            "gauge",
            "Parts that differ from the node's baseline.",
            identity::CHANGES.load(Ordering::Relaxed) as u64,
        ),
        (
            "sguard_gpus_released",
            "gauge",
            "Whether the daemon has let go of the GPUs.",
            state.ledger.are_gpus_released.into(),
        ),
    ] {
        page.metric(name, kind, help).add(&[("node", node)], value);
    }
    page.policy(is_policy_valid);
    sguard_daemon::audit_metrics::add_to(page, false);
}

fn add_gpu(
    page: &mut Page,
    site: &Site,
    state: &State,
    node: &str,
    gpu: &Reading,
    tenant: Option<&Tenant>,
) {
    let known = state.ledger.gpus().iter().find(|known| known.uuid == gpu.uuid);
    let number = known.map(|known| known.number.to_string()).unwrap_or_default();
    let bus =
        gpu.pci.as_ref().map(|pci| format!("{:0>14}.0", pci.to_uppercase())).unwrap_or_default();
    let device = gpu.minor.map(|minor| format!("nvidia{minor}")).unwrap_or_default();
    let record = tenant.map(|tenant| &tenant.record);
    let job = record.map(|it| it.run.job.to_string()).unwrap_or_default();
    let labels = [
        ("gpu", number.as_str()),
        ("UUID", &gpu.uuid),
        ("pci_bus_id", &bus),
        ("device", &device),
        ("modelName", &gpu.model),
        ("Hostname", node),
        // Prometheus keeps `job` for itself.
        ("hpc_job", &job),
        (
            "account",
            record
                .and_then(|it| it.account.as_deref())
                .filter(|it| site.knows_account(it))
                .unwrap_or_default(),
        ),
        ("class", record.and_then(|it| it.class.as_ref()).map_or("", |class| class.as_str())),
    ];
    for (name, kind, help, value) in READINGS {
        value(gpu).into_iter().for_each(|value| page.metric(name, kind, help).add(&labels, value));
    }
    let last_xid = gpu.pci.as_ref().and_then(|pci| state.last_xids.get(pci)).unwrap_or(&0);
    page.gauge("DCGM_FI_DEV_XID_ERRORS", "The code of the last Xid error.").add(&labels, last_xid);
    if let Some(milliwatts) = gpu.milliwatts {
        page.gauge("DCGM_FI_DEV_POWER_USAGE", "Power, in W.")
            .add(&labels, f64::from(milliwatts) / 1e3);
    }
    if let Some(seconds) = tenant.and_then(|tenant| tenant.idle_seconds.get(&gpu.uuid)) {
        let help = "For how long a job has had the GPU and run nothing on it.";
        page.gauge("sguard_gpu_idle_seconds", help).add(&labels, seconds.round());
    }
}
