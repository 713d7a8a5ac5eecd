//! The digest of an image on disk. A file's is that of its bytes, and a bundle's that of its listing.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use ring::digest::{Context, SHA256};
use sguard_host::files::failed;

use crate::sha256;

/// Signatures rest on each byte of a listing, so any change to its form needs a new head.
const HEAD: &str = "sguard bundle listing 1\n";
const MOST_ENTRIES: usize = 1_000_000;
const MOST_THREADS: usize = 8;

type Entry = (PathBuf, Metadata);

pub struct Listing {
    top: PathBuf,
    /// The top is the first, and they are in the order of their paths' parts.
    entries: Vec<Entry>,
}

impl Listing {
    /// It reads no file's content.
    pub fn of(top: &Path) -> io::Result<Self> {
        let found = fs::metadata(top).map_err(failed("find", top))?;
        if !found.is_file() && !top.join("config.json").exists() {
            let cause = format!("{} is no file, and no bundle with a config.json", top.display());
            return Err(io::Error::other(cause));
        }
        let mut inner = folders_under(top, &found)?;
        let (mut entries, mut waiting) = (Vec::new(), vec![(top.to_owned(), found)]);
        while let Some((path, found)) = waiting.pop() {
            if found.is_dir() {
                waiting.extend(inner.remove(path.as_os_str()).into_iter().flatten().rev());
            }
            entries.push((path, found));
        }
        Ok(Self { top: top.into(), entries })
    }

    pub(crate) fn check_owners(&self) -> io::Result<()> {
        let is_open = |it: &Metadata| it.uid() != 0 || it.mode() & 0o022 != 0 && !it.is_symlink();
        if let Some((path, _)) = self.entries.iter().find(|(_, found)| is_open(found)) {
            let remedy = "run chown -R root and chmod -R go-w on the image";
            return Err(io::Error::other(format!(
                "{} is not root's alone; {remedy}",
                path.display()
            )));
        }
        if self.entries[0].1.is_file() { Ok(()) } else { self.check_root() }
    }

    /// What lies outside the bundle is in no digest.
    fn check_root(&self) -> io::Result<()> {
        let config = self.top.join("config.json");
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(&config)?)?);
        let settings: serde_json::Value = read().map_err(failed("read", &config))?;
        let root = self.top.join(settings["root"]["path"].as_str().unwrap_or("rootfs"));
        // Slurm 22.05 takes `rootfs`, whatever the file says.
        let used = [root, self.top.join("rootfs"), config].into_iter();
        match used.flat_map(fs::canonicalize).find(|path| !path.starts_with(&self.top)) {
            Some(path) => {
                Err(io::Error::other(format!("{} is outside the bundle", path.display())))
            }
            None => Ok(()),
        }
    }

    /// It changes with any write, as not even root can set a file's time of change.
    pub(crate) fn fingerprint(&self) -> String {
        let mut sum = Context::new(&SHA256);
        for (path, it) in &self.entries {
            sum.update(path.as_os_str().as_bytes());
            let marks =
                [0, it.dev(), it.ino(), it.size(), it.ctime() as u64, it.ctime_nsec() as u64];
            sum.update(marks.map(u64::to_le_bytes).as_flattened());
        }
        hex::encode(sum.finish())
    }

    pub(crate) fn digest(&self) -> io::Result<String> {
        let sum = match self.entries[0].1.is_file() {
            true => sum_of(&self.top)?,
            false => {
                let mut text = Vec::new();
                self.write(&mut text)?;
                sha256(&text)
            }
        };
        match Self::of(&self.top)?.fingerprint() == self.fingerprint() {
            true => Ok(format!("sha256:{sum}")),
            false => Err(io::Error::other("it changed while it was read")),
        }
    }

    /// A line for each entry: its kind and mode, its path, and its content's sum or its target.
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(HEAD.as_bytes())?;
        for (path, found) in &self.entries[1..] {
            let escaped = |path: &Path| path.as_os_str().as_bytes().escape_ascii().to_string();
            let content = match found {
                _ if found.is_file() => sum_of(path)?,
                _ if found.is_symlink() => escaped(&path.read_link()?),
                _ => found.rdev().to_string(),
            };
            let name = escaped(path.strip_prefix(&self.top).unwrap_or(path));
            writeln!(to, "{:06o}\t{name}\t{content}", found.mode())?;
        }
        Ok(())
    }
}

/// What each folder holds, by name. Each step with a bundle waits for this, so the folders of one
/// depth are read side by side.
fn folders_under(top: &Path, found: &Metadata) -> io::Result<HashMap<OsString, Vec<Entry>>> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (mut folders, mut count) = (HashMap::new(), 0);
    let mut level = Vec::from_iter(found.is_dir().then(|| top.to_owned()));
    while !level.is_empty() {
        let lists = thread::scope(|scope| {
            let shares = level.chunks(level.len().div_ceil(threads));
            let readers =
                shares.map(|dirs| scope.spawn(|| Vec::from_iter(dirs.iter().map(|it| list(it)))));
            let joined = Vec::from_iter(readers).into_iter().map(|reader| reader.join());
            Vec::from_iter(
                joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            )
        });
        for (dir, entries) in std::mem::take(&mut level).into_iter().zip(lists) {
            let entries = entries?;
            level
                .extend(entries.iter().filter(|(_, it)| it.is_dir()).map(|(path, _)| path.clone()));
            count += entries.len();
            folders.insert(dir.into(), entries);
        }
        if count > MOST_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MOST_ENTRIES} files")));
        }
    }
    Ok(folders)
}

fn list(dir: &Path) -> io::Result<Vec<Entry>> {
    let read =
        |entry: io::Result<fs::DirEntry>| entry.and_then(|it| Ok((it.path(), it.metadata()?)));
    let entries = fs::read_dir(dir).and_then(|all| all.map(read).collect());
    let mut entries: Vec<Entry> = entries.map_err(failed("list", dir))?;
    entries.sort_by_cached_key(|(path, _)| path.file_name().map(OsString::from));
    Ok(entries)
}

fn sum_of(path: &Path) -> io::Result<String> {
    let read = || {
        let (mut file, mut sum, mut buffer) =
            (File::open(path)?, Context::new(&SHA256), vec![0; 256 << 10]);
        loop {
            match file.read(&mut buffer) {
                Ok(0) => return Ok(hex::encode(sum.finish())),
                Ok(count) => sum.update(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    };
    read().map_err(failed("read", path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// Sites have signed listings of this form.
    const VERSION_1: &str = "sguard bundle listing 1
100644\tconfig.json\t44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
040755\trootfs\t0
120777\trootfs/a\\n\\xc3\\xa9\t../x\\ty
100644\trootfs.txt\te3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
";

    #[test]
    fn a_bundles_digest_is_that_of_its_listing_wherever_it_lies() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir(path("rootfs")).unwrap();
        fs::write(path("config.json"), "{}").unwrap();
        fs::write(path("rootfs.txt"), "").unwrap();
        symlink("../x\ty", path("rootfs/a\né")).unwrap();
        for (name, mode) in [("rootfs", 0o755), ("config.json", 0o644), ("rootfs.txt", 0o644)] {
            fs::set_permissions(path(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        let (listing, mut text) = (Listing::of(dir.path()).unwrap(), Vec::new());
        listing.write(&mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), VERSION_1);
        assert_eq!(listing.digest().unwrap(), format!("sha256:{}", sha256(VERSION_1.as_bytes())));

        fs::write(path("rootfs.txt"), "more").unwrap();
        assert_eq!(listing.digest().unwrap_err().to_string(), "it changed while it was read");
    }
}
