//! Ownership-checked reads and atomic writes. Root and slurmctld act on a file only if nobody but
//! root and SlurmUser could have written or swapped it, and all such access goes through here.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use rustix::process::geteuid;
use sguard_slurm_config::SlurmConf;
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::trusted::{Dir, NewFile, Owners, Untrusted};
use sguard_sys::users;
use sguard_types::Run;

/// Who may own configuration files: root and SlurmUser.
pub const CONFIG_OWNERS: Owners = Owners(&is_slurm_user);
/// Who may own sguard's own files: also this process's user. slurmctld runs as SlurmUser, so its
/// plugin needs no look-up in the directory.
const STATE_OWNERS: Owners = Owners(&|uid| Ok(uid == geteuid().as_raw() || is_slurm_user(uid)?));

/// The runs that have a file `RUN.extension` in `dir`, which need not exist.
pub fn runs_in(dir: &Path, extension: &str) -> io::Result<Vec<Run>> {
    let runs = open_dir(dir)?.map_or(Ok(Vec::new()), |opened| runs_of(&opened, extension));
    runs.map_err(failed("list", dir))
}

pub(crate) fn runs_of(dir: &Dir, extension: &str) -> io::Result<Vec<Run>> {
    let run = |name: &str| Run::parse(name.strip_suffix(extension)?.strip_suffix('.')?);
    Ok(dir.names()?.iter().filter_map(|name| run(name.to_str()?)).collect())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Replace {
    /// Return only once the file would survive a power cut.
    pub durable: bool,
    pub owner: Option<u32>,
}

impl Replace {
    pub const DURABLE: Self = Self { durable: true, owner: None };

    /// A reader sees the old content or the new, never a part. Only the owner may read it.
    pub fn write(self, file: &Path, content: &[u8]) -> io::Result<()> {
        self.write_with(file, content, Permissions::from_mode(0o600))
    }

    pub fn write_with(self, file: &Path, content: &[u8], mode: Permissions) -> io::Result<()> {
        let how = NewFile { mode, owner: self.owner, is_durable: self.durable };
        (STATE_OWNERS.place_of(file).and_then(|(dir, name)| dir.replace(name, content, &how)))
            .map_err(failed("write", file))
    }
}

/// Opens a file for reading. As in `std`, an error from the kernel does not name the file.
pub fn open(file: impl AsRef<Path>) -> io::Result<File> {
    STATE_OWNERS.open(file.as_ref())
}

pub fn read(file: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(file)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn read_to_string(file: impl AsRef<Path>) -> io::Result<String> {
    io::read_to_string(open(file)?)
}

/// Opens a file for reading and appending, or to lock it. A new file gets mode 600.
pub fn open_or_create(file: &Path) -> io::Result<File> {
    (STATE_OWNERS.place_of(file).and_then(|(dir, name)| dir.open_or_create(name)))
        .map_err(failed("open", file))
}

/// It is no error if the file does not exist.
pub fn remove(file: &Path) -> io::Result<()> {
    let removed = STATE_OWNERS.place_of(file).and_then(|(dir, name)| dir.remove(name));
    if_present(removed).map(drop).map_err(failed("remove", file))
}

/// Fails unless root and SlurmUser alone can have put there what `dir` holds. It need not exist.
pub fn check_dir(dir: &Path) -> io::Result<()> {
    open_dir(dir).map(drop)
}

/// `None` if it does not exist.
pub(crate) fn open_dir(dir: &Path) -> io::Result<Option<Dir<'static>>> {
    if_present(STATE_OWNERS.dir(dir)).map_err(failed("use", dir))
}

/// Makes a directory that only `owner` can enter, or gives them the one that is there.
pub fn give_dir(dir: &Path, owner: u32) -> io::Result<()> {
    dir.parent().filter(|parent| !parent.exists()).map_or(Ok(()), |it| ensure_dir(it, 0o755))?;
    (STATE_OWNERS.place_of(dir).and_then(|(above, name)| above.give_dir(name, owner)))
        .map_err(failed("hand over", dir))
}

/// Fails if anybody but root and `also_trusted` could change or swap what is at `path`.
pub fn check_trusted(path: &Path, also_trusted: Option<u32>) -> io::Result<()> {
    let checked = Owners(&|uid| Ok(Some(uid) == also_trusted)).check(path);
    checked.map_err(|it| if Untrusted::is_cause_of(&it) { it } else { failed("find", path)(it) })
}

/// Fails if others could change slurm.conf or a file that it includes. Gives SlurmUser's id.
pub fn check_conf(conf: &SlurmConf) -> io::Result<Option<u32>> {
    let slurm_uid = users::uid_of(conf.slurm_user())?;
    conf.files.iter().try_for_each(|file| check_trusted(file, slurm_uid)).map(|()| slurm_uid)
}

/// Whoever can write slurm.conf could make themselves SlurmUser, so then no user counts as it.
fn is_slurm_user(uid: u32) -> io::Result<bool> {
    static KNOWN: OnceLock<u32> = OnceLock::new();
    if KNOWN.get().is_none()
        && let Ok(conf) = SlurmConf::here()
        && let Some(found) = check_conf(&conf)?
    {
        let _ = KNOWN.set(found);
    }
    Ok(KNOWN.get() == Some(&uid))
}
