//! Which stores a class's jobs use, and where their output may go.
//!
//! Output files are judged by the text of their paths. Symlinks are left to the node.

use std::path::{Component, Path, PathBuf};

use sguard_types::text::{printable, quoted, shown_or};
use sguard_types::{Access, ClassName};

use super::{Breach, Check, Job, Rule};
use crate::refusal::Wording;
use crate::syntax::value;
use crate::{Owner, Paths, Reason, Stage, Store};

pub const RULES: &[Rule] = &[
    Rule {
        key: "reads",
        read: |key, class| key.set(&mut class.reads, |it| value::list(it, ClassName::try_from)),
        show: |class| shown_or(&class.reads, "none"),
        check: Check::One(open_store),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "confine",
        read: |key, class| key.set(&mut class.protections.confine, value::flag),
        show: |class| class.protections.confine.to_string(),
        check: Check::One(outputs),
        is_weaker: |reader, owner| owner.protections.confine && !reader.protections.confine,
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "file_records",
        read: |key, class| key.set(&mut class.file_records, value::choice),
        show: |class| class.file_records.to_string(),
        ..Rule::NO_QUEUE
    },
];

/// The limited store that takes the job's output, or else holds its working directory, or else is
/// the study of the job that submits it.
pub fn default_study<'p>(job: &Job<'p, '_>) -> Option<&'p str> {
    let (policy, Paths { work_dir, output, error, .. }) = (job.policy, job.request.paths);
    if policy.index.limited_stores.is_empty() {
        return None;
    }
    let paths = [output, error, work_dir].into_iter().flatten();
    let of_parent = job.request.study.and_then(|name| policy.stores.get_key_value(name));
    let mut stores = (paths.filter_map(|path| policy.store_at(&resolve(job, path))))
        .chain(of_parent.map(|(name, store)| (name.as_str(), store)));
    let is_writable =
        |name, store| policy.access_to(&job.store_user(Some(name)), store) == Some(Access::Write);
    let study = stores.find(|&(name, it)| it.members.is_limited() && is_writable(name, it));
    study.map(|(name, _)| name)
}

/// A job may not start on a secret store that users can also reach outside jobs.
fn open_store<'j>(job: &'j Job) -> Option<Breach<'j>> {
    if job.request.ignores_open_stores || !job.may_see_details() {
        return None;
    }
    let (class, store) = (job.name, job.policy.open_store_of(&job.store_user(job.study()))?);
    let reason = move || {
        let problem =
            format!("class \"{class}\" uses store {}, which is open outside jobs", quoted(store));
        let remedy = format!("ask your admin to run {}", Store::close_command(store));
        Reason::new(format!("store.{store}.source"), (problem, remedy))
    };
    Some(Breach { waivable: None, reason: Box::new(reason) })
}

fn outputs<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let Paths { output: out, error, .. } = job.may_see_details().then_some(job.request.paths)?;
    let mut files = [("output", out), ("error", error)].into_iter();
    files.find_map(|(option, file)| output(job, option, &resolve(job, file?)))
}

/// The wording leaves the file's name out, as a name can hold sensitive data.
fn output<'j>(job: &'j Job, option: &'static str, file: &Path) -> Option<Breach<'j>> {
    let store = job.policy.store_at(file).map(|(_, store)| store);
    let access = store.and_then(|store| job.policy.access_to(&job.store_user(job.study()), store));
    if access == Some(Access::Write) || file == Path::new("/dev/null") {
        return None;
    }
    let needs_groups = store.is_some_and(|store| store.members.groups.is_some());
    if needs_groups && matches!(job.request.owner, Owner::Unknown) {
        return Some(job.groups_unknown());
    }
    if job.class.protections.confine {
        let is_in_home = store.is_none() && is_in_lasting_home(job, file);
        return (!is_in_home).then(|| job.breach("confine", move || outside_stores(job, option)));
    }
    // A job that is not confined may write anywhere but to a store that is closed to it.
    let (class, owner) = (job.name, &access.and(store)?.class);
    Some(job.breach("reads", move || {
        let place = format!("its {option} file is in a store of class \"{owner}\"");
        let problem = format!("{place}, and the job has class \"{class}\"");
        (problem, format!("use --data-class={owner}, or --{option} with a file elsewhere"))
    }))
}

/// A confined job has its owner's lasting home in place of the real one, if it can write a store.
fn is_in_lasting_home(job: &Job, file: &Path) -> bool {
    let mut homes = job.request.paths.homes.into_iter().flatten().map(Path::new);
    homes.any(|home| home.is_absolute() && home.parent().is_some() && file.starts_with(home))
        && job.policy.home_stores(&job.store_user(job.study())).next().is_some()
}

fn outside_stores(job: &Job, option: &str) -> Wording {
    let class = job.name;
    let place = format!("the job's {option} file is not in a store that it may write to");
    let problem = format!("class \"{class}\" is confined, and {place}");
    let user = job.store_user(job.request.study.filter(|_| job.request.stage == Stage::Existing));
    let writable = job.policy.access(&user).find(|&(_, store, access)| {
        // A new job makes a limited store its study by sending its output there.
        let may_choose = job.request.stage == Stage::New && store.members.is_limited();
        access == Access::Write || (access == Access::Read && may_choose && store.class == *class)
    });
    let Some((_, store, _)) = writable else {
        let remedy = "no store is open to this job; use another account, or";
        return (problem, format!("{remedy} --{option}=/dev/null"));
    };
    let Paths { output, error, .. } = job.request.paths;
    let typed = if option == "error" { error } else { output };
    // With several studies, the output chooses one, and with it a lasting home.
    let has_choice = job.request.stage == Stage::New && job.policy.studies_of(&user).len() > 1;
    // With only its output moved, the job would fail at its first write to a relative path.
    if job.request.stage == Stage::New
        && !has_choice
        && typed.is_some_and(|it| Path::new(it).is_relative())
    {
        let dir = printable(&store.path.to_string_lossy(), 4096);
        let has_home = job.policy.home_stores(&user).next().is_some();
        let or_home = if has_home { ", or submit from your home directory" } else { "" };
        return (problem, format!("use --chdir={dir}{or_home}"));
    }
    let file = store.path.join(Paths::DEFAULT_OUTPUT);
    let file = if option == "error" { file.with_extension("err") } else { file };
    let or_other = if has_choice { ", or a file in another of your studies" } else { "" };
    (problem, format!("use --{option}={}{or_other}", printable(&file.to_string_lossy(), 4096)))
}

/// The absolute path, without `.` or `..`. Of Slurm's file name patterns only `%u` is known at
/// submission, so the others stay.
fn resolve(job: &Job, typed: &str) -> PathBuf {
    let typed: &str = match job.request.owner {
        Owner::Known { name: Some(user), .. } if typed.contains("%u") => &typed.replace("%u", user),
        _ => typed,
    };
    let start = Path::new(job.request.paths.work_dir.unwrap_or_default());
    let mut path = PathBuf::with_capacity(start.as_os_str().len() + typed.len() + 1);
    for part in start.components().chain(Path::new(typed).components()) {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            part => path.push(part),
        }
    }
    path
}
