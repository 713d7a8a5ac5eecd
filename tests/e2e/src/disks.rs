//! Faults of a host's file systems. Each can be repaired.

use crate::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// A FUSE mount whose server has gone.
    Dead,
    /// A FUSE mount whose server never answers.
    Hung,
    ReadOnly,
    /// For a directory that is the mount point of a disk of its own.
    Full,
}

impl Cluster {
    pub fn break_dir(&self, host: &str, dir: &str, fault: DiskFault) {
        let fuse = format!(
            "test -e /dev/fuse || mknod /dev/fuse c 10 229; exec 3<>/dev/fuse
            mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other broken {dir}"
        );
        let script = match fault {
            DiskFault::Dead => fuse,
            DiskFault::Hung => {
                format!("{fuse}; setsid sleep 3000 &>/dev/null </dev/null & echo $! >/run/fuse.pid")
            }
            // The remount fails while a file is open for writing.
            DiskFault::ReadOnly => format!(
                "mkdir -pm 700 {dir}; mountpoint -q {dir} || mount --bind {dir} {dir}
                until mount -o remount,bind,ro {dir}; do sleep 0.01; done"
            ),
            DiskFault::Full => {
                format!(
                    "cd {dir}; fallocate -l 99G .filler || true; cat /dev/zero >>.filler || true"
                )
            }
        };
        self.on(host, &script).succeeds();
    }

    pub fn repair_dir(&self, host: &str, dir: &str, fault: DiskFault) {
        let script = match fault {
            DiskFault::Dead => format!("umount -ilc {dir}"),
            DiskFault::Hung => format!("umount -ilc {dir}; kill $(cat /run/fuse.pid)"),
            DiskFault::ReadOnly => format!("mount -o remount,bind,rw {dir}"),
            DiskFault::Full => format!("rm {dir}/.filler"),
        };
        self.on(host, &script).succeeds();
    }

    /// Gives the node's audit spool a small disk of its own, so that it can be filled.
    pub fn separate_spool(&self, node: &str) {
        let mount =
            "mkdir -p /var/spool/sguard; mount -t tmpfs -o size=8m,mode=700 none /var/spool/sguard";
        self.on(node, mount).succeeds();
    }
}
