//! Has fanotify report each file that is opened in some stores.
//!
//! It watches their whole file systems, as a mark on a mount would miss the copies of that mount
//! which a container makes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::fanotify::{EventFFlags, Fanotify, FanotifyEvent, InitFlags, MarkFlags, MaskFlags};
use sguard_state::job_record::WatchedStore;
use sguard_sys::file_handle;
use sguard_sys::fs::{context, failed};
use sguard_sys::mount_table::Mounts;
use sguard_types::FileRecords;

/// `FAN_EVENT_METADATA_LEN`.
const EVENT_BYTES: usize = 24;

pub struct Open<'s> {
    pub store: &'s str,
    /// The file's path within the store, or its inode number.
    pub file: String,
    pub is_written: bool,
    pub pid: i32,
    /// The store has a `source`.
    pub is_hidden_outside_jobs: bool,
}

pub struct Opens {
    group: Fanotify,
    /// Each store, under its path on the node and under its path in the job.
    stores: BTreeMap<PathBuf, WatchedStore>,
    /// A directory in each mount that holds a part of a store, with its device.
    mounts: BTreeMap<PathBuf, (u64, File)>,
}

impl Opens {
    pub fn new() -> io::Result<Self> {
        let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
        let files = EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_LARGEFILE;
        // Without `O_NONBLOCK`, a named pipe or a leased file would block the reader.
        let group = Fanotify::init(flags, files | EventFFlags::O_NONBLOCK);
        let group = group.map_err(context("the kernel gives no fanotify"))?;
        Ok(Self { group, stores: BTreeMap::new(), mounts: BTreeMap::new() })
    }

    pub fn watch(&mut self, stores: &[WatchedStore]) -> io::Result<()> {
        let how = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        let events = MaskFlags::FAN_OPEN | MaskFlags::FAN_CLOSE_WRITE;
        let mounts = Mounts::read()?;
        for store in stores {
            let inner = mounts.under(&store.location).map(|(point, _)| point);
            for dir in [&store.location].into_iter().chain(inner).filter(|it| !it.is_file()) {
                let opened = File::open(dir).map_err(failed("open", dir))?;
                let marked = self.group.mark(how, events, &opened, None::<&Path>);
                marked.map_err(failed("watch", dir))?;
                // Stores that share a mount need one descriptor between them.
                let point = mounts.holding(dir).map(|(point, _)| point);
                self.mounts.insert(point.unwrap_or(dir).into(), (opened.metadata()?.dev(), opened));
            }
            self.stores
                .extend([&store.location, &store.path].map(|it| (it.clone(), store.clone())));
        }
        Ok(())
    }

    /// How many events are waiting. `fs.fanotify.max_queued_events` is the most.
    pub fn queued(&self) -> io::Result<usize> {
        Ok(rustix::io::ioctl_fionread(&self.group)? as usize / EVENT_BYTES)
    }

    /// Waits up to `most` for events, and passes a batch of them to `see`. Gives their number, and
    /// whether any have been lost.
    pub fn read(&self, most: Duration, mut see: impl FnMut(Open)) -> (usize, bool) {
        let timeout = PollTimeout::try_from(most).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.group.as_fd(), PollFlags::POLLIN)], timeout);
        let events = match self.group.read_events() {
            Err(Errno::EAGAIN | Errno::EINTR) => return (0, false),
            // The kernel could not open the event's file for us.
            Err(_) => return (1, true),
            Ok(events) => events,
        };
        // Pid 0 is a process outside this PID namespace, such as one in another container.
        let of_others =
            events.iter().filter(|it| ![0, std::process::id() as i32].contains(&it.pid()));
        of_others.filter_map(|event| self.open_of(event)).for_each(&mut see);
        (events.len(), events.iter().any(|it| it.mask().contains(MaskFlags::FAN_Q_OVERFLOW)))
    }

    fn open_of(&self, event: &FanotifyEvent) -> Option<Open<'_>> {
        let file = event.fd()?;
        let found = rustix::fs::fstat(file).ok()?;
        let mounts = self.mounts.values().filter(|(device, _)| *device == found.st_dev);
        // The path can be of no use: a container may have mounted the store elsewhere, or the job's
        // view may be gone. Then the file is opened again through the node's own mount.
        let mut reopened = mounts.filter_map(|(_, it)| file_handle::reopen(file, it.as_fd()).ok());
        let (store, path) =
            self.place(file).or_else(|| reopened.find_map(|it| self.place(it.as_fd())))?;
        let file = match store.form {
            FileRecords::Paths => {
                // Bytes that are not UTF-8 are spelt out, so that two such names stay different.
                let parts = path.as_os_str().as_encoded_bytes().utf8_chunks();
                let path = String::from_iter(
                    parts.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())),
                );
                let of_deleted = path.strip_suffix(" (deleted)").filter(|_| found.st_nlink == 0);
                of_deleted.unwrap_or(&path).into()
            }
            _ => found.st_ino.to_string(),
        };
        Some(Open {
            store: &store.name,
            file,
            is_written: event.mask().contains(MaskFlags::FAN_CLOSE_WRITE),
            pid: event.pid(),
            is_hidden_outside_jobs: store.location != store.path,
        })
    }

    fn place(&self, file: BorrowedFd) -> Option<(&WatchedStore, PathBuf)> {
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        let (top, store) = path.ancestors().find_map(|dir| self.stores.get_key_value(dir))?;
        Some((store, path.strip_prefix(top).ok()?.into()))
    }
}
