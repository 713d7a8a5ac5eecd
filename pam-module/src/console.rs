//! Applies the class's `console` to an ssh session from outside the job.

use std::os::fd::AsFd;

use sguard_firewall::{JoinedFirewall, sshd};
use sguard_sys::sockets;
use sguard_types::{ClassName, Console, ConsoleRefusal};

use crate::pam::Session;
use crate::{Denied, preload};

/// Has the kernel count the session's bytes. `None` if `console` does not apply to the session.
/// Gives a task that resets the connection at the limit: the firewall then drops all output, so the
/// client would else wait for ever.
pub fn guard(
    joined: JoinedFirewall,
    class: &ClassName,
    session: &mut Session,
) -> Result<Option<impl FnOnce() + Send + use<>>, Denied> {
    let console = joined.0.allowed.console;
    if console == Console::Any {
        return Ok(None);
    }
    // The client's connection is the first socket that sshd has.
    let connection = sockets::own()?.next();
    let connection = connection.ok_or_else(|| Denied::because("its connection cannot be found"))?;
    if sockets::peer(&connection).is_some_and(|peer| joined.is_own_node(peer)) {
        return Ok(None);
    }
    if console == Console::None {
        return Err(Denied::by_console(console.refusal(class)));
    }
    if joined.0.usage()?.is_cut {
        return Err(Denied::by_console(ConsoleRefusal::at_limit(class)));
    }
    if sshd::Config::read().serves_sftp_itself() {
        let cause = "sshd here has internal-sftp, which would copy files out of the job";
        return Err(Denied::because(cause));
    }
    joined.count_ssh(connection.as_fd())?;
    // sshd learns only later whether the client wants a terminal, and does not call PAM again.
    session.set_env(preload::CHECK_VARIABLE, class.as_str().as_ref())?;
    session.set_env("LD_PRELOAD", &preload::own_file()?)?;
    Ok(Some(move || drop(joined.wait_for_cut().and_then(|()| sockets::reset(&connection)))))
}
