//! The moment in which slurmstepd may connect to srun.
//!
//! It does so under the user's id, so no rule can tell it from the job. Were srun's ports always
//! open, the job could send to anything that listens on a high port of the login host. So they are
//! open only from a step's start until just before its tasks run. nft would take too long for that.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use sguard_slurm::Run;

use super::rules::{TABLE, window_set};
use crate::files::failed;

// From linux/netfilter/nf_tables.h.
const LIST_TABLE: u16 = 1;
const LIST_SET: u16 = 2;
const LIST_ELEMENTS: u16 = 3;
const LIST_ITEM: u16 = 1;
const ELEMENT_KEY: u16 = 1;
const DATA_VALUE: u16 = 1;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
const HEADER_BYTES: usize = 16;

pub struct Window {
    run: Run,
    uid: u32,
    /// Held shared by each step that needs the window. The last of them shuts it.
    lock: Option<File>,
    /// Kept, as closing it right after a change waits for the kernel's clean-up.
    socket: OwnedFd,
}

impl Window {
    pub fn open(run: Run, uid: u32) -> io::Result<Self> {
        let path = super::file(run, "window");
        let lock =
            File::options().append(true).create(true).open(&path).map_err(failed("open", &path))?;
        lock.lock_shared()?;
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkNetFilter);
        let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
        let window = Self { run, uid, lock: Some(lock), socket };
        window.change(libc::NFT_MSG_NEWSETELEM, libc::NLM_F_CREATE).map(|()| window)
    }

    pub fn shut(&mut self) -> io::Result<()> {
        let Some(lock) = self.lock.take() else { return Ok(()) };
        lock.unlock()?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        let shut = self.change(libc::NFT_MSG_DELSETELEM, 0);
        // Tasks that are not yet running share the descriptor, so closing it would not do.
        lock.unlock()?;
        crate::files::if_present(shut).map(drop)
    }

    fn change(&self, kind: i32, flags: i32) -> io::Result<()> {
        let key = attribute(ELEMENT_KEY | NESTED, &attribute(DATA_VALUE, &self.uid.to_ne_bytes()));
        let body = [
            attribute(LIST_TABLE, format!("{TABLE}\0").as_bytes()),
            attribute(LIST_SET, format!("{}\0", window_set(self.run)).as_bytes()),
            attribute(LIST_ELEMENTS | NESTED, &attribute(LIST_ITEM | NESTED, &key)),
        ];
        let batch = [
            message(libc::NFNL_MSG_BATCH_BEGIN, 0, &[]),
            message(
                libc::NFNL_SUBSYS_NFTABLES << 8 | kind,
                flags | libc::NLM_F_ACK,
                &body.concat(),
            ),
            message(libc::NFNL_MSG_BATCH_END, 0, &[]),
        ];
        send(self.socket.as_raw_fd(), &batch.concat(), MsgFlags::empty())?;
        // The kernel has answered by the time that `send` returns.
        let mut answer = [0; 512];
        recv(self.socket.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
        match answer[HEADER_BYTES..].first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
            0 => Ok(()),
            code => {
                let error = io::Error::from_raw_os_error(-code);
                Err(io::Error::new(
                    error.kind(),
                    format!("its firewall rules are not in place: {error}"),
                ))
            }
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = self.shut();
    }
}

fn message(kind: i32, flags: i32, body: &[u8]) -> Vec<u8> {
    let length = (HEADER_BYTES + 4 + body.len()) as u32;
    let (kind, flags) = (kind as u16, (flags | libc::NLM_F_REQUEST) as u16);
    let family = [libc::NFPROTO_INET as u8, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8];
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &family, body]
        .concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
