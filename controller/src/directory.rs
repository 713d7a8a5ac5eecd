//! Which of the policy's groups each user is in. Any look-up here may take seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use jiff::Timestamp;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use sguard_host::daemon::Alarm;
use sguard_policy::UserFacts;

/// The longest that a change in a directory server goes unseen. One in /etc is seen at once.
const REFRESH: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_millis(200);
const MOST_LOCAL_USERS: usize = 500;

type Gids = Arc<BTreeMap<String, Gid>>;

#[derive(Default)]
pub struct Directory(Mutex<State>);

#[derive(Default)]
struct State {
    /// The groups that the policy names.
    wanted: BTreeSet<String>,
    /// Their ids; `None` until they have been looked up.
    gids: Option<Gids>,
    /// Everybody who has submitted a job, whom one of those groups lists, or who is local.
    users: BTreeMap<u32, UserFacts>,
    /// Counts the changes to `users` that the plugin has to hear of.
    revision: u64,
    refresh: Duration,
}

impl Directory {
    /// Never held across a look-up.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn restore(&self, groups: BTreeSet<String>, users: BTreeMap<u32, UserFacts>) {
        let mut state = self.state();
        (state.wanted, state.users) = (groups, users);
    }

    /// Facts are renewed well before they are `max_age` old.
    pub fn follow(&self, groups: BTreeSet<String>, max_age: Duration) {
        let mut state = self.state();
        state.refresh = REFRESH.min(max_age / 3);
        if groups != state.wanted {
            // Facts from before say nothing about a new group, and must not read as "no member".
            if !groups.is_subset(&state.wanted) {
                state.users.values_mut().for_each(|user| user.checked_at = Timestamp::UNIX_EPOCH);
            }
            (state.wanted, state.gids) = (groups, None);
        }
    }

    pub fn revision(&self) -> u64 {
        self.state().revision
    }

    pub fn users(&self) -> BTreeMap<u32, UserFacts> {
        self.state().users.clone()
    }

    /// Asks the directory, and remembers the answer. After an error the old facts stay, and age.
    pub fn look_up(&self, uid: u32) -> io::Result<UserFacts> {
        let known = self.state().gids.clone();
        let gids = known.map_or_else(|| self.resolve_groups().map(|(gids, _)| gids), Ok)?;
        let mut facts =
            UserFacts { name: None, groups: BTreeSet::new(), checked_at: Timestamp::now() };
        if let Some(user) = User::from_uid(Uid::from_raw(uid))? {
            let own = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
            let is_member = gids.iter().filter(|(_, gid)| own.contains(gid));
            facts.groups = is_member.map(|(name, _)| name.clone()).collect();
            facts.name = Some(user.name);
        }
        let mut state = self.state();
        if state.gids.as_ref() == Some(&gids) {
            let old = state.users.insert(uid, facts.clone());
            let is_news = |old: UserFacts| {
                old.groups != facts.groups || old.checked_at == Timestamp::UNIX_EPOCH
            };
            state.revision += u64::from(old.is_none_or(is_news));
        }
        Ok(facts)
    }

    /// The ids of the policy's groups, and the members that the directory lists for them.
    fn resolve_groups(&self) -> io::Result<(Gids, BTreeSet<String>)> {
        let wanted = self.state().wanted.clone();
        let (mut gids, mut members) = (BTreeMap::new(), BTreeSet::new());
        for name in &wanted {
            if let Some(group) = Group::from_name(name)? {
                gids.insert(name.clone(), group.gid);
                members.extend(group.mem);
            }
        }
        let (gids, mut state) = (Arc::new(gids), self.state());
        if state.wanted == wanted {
            state.gids = Some(Arc::clone(&gids));
        }
        Ok((gids, members))
    }

    /// One user's failure does not keep the others from being renewed.
    fn refresh(&self) -> io::Result<()> {
        let (_, members) = self.resolve_groups()?;
        let mut uids: BTreeSet<u32> = self.state().users.keys().copied().collect();
        uids.extend(
            members.iter().filter_map(|name| Some(User::from_name(name).ok()??.uid.as_raw())),
        );
        uids.extend(few_local_users());
        let failures: Vec<_> = uids.into_iter().filter_map(|uid| self.look_up(uid).err()).collect();
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    pub fn keep_fresh(self: Arc<Self>) -> io::Result<()> {
        let mut alarm = Alarm::new("looking up groups");
        let mut last = None;
        let refresh_forever = move || {
            loop {
                let (wanted, period) = {
                    let state = self.state();
                    (state.wanted.clone(), state.refresh.max(PERIOD))
                };
                let inputs = (wanted, local_files_changed_at());
                let is_fresh =
                    |(before, at): &(_, Instant)| *before == inputs && at.elapsed() < period;
                if !last.as_ref().is_some_and(is_fresh) {
                    last = Some((inputs, Instant::now()));
                    alarm.check(self.refresh());
                }
                thread::sleep(PERIOD);
            }
        };
        thread::Builder::new().name("groups".into()).spawn(refresh_forever).map(drop)
    }
}

/// Looked up ahead of their first job, so that it cannot meet a busy moment of ours.
/// A long list is left to the plugin's questions: renewing it all would cost too much.
fn few_local_users() -> Vec<u32> {
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let uids: Vec<u32> =
        passwd.lines().filter_map(|line| line.split(':').nth(2)?.parse().ok()).collect();
    if uids.len() <= MOST_LOCAL_USERS { uids } else { Vec::new() }
}

fn local_files_changed_at() -> [Option<SystemTime>; 2] {
    ["/etc/group", "/etc/passwd"].map(|file| fs::metadata(file).and_then(|m| m.modified()).ok())
}
