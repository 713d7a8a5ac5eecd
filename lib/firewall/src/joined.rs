//! Puts a slurmstepd or an ssh session under its job's firewall.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sguard_state::files;
use sguard_sys::bpf;
use sguard_sys::fs::failed;

use crate::programs::{Program, SSH};
use crate::rules::Purpose;
use crate::{Firewall, cgroup, pin_dir, rules_file, sshd};

/// Proof that this process is in the job's cgroup, and that the programs are attached there.
pub struct JoinedFirewall(pub Firewall);

impl Firewall {
    /// Call this as root. The firewall applies to all sockets that this process and its children
    /// create from now on.
    pub fn join(self) -> io::Result<JoinedFirewall> {
        let cgroup = cgroup::join(self.run)?;
        for program in Program::of_job(&self.allowed) {
            let pinned = || bpf::open_pinned(&pin_dir(self.run).join(program.name));
            self.attach(program, &cgroup, pinned)?;
        }
        self.maps.ssh_is_safe.set(&0_u32.to_ne_bytes(), &[sshd::confines().into()])?;
        // Tests that the programs run. Before Linux 5.15, the net_cls and net_prio controllers take
        // sockets out of cgroup v2.
        let joined = JoinedFirewall(self);
        let probe = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        probe.connect(probe.local_addr()?)?;
        match joined.has_purpose(probe.as_fd(), Purpose::Daemon) {
            true => Ok(joined),
            false => Err(io::Error::other("the kernel does not run its firewall's programs")),
        }
    }

    /// Attaches a program to the cgroup, unless another process has done so.
    fn attach(
        &self,
        program: Program,
        cgroup: &Path,
        load: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<()> {
        let attach = || {
            let (cgroup, turn) = (File::open(cgroup)?, files::open(rules_file(self.run))?);
            turn.lock()?;
            // Slurm can remove a cgroup and create it again. The inode number tells the two apart.
            let name = format!("{}-on-{}", program.name, cgroup.metadata()?.ino());
            let pin = pin_dir(self.run).join(name);
            if pin.try_exists()? {
                return Ok(());
            }
            bpf::attach(&load()?, &cgroup, program.hook, &pin)
        };
        attach().map_err(failed("put its firewall on", cgroup))
    }
}

impl JoinedFirewall {
    /// Lets a slurmstepd that will run no more tasks tell its srun why.
    pub fn allow_refusal(&self) -> io::Result<()> {
        let id = fs::metadata(cgroup::isolate_step(self.0.run)?)?.ino();
        self.0.maps.refused.set(&id.to_ne_bytes(), &[1])
    }

    pub fn is_own_node(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_near = address.is_loopback() || self.0.allowed.nodes.contains(&address);
        is_near && self.0.allowed.trusts_own_nodes()
    }

    /// Counts all that is sent on sshd's `connection` as console.
    pub fn count_ssh(&self, connection: BorrowedFd) -> io::Result<()> {
        let Firewall { allowed, maps, .. } = &self.0;
        self.0.attach(SSH, cgroup::root()?, || SSH.load(allowed, maps))?;
        let purpose = (Purpose::Ssh as u32).to_ne_bytes();
        maps.purposes.set(&connection.as_raw_fd().to_ne_bytes(), &purpose)
    }

    fn has_purpose(&self, socket: BorrowedFd, purpose: Purpose) -> bool {
        let found = self.0.maps.purposes.get(&socket.as_raw_fd().to_ne_bytes());
        found.ok().flatten().is_some_and(|it| it == (purpose as u32).to_ne_bytes())
    }

    /// Sleeps until the job's console reaches its limit, which may never happen.
    pub fn wait_for_cut(&self) -> io::Result<()> {
        self.0.follow(|| Ok(self.0.usage()?.is_cut))
    }

    /// The connections of this process that count as console.
    pub fn console_connections(&self) -> io::Result<Vec<OwnedFd>> {
        let is_console = |socket: &OwnedFd| self.has_purpose(socket.as_fd(), Purpose::Console);
        Ok(sguard_sys::sockets::own()?.filter(is_console).collect())
    }
}
