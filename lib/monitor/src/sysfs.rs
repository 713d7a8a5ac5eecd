//! What the kernel shows of the host's hardware. `root` is where sysfs is mounted.

use std::fs;
use std::path::{Path, PathBuf};

use sguard_health::HostReading;
use sguard_sys::fs::entries;

/// The hwmon drivers whose first sensor measures a whole CPU package.
const CPU_SENSORS: [&str; 3] = ["coretemp", "k10temp", "zenpower"];
/// AMD's driver reports no limit. Its CPUs throttle at 95 or 100 degrees.
const FALLBACK_MAX_CELSIUS: u32 = 100;

fn text(dir: &Path, name: &str) -> String {
    fs::read_to_string(dir.join(name)).unwrap_or_default().trim().to_owned()
}

pub fn read(root: &Path) -> HostReading {
    let errors = |kind: &str| {
        let controllers = entries(root.join("devices/system/edac/mc"));
        controllers.flat_map(|dir| text(&dir, kind).parse()).reduce(u64::saturating_add)
    };
    let is_cpu = |dir: &PathBuf| CPU_SENSORS.contains(&text(dir, "name").as_str());
    let sensors = entries(root.join("class/hwmon")).filter(is_cpu);
    HostReading {
        uncorrectable_ecc: errors("ue_count"),
        corrected_ecc: errors("ce_count"),
        cpu_celsius: sensors.filter_map(|dir| cpu_celsius(&dir)).collect(),
        infiniband: entries(root.join("class/infiniband")).flat_map(ports).collect(),
        ..HostReading::default()
    }
}

fn cpu_celsius(dir: &Path) -> Option<(u32, u32)> {
    let celsius = |name| Some(text(dir, name).parse::<u32>().ok()? / 1000);
    let limit = celsius("temp1_crit").filter(|limit| (60..=150).contains(limit));
    Some((celsius("temp1_input")?, limit.unwrap_or(FALLBACK_MAX_CELSIUS)))
}

/// Each InfiniBand port of a card, and whether it is active. Ethernet ports are left out, and so
/// are virtual functions, which come and go.
fn ports(card: PathBuf) -> impl Iterator<Item = (String, bool)> {
    let is_virtual = card.join("device/physfn").exists();
    let counts = move |port: &PathBuf| !is_virtual && text(port, "link_layer") != "Ethernet";
    entries(card.join("ports")).filter(counts).filter_map(move |port| {
        let name = format!("{}/{}", card.file_name()?.display(), port.file_name()?.display());
        Some((name, text(&port, "state").ends_with("ACTIVE")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading_of(files: &[(&str, &str)]) -> HostReading {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        read(root.path())
    }

    #[test]
    fn a_host_without_sensors_gives_an_empty_reading() {
        let host = reading_of(&[("devices/system/edac/mc/uevent", "")]);
        assert_eq!(host, HostReading::default());
    }

    #[test]
    fn memory_errors_add_up_over_controllers() {
        let host = reading_of(&[
            ("devices/system/edac/mc/mc0/ue_count", "1"),
            ("devices/system/edac/mc/mc0/ce_count", "4"),
            ("devices/system/edac/mc/mc1/ue_count", "2"),
            ("devices/system/edac/mc/mc1/ce_count", "garbage"),
        ]);
        assert_eq!((host.uncorrectable_ecc, host.corrected_ecc), (Some(3), Some(4)));
    }

    #[test]
    fn only_cpu_sensors_give_temperatures() {
        let mut host = reading_of(&[
            ("class/hwmon/hwmon0/name", "coretemp"),
            ("class/hwmon/hwmon0/temp1_input", "71500"),
            ("class/hwmon/hwmon0/temp1_crit", "98000"),
            ("class/hwmon/hwmon1/name", "k10temp"),
            ("class/hwmon/hwmon1/temp1_input", "55125"),
            ("class/hwmon/hwmon2/name", "nvme"),
            ("class/hwmon/hwmon2/temp1_input", "120000"),
        ]);
        host.cpu_celsius.sort();
        assert_eq!(host.cpu_celsius, [(55, 100), (71, 98)]);
    }

    #[test]
    fn only_physical_infiniband_ports_count() {
        let mut host = reading_of(&[
            ("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE"),
            ("class/infiniband/mlx5_0/ports/2/state", "1: DOWN"),
            ("class/infiniband/mlx5_1/ports/1/state", "1: DOWN"),
            ("class/infiniband/mlx5_1/ports/1/link_layer", "Ethernet"),
            ("class/infiniband/mlx5_2/ports/1/state", "4: ACTIVE"),
            ("class/infiniband/mlx5_2/device/physfn", ""),
        ]);
        host.infiniband.sort();
        assert_eq!(host.infiniband, [("mlx5_0/1".into(), true), ("mlx5_0/2".into(), false)]);
    }
}
