//! Who runs this command, and whether sudo has made them root or only lent them sguard.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;
use nix::unistd::{geteuid, getuid};
use sguard_access::groups;
use sguard_sys::account::Account;
use sguard_sys::tool::Limits;
use sguard_sys::users::Person;

use crate::people;

pub struct Caller {
    /// As the audit log names them.
    pub person: Person,
    /// Whose groups count. It differs from the person after `su`.
    acting: u32,
    /// They may do only what their roles allow, and reach files only with their own rights.
    pub is_limited: bool,
}

impl Caller {
    pub fn find() -> Self {
        let is_root = geteuid().is_root();
        let by_sudo = people::sudo_uid().filter(|&uid| is_root && uid != 0);
        let person = if is_root { people::admin() } else { getuid().as_raw() };
        // sudo matches the program's own name, so no path or link keeps that out of the variable.
        let is_lent = std::env::var_os("SUDO_COMMAND")
            .is_some_and(|it| it.to_string_lossy().contains("sguard"));
        let is_limited = by_sudo.is_some_and(|uid| is_lent && !may_have_a_shell(uid));
        Self { person: Person::with_uid(person), acting: by_sudo.unwrap_or(person), is_limited }
    }

    /// By either of their accounts.
    pub fn is(&self, other: &Person) -> bool {
        [self.person.uid, self.acting].contains(&other.uid)
    }

    /// As the directory has it now, whatever groups their session still holds.
    pub fn is_in_any(&self, groups: &[impl AsRef<str>]) -> Result<bool> {
        let look =
            || groups::facts(self.acting, &groups::resolve(groups.iter().map(AsRef::as_ref))?);
        Ok(!look().context("cannot look up your groups")?.groups.is_empty())
    }

    /// An approval by plain root would name nobody.
    pub fn require_name(&self) -> Result<()> {
        ensure!(
            self.person.uid != 0,
            "this needs a person's name on record; log in as yourself, and use sudo"
        );
        Ok(())
    }

    /// `None` where this process's own rights are theirs.
    pub fn account(&self) -> io::Result<Option<Account>> {
        self.is_limited.then(|| Account::of(self.acting)).transpose()
    }

    /// For what names people and their work: a new file is readable only by its owner.
    pub fn create_private(&self, file: &Path) -> io::Result<File> {
        let Some(account) = self.account()? else {
            return File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
        };
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;
        let how = OpenHow::new()
            .flags(flags)
            .mode(Mode::S_IRUSR | Mode::S_IWUSR)
            .resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let opened = File::from(account.act(|| Ok(openat2(AT_FDCWD, file, how)?))?);
        // Some files of /proc judge the writer at the write, when this thread is root again.
        let is_theirs = opened.metadata().is_ok_and(|it| it.is_file() && it.uid() == self.acting);
        match is_theirs {
            true => opened.set_len(0).map(|()| opened),
            false => Err(io::Error::other("it is no file of your own; choose another name")),
        }
    }
}

pub fn require_root() -> Result<()> {
    ensure!(geteuid().is_root(), "this needs root");
    Ok(())
}

/// Then a limit would hold back nobody. If sudo cannot say, they may not.
fn may_have_a_shell(uid: u32) -> bool {
    let mut sudo = Command::new("/usr/bin/sudo");
    sudo.args([
        "--non-interactive",
        "--list",
        "--other-user",
        &Person::with_uid(uid).name,
        "/bin/sh",
    ])
    .env_clear();
    Limits::seconds(60).output(sudo.stdin(Stdio::null())).is_ok_and(|it| it.status.success())
}
