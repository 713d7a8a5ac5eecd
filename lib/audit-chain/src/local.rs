//! The audit log on this host: its chain, and the keys and anchors that it is checked with.

use std::fs;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_audit::event::{Command, EnrolledKey};
use sguard_audit::{Event, Outcome, admin};
use sguard_policy::AuditSettings;
use sguard_state::files::{self, Replace};
use sguard_state::paths::{self, ANCHORS_FILE, LOCAL_DIR};
use sguard_sys::fs::{at_path, failed, if_present, open_input};
use sguard_types::text::listed;

use crate::{Anchor, Chain, Keys, OpenChain, PublicKey, Rotate, invalid_data};

/// A hundred keys for each of 5,000 hosts.
const MOST_KEY_BYTES: u64 = 64 << 20;

pub fn own_chain() -> io::Result<Chain> {
    Ok(Chain::new(Path::new(LOCAL_DIR), &sguard_sys::host_name()?))
}

/// For a command: has `act` work on this host's chain, which a daemon must have made.
pub fn with_own_chain<T>(act: impl FnOnce(&mut OpenChain) -> io::Result<T>) -> io::Result<T> {
    if !Path::new(LOCAL_DIR).exists() {
        let problem =
            "this host has no audit chain; run this where sguard-controld or sguard-healthd runs";
        return Err(io::Error::new(io::ErrorKind::NotFound, problem));
    }
    act(&mut own_chain()?.open(Timestamp::now())?)
}

/// Begins a new file of this host's chain, and gives its path.
pub fn rotate(how: Rotate, settings: &AuditSettings) -> io::Result<PathBuf> {
    let file = with_own_chain(|chain| {
        for dir in [paths::MEMORY_SPOOL_DIR, paths::SPOOL_DIR] {
            chain.finish_batch(Path::new(dir), |_| {})?;
        }
        chain.keep_up(settings, how).map(|()| chain.file())
    })?;
    // This record also wakes the daemon, which then forwards the new file.
    let event = Event::Command(Command::finished("audit rotate"));
    admin::record(event, Outcome::Success, format!("began {}", file.display())).map(|()| file)
}

/// Any file but `own` is a copy that the caller has chosen, so its owner is not checked.
fn open_own_or_copy(file: &Path, own: &Path) -> io::Result<BufReader<fs::File>> {
    if file == own { files::open(file).map(BufReader::new) } else { open_input(file) }
}

pub fn read_keys(file: &Path) -> io::Result<Keys> {
    let read = || {
        let opened = open_own_or_copy(file, &paths::enrolled_keys());
        let text = io::read_to_string(opened?.take(MOST_KEY_BYTES + 1))?;
        if text.len() as u64 > MOST_KEY_BYTES {
            let most = MOST_KEY_BYTES >> 20;
            return Err(invalid_data(format!("it goes past the limit of {most} MiB")));
        }
        Keys::parse(&text).map_err(invalid_data)
    };
    read().map_err(failed("read", file))
}

/// No file means that nothing is enrolled.
pub fn enrolled_keys() -> io::Result<Keys> {
    let file = paths::enrolled_keys();
    if file.exists() { read_keys(&file) } else { Ok(Keys::default()) }
}

/// The keys in `file`, or else the enrolled ones, which then have to exist.
pub fn keys_to_verify_with(file: Option<&Path>) -> Result<Keys> {
    let enrolled = paths::enrolled_keys();
    ensure!(
        file.is_some() || enrolled.exists(),
        "no keys are enrolled in {}; name a copy of that file with --keys, or see `sguard audit enroll --help`",
        enrolled.display()
    );
    Ok(read_keys(file.unwrap_or(&enrolled))?)
}

/// Adds the keys of `offered` that `file` lacks, records that, and gives those keys.
pub fn enroll<'k>(offered: &'k Keys, file: &Path) -> io::Result<Vec<&'k PublicKey>> {
    let dir = fs::File::open(file.with_file_name("")).map_err(failed("write", file))?;
    dir.lock()?;
    let text = if_present(files::read_to_string(file)).map_err(failed("read", file))?;
    let mut text = text.unwrap_or_default();
    let known = Keys::parse(&text).map_err(invalid_data).map_err(at_path(file))?;
    let refused = |cause| invalid_data(format!("nothing is enrolled: {cause}"));
    let new = known.new_among(offered).map_err(refused)?;
    if !new.is_empty() {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.extend(new.iter().map(|key| format!("{key}\n")));
        let readable = fs::Permissions::from_mode(0o644);
        Replace::DURABLE.write_with(file, text.as_bytes(), readable)?;
    }
    // A record has room for about 200 keys.
    for some in new.chunks(100) {
        let keys = some.iter().map(|key| EnrolledKey {
            host: key.host.clone(),
            since: key.since.0,
            ed25519: hex::encode(key.ed25519),
        });
        let result = Command::Finished { result_of: "audit enroll".into(), keys: keys.collect() };
        let message = format!("enrolled keys of {}", listed(some.iter().map(|key| &key.host)));
        admin::record(Event::Command(result), Outcome::Success, message)?;
    }
    Ok(new)
}

/// Where each host's chain ended. `sguard audit verify --json` prints a superset of this.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Anchors {
    #[serde(default)]
    pub version: u32,
    pub hosts: Vec<Anchor>,
}

impl Anchors {
    pub fn read(file: &Path) -> io::Result<Option<Self>> {
        let read = || Ok(serde_json::from_reader(open_own_or_copy(file, ANCHORS_FILE.as_ref())?)?);
        if_present(read()).map_err(failed("read", file))
    }
}
