//! Finds out whether the host has an NVIDIA GPU, without loading the driver.

use std::fs;
use std::path::Path;

const NVIDIA: &str = "0x10de";
/// The PCI class of display controllers. NVIDIA's NVLink switches have another.
const DISPLAY_CLASS: &str = "0x03";

/// True even while no driver is loaded.
pub fn has_nvidia() -> bool {
    Path::new("/dev/nvidia0").exists() || lists_nvidia_gpu("/sys/bus/pci/devices".as_ref())
}

fn lists_nvidia_gpu(devices: &Path) -> bool {
    fs::read_dir(devices).into_iter().flatten().flatten().any(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").trim() == NVIDIA && read("class").starts_with(DISPLAY_CLASS)
    })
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
