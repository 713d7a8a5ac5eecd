//! Applies the class's `console` to an ssh session from outside the job.

use std::os::fd::{AsFd, OwnedFd};
use std::{io, thread};

use sguard_firewall::{JoinedFirewall, sshd};
use sguard_sys::sockets;
use sguard_types::{ClassName, Console, ConsoleRefusal};

use crate::pam::Session;
use crate::{Denied, preload};

/// A connection whose bytes the kernel counts.
pub struct Counted {
    joined: JoinedFirewall,
    connection: OwnedFd,
}

/// `None` for a session to which `console` does not apply.
pub fn guard(
    joined: JoinedFirewall,
    class: &ClassName,
    session: &mut Session,
) -> Result<Option<Counted>, Denied> {
    let console = joined.0.allowed.console;
    if console == Console::Any {
        return Ok(None);
    }
    // The client's connection is the first socket that sshd has.
    let connection = sockets::own()?.next();
    let connection =
        connection.ok_or_else(|| io::Error::other("its connection cannot be found"))?;
    if sockets::peer(&connection).is_some_and(|peer| joined.is_own_node(peer)) {
        return Ok(None);
    }
    if console == Console::None {
        return Err(Denied::Refused(console.refusal(class)));
    }
    if joined.0.usage()?.is_cut {
        return Err(Denied::Refused(ConsoleRefusal::at_limit(class)));
    }
    if sshd::Config::read().serves_sftp_itself() {
        let cause = "sshd here has internal-sftp, which would copy files out of the job";
        return Err(io::Error::other(cause).into());
    }
    joined.count_ssh(connection.as_fd())?;
    // sshd learns only later whether the client wants a terminal, and does not call PAM again.
    session.set_env(preload::CHECK_VARIABLE, class.as_str().as_ref())?;
    session.set_env("LD_PRELOAD", &preload::own_file()?)?;
    Ok(Some(Counted { joined, connection }))
}

impl Counted {
    /// Resets the connection at the limit. The firewall drops all further output, so the client
    /// would else wait for ever. Call this last: a process with threads cannot enter a user
    /// namespace.
    pub fn end_at_limit(self) -> io::Result<()> {
        let watch =
            move || self.joined.wait_for_cut().and_then(|()| sockets::reset(&self.connection));
        thread::Builder::new().name("sguard-console".into()).spawn(watch).map(drop)
    }
}
