//! Gives a confined job its owner's lasting home. A job that cannot have one runs with the real
//! home, read-only, and `sguard status` tells why.

use std::io;
use std::path::Path;

use anyhow::Result;
use sguard_confine::home::LastingHome;
use sguard_state::home::Home;
use sguard_state::status::Status;
use sguard_sys::account::Account;
use sguard_sys::users;
use sguard_types::Access;

use super::{Setup, view};
use crate::Start;

pub fn provide(setup: &mut Setup) -> Result<()> {
    if !setup.record.is_confined() {
        return Ok(());
    }
    let (home, problem) = match mount_and_update(setup) {
        Ok((home, problem)) => (Some(home), problem),
        Err(problem) => (None, Some(problem)),
    };
    setup.record.home = home;
    let status = Status { home_problem: problem.map(|it| it.to_string()), ..view::status(setup) };
    Ok(status.overwrite(setup.record.run)?)
}

/// Gives the home, and why it may lack files of the real one.
fn mount_and_update(setup: &Setup) -> io::Result<(Home, Option<io::Error>)> {
    let (Start { job, node, policy, .. }, user) = (setup.start, view::store_user(setup));
    let real = users::home(job.uid).and_then(|home| home.canonicalize().ok());
    let real = real.filter(|home| home.parent().is_some());
    let real = real.ok_or(io::Error::other("this node does not have your home directory"))?;
    if setup.stores.open.keys().any(|store| store.starts_with(&real) || real.starts_with(store)) {
        return Err(io::Error::other("a store and your home directory lie one within the other"));
    }
    let is_here = |path: &&Path| setup.stores.open.get(*path) == Some(&Access::Write);
    let stores = policy.home_stores(&user).map(|store| &*store.path).filter(is_here);
    // A study's job has its home in that study, even if the user has one in another of its stores.
    let stores = Vec::from_iter(stores.take(if user.study.is_some() { 1 } else { usize::MAX }));

    let name = job.user.clone().filter(|name| !name.starts_with('.') && !name.contains('/'));
    let (user, account) =
        (name.unwrap_or(job.uid.to_string()), Account::of_or_plain(job.uid, job.gid));
    let home =
        LastingHome { uid: job.uid, gid: job.gid, user: &user, account: &account, real: &real };
    // All nodes share the home, and no task starts before each of their prologs has ended.
    let is_first = job.nodes.first().is_none_or(|first| first == node.name());
    let update =
        || is_first.then(|| home.update(job.work_dir.as_deref(), &job.outputs).err()).flatten();
    let view = setup.record.view.ok_or(io::ErrorKind::NotFound)?;
    sguard_view::visit(view, setup.record.run, || Ok((home.mount(&stores)?, update())))?
}
