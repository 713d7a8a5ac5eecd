//! Remembers which of the policy's groups each user is in, and keeps that fresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use jiff::Timestamp;
use nix::unistd::Group;
use sguard_access::groups::{self, Gids};
use sguard_daemon::Alarm;
use sguard_policy::UserFacts;
use sguard_sys::thread::locked;
use sguard_sys::users;

/// The longest that a change in a directory server goes unseen. One in /etc is seen at once.
const REFRESH: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_millis(200);
const MOST_LOCAL_USERS: usize = 500;

#[derive(Default)]
pub struct Directory(Mutex<State>);

#[derive(Default)]
struct State {
    /// The groups that the policy names.
    wanted: BTreeSet<String>,
    /// The ids of those that have been found.
    gids: Gids,
    /// The users whom the plugin has asked about, and the directory has not yet answered for.
    asked: BTreeSet<u32>,
    /// Everybody who has submitted a job, whom one of those groups lists, or who is local.
    users: BTreeMap<u32, UserFacts>,
    /// Counts the changes to `users` that the plugin has to hear of.
    revision: u64,
    refresh: Duration,
}

impl Directory {
    /// Never held across a look-up.
    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.0)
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
            state.gids.retain(|name, _| groups.contains(name));
            state.wanted = groups;
        }
    }

    pub fn revision(&self) -> u64 {
        self.state().revision
    }

    pub fn users(&self) -> BTreeMap<u32, UserFacts> {
        self.state().users.clone()
    }

    /// For the plugin. `None` at once if the question is open already, so that one user's
    /// retries hold up neither slurmctld nor the threads that answer for others.
    pub fn answer(&self, uid: u32) -> io::Result<Option<UserFacts>> {
        if !self.state().asked.insert(uid) {
            return Ok(None);
        }
        let facts =
            self.find_missing_groups().and_then(|(wanted, gids)| self.look_up(uid, &wanted, &gids));
        self.state().asked.remove(&uid);
        facts
    }

    /// A group may be new to the policy, or have been out of reach at the last refresh.
    fn find_missing_groups(&self) -> io::Result<(BTreeSet<String>, Gids)> {
        let (wanted, mut gids) = {
            let state = self.state();
            (state.wanted.clone(), state.gids.clone())
        };
        let missing = wanted.iter().filter(|name| !gids.contains_key(*name));
        gids.extend(groups::resolve(missing.map(String::as_str))?);
        Ok((wanted, gids))
    }

    /// Asks the directory, and remembers the answer. A directory that is down looks like one that
    /// does not know the user, so then the old facts stay, and age.
    fn look_up(
        &self,
        uid: u32,
        wanted: &BTreeSet<String>,
        gids: &Gids,
    ) -> io::Result<Option<UserFacts>> {
        let facts = Some(groups::facts(uid, gids)?).filter(|facts| facts.name.is_some());
        let mut state = self.state();
        if let Some(facts) = facts.as_ref().filter(|_| state.wanted == *wanted) {
            let old = state.users.insert(uid, facts.clone());
            let is_news = |old: UserFacts| {
                old.groups != facts.groups || old.checked_at == Timestamp::UNIX_EPOCH
            };
            state.revision += u64::from(old.is_none_or(is_news));
        }
        Ok(facts)
    }

    /// One user's failure does not keep the others from being renewed.
    fn refresh(&self) -> io::Result<()> {
        let wanted = self.state().wanted.clone();
        let (mut gids, mut members) = (Gids::new(), BTreeSet::new());
        for name in &wanted {
            if let Some(group) = Group::from_name(name)? {
                gids.insert(name.clone(), group.gid);
                members.extend(group.mem);
            }
        }
        let mut uids = BTreeSet::from_iter(few_local_users());
        {
            let mut state = self.state();
            uids.extend(state.users.keys());
            if state.wanted == wanted {
                state.gids.clone_from(&gids);
            }
        }
        uids.extend(members.iter().filter_map(|name| users::uid_of(name).ok()?));
        let failures: Vec<_> =
            uids.into_iter().filter_map(|uid| self.look_up(uid, &wanted, &gids).err()).collect();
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
