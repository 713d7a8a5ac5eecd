//! Caches digests and signature checks until a reboot. If the cache fails, checks only get slower.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use sguard_state::paths::IMAGE_CACHE;
use sguard_sys::fs::ensure_dir;

use crate::sha256;

pub const LONGEST_AGE: Duration = Duration::from_secs(30 * 86_400);

/// If steps ask for one key at once, one computes and the others wait. A failure is not cached.
pub fn get_or_compute<E>(
    key: &str,
    max_age: Duration,
    compute: impl FnOnce() -> Result<String, E>,
) -> Result<String, E> {
    let path = Path::new(IMAGE_CACHE).join(sha256(format!("1 {key}").as_bytes()));
    let Ok(file) = open_locked(&path) else { return compute() };
    let is_fresh = is_younger(file.metadata(), max_age);
    let kept = io::read_to_string(&file).ok().filter(|_| is_fresh);
    if let Some(answer) = kept.as_ref().and_then(|text| text.strip_suffix('\n')) {
        return Ok(answer.into());
    }
    let entries = fs::read_dir(IMAGE_CACHE).into_iter().flatten().flatten();
    for old in entries.filter(|it| it.path() != path && !is_younger(it.metadata(), LONGEST_AGE)) {
        let _ = fs::remove_file(old.path());
    }
    let answer = compute().inspect_err(|_| drop(fs::remove_file(&path)))?;
    let _ = file.set_len(0).and_then(|()| file.write_all_at(format!("{answer}\n").as_bytes(), 0));
    Ok(answer)
}

fn open_locked(path: &Path) -> io::Result<File> {
    ensure_dir(Path::new(IMAGE_CACHE), 0o700)?;
    let file = sguard_state::files::open_or_create(path)?;
    file.lock().map(|()| file)
}

fn is_younger(file: io::Result<fs::Metadata>, age: Duration) -> bool {
    file.and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|it| it < age))
}
