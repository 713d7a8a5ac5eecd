//! Who runs this command, and whether sudo gives them all of root or only the `sguard` command.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{geteuid, getuid};
use sguard_sys::account::Account;
use sguard_sys::fs::context;
use sguard_sys::invoker;
use sguard_sys::tool::Limits;
use sguard_sys::users::Person;

use crate::groups;

pub struct Caller {
    /// Whom the audit log names.
    pub person: Person,
    /// The user whose groups count. After `su`, this is not `person`.
    acting: u32,
    /// Whether sudo lets the caller run `sguard` but not a shell. Such a caller may do only what
    /// their roles allow, and reaches files only with their own rights.
    pub is_limited: bool,
}

impl Caller {
    pub fn find() -> Self {
        let is_root = geteuid().is_root();
        let by_sudo = invoker::sudo_uid().filter(|&uid| is_root && uid != 0);
        let person = if is_root { invoker::admin() } else { getuid().as_raw() };
        // A sudoers rule matches the program's own name, so no other path or link can keep
        // "sguard" out of SUDO_COMMAND.
        let sudo_ran_sguard = std::env::var_os("SUDO_COMMAND")
            .is_some_and(|it| it.to_string_lossy().contains("sguard"));
        let is_limited = by_sudo.is_some_and(|uid| sudo_ran_sguard && !may_run_root_shell(uid));
        Self { person: Person::with_uid(person), acting: by_sudo.unwrap_or(person), is_limited }
    }

    /// Whether `other` is the account that the caller logged in with, or the one that ran sudo.
    pub fn is(&self, other: &Person) -> bool {
        [self.person.uid, self.acting].contains(&other.uid)
    }

    /// Asks the directory service, because a session keeps groups that its user has since left.
    pub fn is_in_any(&self, groups: &[impl AsRef<str>]) -> io::Result<bool> {
        groups::resolve(groups.iter().map(AsRef::as_ref))
            .and_then(|gids| groups::facts(self.acting, &gids))
            .map(|facts| !facts.groups.is_empty())
            .map_err(context("cannot look up your groups"))
    }

    /// Refuses a direct root login, because the audit log could not say who that was.
    pub fn require_name(&self) -> Result<()> {
        let refusal = "this needs a person's name on record; log in as yourself, and use sudo";
        ensure!(self.person.uid != 0, refusal);
        Ok(())
    }

    /// The account with whose rights to open the caller's paths. `None` means this process's own.
    pub fn account(&self) -> io::Result<Option<Account>> {
        self.is_limited.then(|| Account::of(self.acting)).transpose()
    }

    /// Opens an output file with the caller's rights. A new file is readable only by its owner.
    pub fn create_private(&self, file: &Path) -> io::Result<File> {
        let Some(account) = self.account()? else {
            return File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
        let (mode, resolve) = (Mode::RUSR | Mode::WUSR, ResolveFlags::NO_MAGICLINKS);
        let opened = File::from(account.act(|| Ok(openat2(CWD, file, flags, mode, resolve)?))?);
        // Some files in /proc check permissions at each write, when this thread is root again.
        if !opened.metadata().is_ok_and(|it| it.is_file() && it.uid() == self.acting) {
            let cause = "it is not a regular file that you own; choose another name";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        opened.set_len(0).map(|()| opened)
    }
}

pub fn require_root() -> Result<()> {
    ensure!(geteuid().is_root(), "this needs root");
    Ok(())
}

/// Roles cannot limit a user who may run a shell as root. If sudo cannot answer, the answer is no.
fn may_run_root_shell(uid: u32) -> bool {
    let user = Person::with_uid(uid).name;
    let mut sudo = Command::new("/usr/bin/sudo");
    sudo.args(["--non-interactive", "--list", "--other-user", &user, "/bin/sh"]).env_clear();
    Limits::seconds(60).output(sudo.stdin(Stdio::null())).is_ok_and(|it| it.status.success())
}
