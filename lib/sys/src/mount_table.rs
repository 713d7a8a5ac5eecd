//! The mount table, and all the paths at which it shows one directory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::fs::{failed, if_present};
use crate::process::Process;

#[rustfmt::skip]
const LOCAL_KINDS: [&str; 15] = [
    "btrfs", "devtmpfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "rootfs",
    "squashfs", "tmpfs", "vfat", "xfs", "zfs",
];

/// A file system, and a directory within it.
type Origin = (OsString, PathBuf);

#[derive(Debug)]
pub struct Mount {
    origin: Origin,
    /// The device's major and minor number, such as `8:1`.
    pub device: OsString,
    pub source: PathBuf,
    pub is_writable: bool,
    /// The file system's type, and its own options.
    pub kind: String,
    pub options: String,
}

#[derive(Debug, Default)]
pub struct Mounts {
    /// The topmost mount at each mount point.
    by_point: BTreeMap<PathBuf, Mount>,
    by_origin: HashMap<OsString, BTreeMap<PathBuf, Vec<PathBuf>>>,
}

impl Mounts {
    /// The calling thread's mounts, which can differ from those of the process.
    pub fn read() -> io::Result<Self> {
        let file = Path::new("/proc/thread-self/mountinfo");
        fs::read(file).map(|text| Self::parse(&text)).map_err(failed("read", file))
    }

    pub fn of_process(process: &Process) -> io::Result<Self> {
        fs::read(process.path("mountinfo")).map(|text| Self::parse(&text))
    }

    fn parse(text: &[u8]) -> Self {
        let lines = text.split(|&byte| byte == b'\n');
        let by_point = BTreeMap::from_iter(lines.filter_map(parse_line));
        let mut by_origin = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (point, Mount { origin: (system, dir), .. }) in &by_point {
            let roots = by_origin.entry(system.clone()).or_default();
            roots.entry(dir.clone()).or_default().push(point.clone());
        }
        Self { by_point, by_origin }
    }

    pub fn is_mounted(&self, point: &Path) -> bool {
        self.by_point.contains_key(point)
    }

    /// The mounts at `dir` and below it, outer ones first.
    pub fn under<'m>(&'m self, dir: &'m Path) -> impl Iterator<Item = (&'m PathBuf, &'m Mount)> {
        within(&self.by_point, dir)
    }

    /// The mount that `dir` lies in. `dir` must have no symlinks.
    pub fn holding(&self, dir: &Path) -> Option<(&PathBuf, &Mount)> {
        dir.ancestors().find_map(|point| self.by_point.get_key_value(point))
    }

    /// Whether the way to `dir` leads through a file system that needs a server, so that a look at
    /// `dir` can hang. Symlinks are not followed. The root is left out, as nothing works without it.
    pub fn is_remote(&self, dir: &Path) -> bool {
        let on_the_way = dir.ancestors().filter(|point| point.parent().is_some());
        let mut mounts = on_the_way.filter_map(|point| self.by_point.get(point));
        mounts.any(|mount| !LOCAL_KINDS.contains(&mount.kind.as_str()))
    }

    pub fn has_automounts(&self) -> bool {
        self.by_point.values().any(|mount| mount.kind == "autofs")
    }

    /// Whether `dir` is on an automount that nothing has triggered.
    pub fn awaits_automount(&self, dir: &Path) -> bool {
        self.holding(dir).is_some_and(|(_, mount)| mount.kind == "autofs")
    }

    fn origin_of(&self, dir: &Path) -> Option<Origin> {
        let (point, Mount { origin: (system, root), .. }) = self.holding(dir)?;
        Some((system.clone(), rebase(dir, point, root)))
    }

    /// Whether another namespace has mounted `dir` or a part of it, where this one has not.
    pub fn is_bound_in(&self, other: &Self, dir: &Path) -> bool {
        let Some((system, origin)) = self.origin_of(dir) else { return false };
        let roots = other.by_origin.get(&system);
        let points = roots.into_iter().flat_map(|roots| within(roots, &origin));
        let differs = |point: &PathBuf| {
            let [own, its] = [self, other].map(|it| it.by_point.get(point).map(|it| &it.origin));
            own != its
        };
        points.flat_map(|(_, points)| points).any(differs)
    }

    /// Every other path that shows `dir` or a part of it. `dir` has no symlinks.
    pub fn second_paths(&self, dir: &Path) -> Vec<PathBuf> {
        let inner = self.under(dir).map(|(_, mount)| mount.origin.clone());
        let is_in_view = |point, path: &Path| self.holding(path).map(|(top, _)| top) == Some(point);
        let mut found = BTreeSet::new();
        for (system, origin) in self.origin_of(dir).into_iter().chain(inner) {
            let Some(roots) = self.by_origin.get(&system) else { continue };
            for (root, points) in origin.ancestors().filter_map(|dir| roots.get_key_value(dir)) {
                let paths = points.iter().map(|point| (point, rebase(&origin, root, point)));
                found.extend(paths.filter(|(point, path)| is_in_view(*point, path)).map(|it| it.1));
            }
            found.extend(within(roots, &origin).flat_map(|(_, points)| points.clone()));
        }
        found.into_iter().filter(|path| !path.starts_with(dir)).collect()
    }
}

