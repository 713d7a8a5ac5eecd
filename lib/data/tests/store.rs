//! Races and stored formats, which the tests on a cluster cannot time or do not keep.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use jiff::{SignedDuration, Timestamp};
use sguard_data::expire::{self, Deletion};
use sguard_data::export::{Examined, Export, Request, State};
use sguard_data::ingest::Ingest;
use sguard_data::manifest::{Expected, Head};
use sguard_data::records::{StoreRecords, new_id};
use sguard_data::{FilePath, Input, OpenStore, verify};
use sguard_policy::{Policy, PolicyText};
use sguard_sys::thread::locked;
use sguard_sys::users::Person;

/// A shell that one test starts would inherit another test's lock on its store for a moment.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Site {
    policy: Policy,
    dir: PathBuf,
    _guards: (tempfile::TempDir, MutexGuard<'static, ()>),
}

impl Site {
    fn new() -> Self {
        let guard = tempfile::tempdir().unwrap();
        let dir = guard.path().canonicalize().unwrap();
        ["store", "out", "in"].iter().for_each(|name| fs::create_dir(dir.join(name)).unwrap());
        let text = format!(
            "version = 1\n[class.c]\npartitions = ['p']\n[data]\npath = '{0}/records'\n\
             [store.trial]\npath = '{0}/store'\nclass = 'c'\nretention_days = 1",
            dir.display()
        );
        let policy = PolicyText::new("site.toml", text).parse().unwrap();
        Self { policy, dir, _guards: (guard, locked(&ONE_AT_A_TIME)) }
    }

    fn store(&self) -> OpenStore<'_> {
        // Letter case does not matter in a store's name.
        OpenStore::open(&self.policy, "Trial").unwrap()
    }

    fn write(&self, path: &str, content: &[u8]) -> File {
        fs::write(self.dir.join(path), content).unwrap();
        File::options().write(true).open(self.dir.join(path)).unwrap()
    }

    /// A time between all changes so far and all later ones, by the file system's coarse clock.
    fn moment(&self) -> Timestamp {
        let now = || self.write("clock", b"x").metadata().unwrap().modified().unwrap();
        let before = now();
        std::iter::repeat_with(now).find(|&now| now > before).unwrap().try_into().unwrap()
    }

    /// The list's id, and its files.
    fn due(&self, cutoff: Timestamp) -> (Option<String>, String) {
        let mut names = Vec::new();
        let listed = expire::list(&mut self.store(), cutoff, &hidden(), |path, _| {
            names.push(path.to_string());
            Ok(())
        });
        (listed.unwrap().list, names.join(" "))
    }

    fn shell(&self, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.dir).status();
        assert!(status.unwrap().success());
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let names = fs::read_dir(self.dir.join(folder))
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap());
        let mut names = Vec::from_iter(names);
        names.sort();
        names
    }

    fn ingest(&self, sources: &[&str], into: &str) -> Result<Vec<String>> {
        let inputs =
            Vec::from_iter(sources.iter().map(|it| Input::find(&self.dir.join(it), None).unwrap()));
        let (id, store, mut left_out) = (new_id()?, self.store(), Vec::new());
        let head = Head {
            id,
            store: "trial".into(),
            origin: "x".into(),
            sources: Vec::new(),
            by: me(),
            at: Timestamp::now(),
        };
        Ingest::prepare(&store, &inputs, &FilePath::of(into))?.run(
            &head,
            &hidden(),
            |_, cause| {
                left_out.push(cause.to_string());
            },
        )?;
        Ok(left_out)
    }
}

fn me() -> Person {
    Person::with_uid(rustix::process::geteuid().as_raw())
}

fn hidden() -> ProgressBar {
    ProgressBar::hidden()
}

#[test]
fn a_chunk_that_changes_after_the_check_never_leaves() {
    let (site, size) = (Site::new(), 9 << 20);
    let (mut file, store) = (site.write("store/model", &vec![1; size]), site.store());
    let entry = Examined::read(&vec![1; size][..], &FilePath::of("model"), None).unwrap().entry;
    let export = Export {
        id: "0123456789ab".into(),
        store: "trial".into(),
        asked_by: me(),
        seen_at: Timestamp::now(),
        request: Request {
            to: FilePath(site.dir.join("out")),
            reason: "x".into(),
            files: vec![entry],
        },
        state: State::Approved,
        decided_by: None,
        decided_at: None,
        note: None,
        despite_no_access: false,
    };
    let examined = export.examine(&store, None, &hidden()).unwrap();
    let mut put = |byte| {
        file.seek(io::SeekFrom::Start(6 << 20)).and_then(|_| file.write_all(&[byte])).unwrap()
    };
    put(2);
    let error = export.release(&store, &examined, &hidden()).unwrap_err();
    assert!(format!("{error:#}").contains("has changed"), "{error:#}");
    let partial = fs::read(site.dir.join("out/sguard-export-0123456789ab.partial/model")).unwrap();
    assert!(!partial.is_empty() && !partial.contains(&2) && !export.is_copied(&hidden()).unwrap());
    put(1);
    export.release(&store, &examined, &hidden()).unwrap();
    assert_eq!(site.names("out"), ["sguard-export-0123456789ab"]);
    assert_eq!(fs::read(export.destination().join("model").0).unwrap(), vec![1; size]);
}

