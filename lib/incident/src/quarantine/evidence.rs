//! Copies what a reboot or the end of a process would destroy. A process's arguments can contain
//! sensitive data, so only root can read the copies, and only their digest leaves the node.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::json;
use sguard_audit::event::Evidence;
use sguard_state::files::Replace;
use sguard_state::job_record;
use sguard_state::paths::{self, EVIDENCE_DIR};
use sguard_sys::fs::{ensure_dir, entries};

const COPIED: [&str; 11] = [
    "/dev/kmsg",
    "/proc/modules",
    "/proc/self/mountinfo",
    "/proc/net/tcp",
    "/proc/net/tcp6",
    "/proc/net/udp",
    "/proc/net/udp6",
    "/proc/net/unix",
    "/proc/net/arp",
    "/run/utmp",
    paths::HEALTH,
];
const MOST_FILE_BYTES: u64 = 64 << 20;

/// Makes the copies, in a new directory.
pub fn gather_evidence() -> io::Result<Evidence> {
    let dir =
        Path::new(EVIDENCE_DIR).join(Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string());
    ensure_dir(Path::new(EVIDENCE_DIR), 0o700).and_then(|()| ensure_dir(&dir, 0o700))?;
    let keep = |name: &str, bytes: &[u8]| {
        let written = Replace::DURABLE.write(&dir.join(name), bytes);
        written.map(|()| hex::encode(digest(&SHA256, bytes)))
    };
    let jobs = job_record::list()?.into_iter().flat_map(|stored| stored.read()).flatten();
    let made = [
        ("jobs.json", serde_json::to_vec(&Vec::from_iter(jobs))?),
        ("processes.jsonl", processes()?.into_bytes()),
    ];
    let copied = COPIED.iter().filter_map(|path| Some((path.rsplit('/').next()?, copy(path)?)));
    let mut sums = String::new();
    for (name, bytes) in made.into_iter().chain(copied) {
        sums += &format!("{}  {name}\n", keep(name, &bytes)?);
    }
    Ok(Evidence { sha256: keep("SHA256SUMS", sums.as_bytes())?, dir })
}

/// Reads what the file holds at this moment, without waiting for more.
fn copy(path: &str) -> Option<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    // /dev/kmsg returns only whole records, so the buffer must fit one. Its end shows as EAGAIN.
    let (file, mut bytes) = (io::BufReader::with_capacity(16 << 10, file), Vec::new());
    let _ = file.take(MOST_FILE_BYTES).read_to_end(&mut bytes);
    Some(bytes)
}

fn processes() -> io::Result<String> {
    let describe = |dir: PathBuf| {
        let pid: u32 = dir.file_name()?.to_str()?.parse().ok()?;
        let text =
            |name| fs::read(dir.join(name)).map(|it| String::from_utf8_lossy(&it).into_owned());
        let link = |path: PathBuf| Some(fs::read_link(path).ok()?.to_string_lossy().into_owned());
        let process = json!({
            "pid": pid,
            "uid": dir.metadata().ok()?.uid(),
            "stat": text("stat").ok(),
            "cgroup": text("cgroup").ok(),
            "arguments": Vec::from_iter(text("cmdline").unwrap_or_default().split_terminator('\0')),
            "program": link(dir.join("exe")),
            "directory": link(dir.join("cwd")),
            "open": Vec::from_iter(entries(dir.join("fd")).filter_map(link)),
        });
        Some(format!("{process}\n"))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| describe(entry.path())).collect())
}