/// The entries for `dir` and for paths below it.
pub fn within<'m, T>(
    map: &'m BTreeMap<PathBuf, T>,
    dir: &'m Path,
) -> impl Iterator<Item = (&'m PathBuf, &'m T)> {
    map.range(dir.to_owned()..).take_while(move |(path, _)| path.starts_with(dir))
}

/// Replaces the prefix `from` of `path` with `to`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.components().chain(path.components().skip(from.components().count())).collect()
}

fn parse_line(line: &[u8]) -> Option<(PathBuf, Mount)> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let [_, _, device, root, point, options, rest @ ..] = fields.as_slice() else { return None };
    let mut rest = rest.iter().skip_while(|field| **field != b"-").skip(1);
    let (kind, source) = (rest.next()?, rest.next()?);
    let (root, slash) = (PathBuf::from(unescape(root)), Path::new("/"));
    // NFS, Lustre and Ceph name the directory in the source, and can have several devices for it.
    let origin = match source.windows(2).position(|pair| pair == b":/") {
        Some(at) => {
            let export = unescape(&source[at + 1..]);
            (unescape(&source[..at]), rebase(&root, slash, Path::new(&export)))
        }
        None => (unescape(device), root),
    };
    let is_writable = options.starts_with(b"rw");
    let text = |field: &&[u8]| String::from_utf8_lossy(field).into_owned();
    let (kind, options) = (text(kind), rest.next().map(text).unwrap_or_default());
    let (device, source) = (unescape(device), unescape(source).into());
    Some((unescape(point).into(), Mount { origin, device, source, is_writable, kind, options }))
}

/// The kernel and fstab both write a space, a tab or a backslash in octal.
fn unescape(field: &[u8]) -> OsString {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let code = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        match part.get(..3).and_then(code) {
            Some(byte) => bytes.extend([&[byte], &part[3..]].concat()),
            None => bytes.extend([b"\\", part].concat()),
        }
    }
    OsString::from_vec(bytes)
}

/// The mount points that `/etc/fstab` lists.
pub fn expected() -> io::Result<BTreeSet<PathBuf>> {
    let file = Path::new("/etc/fstab");
    let text = if_present(fs::read(file)).map_err(failed("read", file))?.unwrap_or_default();
    let point = |line: &[u8]| {
        let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        fields.next().filter(|source| !source.starts_with(b"#"))?;
        Some(PathBuf::from(unescape(fields.next()?))).filter(|point| point.parent().is_some())
    };
    Ok(text.split(|&byte| byte == b'\n').filter_map(point).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:2 / /data rw shared:4 - xfs /dev/sdb rw
3 1 8:2 / /mnt/all\\040data rw - xfs /dev/sdb rw
4 1 8:2 /phi/scans /scans ro - xfs /dev/sdb rw
5 1 8:2 /phi2 /other rw - xfs /dev/sdb rw
6 2 0:40 / /data/phi/remote rw - nfs4 filer:/export/trial rw
7 1 0:41 / /net/filer rw - nfs4 filer:/export ro
8 1 8:2 / /old rw - xfs /dev/sdb rw
9 8 0:42 / /old/phi rw - tmpfs tmpfs rw
";

    #[test]
    fn a_directory_is_found_under_each_mount_of_it_of_its_parts_and_of_what_holds_it() {
        let found = Mounts::parse(TABLE).second_paths(Path::new("/data/phi"));
        assert_eq!(found, ["/mnt/all data/phi", "/net/filer/trial", "/scans"].map(Path::new));
        assert_eq!(Mounts::parse(TABLE).second_paths(Path::new("/home")), [""; 0].map(Path::new));
    }
}