#[test]
fn a_hold_in_the_middle_of_an_expiry_stops_it_with_a_receipt_and_it_can_go_on() {
    let site = Site::new();
    for name in ["a", "b", "c"] {
        site.write(&format!("store/{name}"), b"x").set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let cutoff = site.moment();
    let id =
        expire::list(&mut site.store(), cutoff, &hidden(), |_, _| Ok(())).unwrap().list.unwrap();
    let run = |mut answers: Vec<Result<Timestamp>>| {
        let expiry = Deletion::prepare(site.store(), &id).unwrap();
        assert!(site.ingest(&["in"], "").unwrap_err().to_string().contains("is working on"));
        expiry.run(&me(), &hidden(), || answers.remove(0), |_| Ok(())).unwrap()
    };
    let (totals, stop) = run(vec![Ok(cutoff), Err(anyhow!("a legal hold"))]);
    assert_eq!(stop.unwrap().to_string(), "a legal hold");
    assert_eq!((totals.deleted, totals.kept), (1, 2));
    assert_eq!(fs::read_to_string(totals.receipt).unwrap().lines().count(), 1 + 3 + 3);
    // For the last file, the retention has meanwhile been made longer.
    let (totals, stop) = run(vec![Ok(cutoff), Ok(cutoff), Ok(Timestamp::MIN)]);
    assert_eq!((totals.gone, totals.deleted, totals.kept, stop.is_none()), (1, 1, 1, true));
    assert_eq!(
        (site.names("store"), StoreRecords::store_with(&site.policy, &id, expire::DUE)),
        (vec!["c".into()], None)
    );
}

#[test]
fn retention_counts_from_the_arrival_however_a_file_came() {
    let site = Site::new();
    site.shell(
        "mkdir -p store/d store/d.1 in/folder/deep
         touch -d 2001-01-01 store/d/old store/d.1/old store/over in/copied in/moved in/linked in/folder/deep/old",
    );
    let cutoff = site.moment();
    site.shell(
        "cp -p in/copied store; cp -p in/copied store/over; mv in/moved in/folder store; ln in/linked store
         touch store/folder/later; touch -d 2001-01-01 store/folder",
    );
    assert_eq!(site.due(cutoff).1, "d/old d.1/old");
    // Neither a change of mode nor work in its folder keeps a file that has been listed.
    site.shell("chmod -R o-r store; touch store/d/new store/new");
    assert_eq!(site.due(cutoff).1, "d/old d.1/old");
    assert_eq!(site.due(site.moment()).1.split(' ').count(), 10);
}

#[test]
fn a_rename_within_the_store_keeps_an_arrival_where_files_have_birth_times() {
    let site = Site::new();
    site.shell("mkdir -p store/2020/deep; touch -d 2001-01-01 store/2020/deep/a store/b in/late");
    let cutoff = site.moment();
    assert_eq!(site.due(cutoff).1, "2020/deep/a b");
    site.shell("mkdir store/old; mv store/2020 in/late store/old; mv store/b store/old/c");
    let knows_births = site.dir.metadata().unwrap().created().is_ok();
    for _ in 0..2 {
        assert_eq!(site.due(cutoff).1, if knows_births { "old/2020/deep/a old/c" } else { "" });
    }
}

#[test]
fn a_file_whose_folder_was_renamed_after_the_list_is_not_called_gone() {
    let site = Site::new();
    site.shell("mkdir store/a; touch store/a/file");
    let cutoff = site.moment();
    let id = site.due(cutoff).0.unwrap();
    site.shell("mv store/a store/b");
    let expiry = Deletion::prepare(site.store(), &id).unwrap();
    let (totals, _) = expiry.run(&me(), &hidden(), || Ok(cutoff), |_| Ok(())).unwrap();
    assert_eq!((totals.gone, totals.failed, site.names("store/b")), (0, 1, vec!["file".into()]));
}

#[test]
fn a_folder_that_cannot_be_listed_for_once_keeps_its_arrivals() {
    let site = Site::new();
    site.shell("mkdir store/d; touch -d 2001-01-01 store/a store/d/old store/d.1");
    let cutoff = site.moment();
    assert_eq!(site.due(cutoff).1, "a d/old d.1");
    // When the walk reports "a", it has seen "d" as a folder but has not yet listed it.
    let hide = |path: &FilePath, _: io::Result<&_>| {
        (path.0 == std::path::Path::new("a")).then(|| site.shell("mv store/d in/d"));
        Ok(())
    };
    assert_eq!(expire::list(&mut site.store(), cutoff, &hidden(), hide).unwrap().due, 2);
    site.shell("mv in/d store/d");
    assert_eq!(site.due(cutoff).1, "a d/old d.1");
}

#[test]
fn old_files_whose_folder_has_changed_are_kept_and_not_said_to_have_come_later() {
    let site = Site::new();
    site.shell("mkdir store/d; touch -d 2001-01-01 store/d/old store/d/older");
    let cutoff = site.moment();
    site.shell("touch store/new store/d/new; touch -d 2001-01-01 store/d/unpacked");
    let knows_births = site.dir.metadata().unwrap().created().is_ok();
    // The second listing goes by the record of the first.
    for _ in 0..2 {
        let listed = expire::list(&mut site.store(), cutoff, &hidden(), |_, _| Ok(())).unwrap();
        let expected = if knows_births { (0, 2, 1) } else { (0, 3, 0) };
        assert_eq!((listed.due, listed.maybe_due, listed.arrived_later), expected);
    }
}

#[test]
fn a_list_that_went_by_modification_times_deletes_only_what_is_due_by_arrival() {
    let site = Site::new();
    site.shell("touch -d 2001-01-01 store/early");
    let cutoff = site.moment();
    site.shell("touch -d 2001-01-01 store/late");
    let id = site.due(site.moment()).0.unwrap();
    site.shell(r#"cd records/trial; rm *.arrivals; sed -i 's/,"arrived":"[^"]*"//' *.due"#);
    let expiry = Deletion::prepare(site.store(), &id).unwrap();
    let (totals, _) = expiry.run(&me(), &hidden(), || Ok(cutoff), |_| Ok(())).unwrap();
    assert_eq!((totals.deleted, totals.kept, site.names("store")), (1, 1, vec!["late".into()]));
}

#[test]
fn a_date_in_the_future_does_not_keep_a_file() {
    let site = Site::new();
    let later = |hours| Timestamp::now() + SignedDuration::from_hours(hours);
    site.write("store/a", b"x")
        .set_modified(SystemTime::now() + Duration::from_secs(1 << 28))
        .unwrap();
    let due =
        |cutoff| expire::list(&mut site.store(), cutoff, &hidden(), |_, _| Ok(())).unwrap().due;
    assert_eq!([due(later(-1)), due(later(1))], [0, 1]);
}

#[test]
fn an_ingest_skips_each_source_that_it_cannot_take() {
    let site = Site::new();
    let paths = ["store/old", "in/same", "out/same", "in/.sguard-exports"];
    paths.iter().for_each(|path| drop(site.write(path, path.as_bytes())));
    std::os::unix::fs::symlink("same", site.dir.join("in/link")).unwrap();
    assert_eq!(site.ingest(&["store/."], "").unwrap(), [""; 0]);
    assert!(site.ingest(&["store"], "copy").unwrap_err().to_string().contains("into itself"));
    let causes = site.ingest(&["in/.", "out/same"], "").unwrap().join("\n");
    assert!(
        ["sguard's own", "symlink", "another file"].iter().all(|it| causes.contains(it)),
        "{causes}"
    );
    assert_eq!(site.names("store"), ["old", "same"]);
    let store = site.store();
    let totals =
        verify::compare(&store, &Expected::read(&store, None).unwrap(), &hidden(), |_, _| Ok(()))
            .unwrap();
    assert_eq!((totals.intact, totals.unlisted), (2, 0));
}

#[test]
fn a_second_ingest_does_not_vouch_for_a_changed_file() {
    let site = Site::new();
    site.shell("echo a >store/old; echo b >store/same");
    assert_eq!(site.ingest(&["store/."], "").unwrap(), [""; 0]);
    let store = site.store();
    site.write("store/old", b"changed");
    site.write("store/.sguard-ingest-of-a-killed-run", b"");
    assert!(site.ingest(&["store/."], "").unwrap().concat().contains("since an earlier ingest"));
    let totals =
        verify::compare(&store, &Expected::read(&store, None).unwrap(), &hidden(), |_, _| Ok(()))
            .unwrap();
    assert_eq!((totals.intact, totals.changed, totals.unlisted), (1, 1, 1));
}
