//! Holds an ssh session from outside a job to the class's `console`.

use std::os::fd::{AsFd, OwnedFd};
use std::{io, thread};

use sguard_firewall::{JoinedFirewall, sshd};
use sguard_sys::{sockets, terminal};
use sguard_types::{ClassName, Console, ConsoleRefusal};

use crate::pam::Session;
use crate::{Denied, preload};

/// Holds the job's class while the session's first program has yet to be checked.
pub const CHECK_VARIABLE: &str = "SGUARD_NEEDS_TERMINAL";

/// A connection whose bytes the kernel counts.
pub struct Counted {
    joined: JoinedFirewall,
    connection: OwnedFd,
}

/// `None` for a session that the console's rules are not about.
pub fn guard(
    joined: JoinedFirewall,
    class: &ClassName,
    session: &mut Session,
) -> Result<Option<Counted>, Denied> {
    let console = joined.0.allowed.console;
    if console == Console::Any {
        return Ok(None);
    }
    // sshd had it before it opened anything else.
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
    session.set_env(CHECK_VARIABLE, class.as_str().as_ref())?;
    session.set_env("LD_PRELOAD", &preload::own_file()?)?;
    Ok(Some(Counted { joined, connection }))
}

impl Counted {
    /// Without this the client would wait for ever, as the kernel lets nothing more through.
    /// Call it last: a process with threads cannot enter a user namespace.
    pub fn end_at_limit(self) -> io::Result<()> {
        let watch =
            move || self.joined.wait_for_cut().and_then(|()| sockets::reset(&self.connection));
        thread::Builder::new().name("sguard-console".into()).spawn(watch).map(drop)
    }
}

/// In the first program of such a session, before its `main`. Gives the reason why it may not run.
pub fn refusal(class: &str) -> Option<String> {
    let class = ClassName::new(class).ok()?;
    terminal::outputs_are_screens().contains(&false).then(|| {
        let remedy = "log in with plain `ssh NODE` to look at it; \
                      to take results out, ask with `sguard data export`";
        ConsoleRefusal { remedy, ..Console::Terminal.refusal(&class) }.message("ssh refused")
    })
}
