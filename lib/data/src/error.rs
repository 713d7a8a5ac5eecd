//! Why a command is refused or fails, and why a single file cannot be used.

use std::io;
use std::path::PathBuf;

use sguard_sys::users::Person;
use sguard_types::text::quoted;

use crate::FilePath;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Access(#[from] sguard_access::Error),
    #[error(transparent)]
    NoAuditLog(#[from] sguard_audit::admin::NotKept),
    #[error(transparent)]
    Policy(#[from] sguard_policy::PolicyError),
    #[error("there is no store {}; the policy has: {known}", quoted(.name))]
    NoSuchStore { name: String, known: String },
    #[error("only somebody in group {0} may do this")]
    NotSteward(&'static str),
    #[error("the store's stewards are those in {0}")]
    NotStewardOfStore(String),
    #[error("another `sguard data` is working on {0}; try again when it has finished")]
    Locked(String),

    // Ingest, verify and scan.
    #[error("cannot copy {0} into itself")]
    IntoItself(FilePath),
    #[error("cannot copy the store into itself; leave out --into")]
    StoreIntoItself,
    #[error("the sources span more than {0} stores; name fewer")]
    TooManyStores(usize),
    #[error("a source is in store {}; only `sguard data export` copies files out of that store", quoted(.0))]
    SensitiveSource(String),
    #[error("the ingest was cut short, and can be run again: {0}")]
    IngestCutShort(io::Error),
    #[error("store {} has no such manifest in {} on this host; `sguard data ingest` makes one", quoted(.0), .1.display())]
    NoManifest(String, PathBuf),
    #[error("cannot scan {0}: {1}")]
    CannotScan(FilePath, io::ErrorKind),
    #[error("{}: {}", quoted(.0), .1)]
    Pattern(String, regex::Error),

    // A researcher's request for an export.
    #[error("request the export under your own name, without sudo")]
    RequestByRoot,
    #[error("{0} is not in a store; put it in one first")]
    NotInStore(FilePath),
    #[error("the files are in more than one store; request one export for each store")]
    SeveralStores,
    #[error("there is no file in what you named")]
    NoFiles,
    #[error("an export may have at most {0} files; request it in parts")]
    TooManyFiles(usize),
    #[error("{0} is a symlink or a special file; name the files without it")]
    NotExportable(FilePath),
    #[error("{1} exports of {0} are waiting already; a steward has to decide on some first")]
    TooManyWaiting(Person, usize),
    #[error("give the destination with --to")]
    NoDestination,
    #[error(
        "--to has to exist, and a confined job cannot create it; create it before the job: {0}"
    )]
    MissingDestination(io::Error),
    #[error("{0} is not a directory")]
    DestinationNotDirectory(FilePath),
    #[error("{0} is in the store itself; give --to a directory outside the store")]
    DestinationInStore(FilePath),
    #[error("{} is in closed store {}; export to another directory, then ingest the files", .0, quoted(.1))]
    DestinationInClosedStore(FilePath, String),
    #[error("{0} is local to each job or host; give --to a shared directory")]
    DestinationIsLocal(FilePath),
    #[error(
        "ask from a job that may write to the store; if this is one, have a steward run `sguard data export list` once: {0}"
    )]
    CannotSaveRequest(io::Error),
    #[error("its id is taken; request the export again")]
    IdTaken,

    // A steward's review of an export.
    #[error("there is no export {0}; see `sguard data export list`")]
    NoSuchExport(String),
    #[error("export {0} is refused: {1}")]
    ExportRefused(String, Box<Self>),
    #[error("it is {0}, and not {1}")]
    WrongState(&'static str, &'static str),
    #[error("export {0} is {1} already")]
    AlreadyClosed(String, &'static str),
    #[error("you asked for it, so another steward has to decide")]
    OwnExport,
    #[error("the export has no file {0}; give the path as `show` lists it")]
    NoSuchFile(FilePath),
    #[error("a file has changed since the request, or cannot be read or written")]
    UnusableFile,
    #[error("{0}. Reject the export, or approve it with --accept REASON")]
    Concerns(String),
    #[error("{0} may no longer use the store; approve it again, or reject it")]
    NoLongerEntitled(Person),
    #[error("{0} already exists with other content; move it away")]
    DestinationTaken(FilePath),
    #[error("{0}. The export is still approved: fix the cause and release it, or reject it")]
    StillApproved(Box<Self>),

    // Expiry.
    #[error("store {} is under the legal hold {}", quoted(.0), quoted(.1))]
    LegalHold(String, String),
    #[error("store {} has no retention_days, so its files never expire", quoted(.0))]
    NoRetention(String),
    #[error(
        "there is no list {0}, or its files are deleted already; `sguard data expire` makes a new list"
    )]
    NoSuchList(String),
    #[error("nothing is deleted: {0}")]
    NothingDeleted(Box<Self>),
    #[error("the command was interrupted; confirm the list again")]
    Interrupted,
}

/// The cause within an `io::Error` about one file. The message follows the file's path.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("it is not a plain path within the store")]
    NotPlainPath,
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it is a symlink, or lies behind one")]
    Symlink,
    #[error("it belongs to another store")]
    OtherStore,
    #[error("it is another mount")]
    OtherMount,
    #[error("its name is reserved for sguard's own files")]
    ReservedName,
    #[error("the store has another file of that name; use --into for a new folder")]
    NameTaken,
    #[error("it has changed since an earlier ingest; restore it, or give it a new name")]
    ChangedSinceIngest,
    #[error("it changed while it was read")]
    ChangedWhileRead,
    #[error("it has changed since the export was requested")]
    ChangedSinceRequest,
    #[error("its folder has been renamed or deleted; list the store again")]
    FolderGone,
    #[error("it would be larger than {0} MiB; request fewer files")]
    RequestTooLarge(u64),
    #[error("its mode, size or links have been changed; request the export again")]
    RequestAltered,
    #[error("it is damaged; request the export again")]
    RequestDamaged,
}

impl From<FileError> for io::Error {
    /// The kind `CrossesDevices` stands for all that lies outside a tree's bounds.
    fn from(error: FileError) -> Self {
        let is_outside = matches!(error, FileError::OtherStore | FileError::OtherMount);
        Self::new(
            if is_outside { io::ErrorKind::CrossesDevices } else { io::ErrorKind::Other },
            error,
        )
    }
}

/// Fails with `error` unless `condition` holds.
pub(crate) fn ensure<E>(condition: bool, error: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(error) }
}
