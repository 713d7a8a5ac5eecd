//! The machine's own disk, for a sandbox, whose files otherwise lie in memory.

use std::process::Command;

use sguard_e2e::{Cluster, Outcome};
use sguard_sys::loop_device;

/// An empty ext4 on a loop device with direct I/O. It goes with the sandbox.
pub fn mount(cluster: &Cluster, host: &str, place: &str, gib: u64) {
    let image = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    image.as_file().set_len(gib << 30).unwrap();
    let options = ["-q", "-b4096", "-i8192", "-Oencrypt", "-Elazy_journal_init=1"];
    Outcome::of(Command::new("/sbin/mkfs.ext4").args(options).arg(image.path())).succeeds();
    let device = loop_device::attach(image.path()).unwrap();
    // Only the nodes see the machine's loop devices.
    let numbers = Outcome::of(Command::new("stat").arg("-c0x%t 0x%T").arg(&device.path)).succeeds();
    let mount = format!(
        "mknod /dev/bench b {numbers}; mount -o noinit_itable /dev/bench {place}
         chmod 711 {place}; rmdir {place}/lost+found"
    );
    cluster.on(host, &mount).succeeds();
}
