//! Remembers which of the policy's groups each user is in, and keeps that fresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::unistd::Group;
use sguard_access::groups::{self, Gids};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_policy::UserFacts;
use sguard_sys::thread::locked;
use sguard_sys::users;
use sguard_types::Moment;

/// The longest that a change in a directory server goes unseen.
const REFRESH: Duration = Duration::from_secs(60);
/// A change to these is seen at once.
const LOCAL_FILES: [&str; 2] = ["/etc/group", "/etc/passwd"];
/// The local files are also polled, because inotify misses a change behind a symlink or a mount.
const POLL: Duration = Duration::from_secs(2);
/// The least pause between two refreshes.
const DELAY: Duration = Duration::from_millis(100);
const MOST_LOCAL_USERS: usize = 500;

/// A cache of the user database, whether that is /etc or a directory server such as LDAP.
#[derive(Default)]
pub struct Directory {
    state: Mutex<State>,
    settings_changed: Wakeup,
    /// Wakes the task that writes the snapshot.
    pub snapshot_due: Wakeup,
}

#[derive(Default)]
struct State {
    wanted: BTreeSet<String>,
    /// The ids of the wanted groups that have been found.
    gids: Gids,
    /// The users whose look-up for the plugin is in progress.
    asked: BTreeSet<u32>,
    /// Every user who has submitted a job, is listed in a wanted group, or is in /etc/passwd.
    users: BTreeMap<u32, UserFacts>,
    /// Whether a change to `users` calls for a new snapshot.
    has_news: bool,
    refresh: Duration,
}

impl Directory {
    /// Never held across a look-up.
    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub fn restore(&self, groups: BTreeSet<String>, users: BTreeMap<u32, UserFacts>) {
        let mut state = self.state();
        (state.wanted, state.users) = (groups, users);
    }

    /// Takes the policy's groups. Facts are renewed well before they are `max_age` old.
    pub fn follow(&self, groups: BTreeSet<String>, max_age: Duration) {
        let mut state = self.state();
        state.refresh = REFRESH.min(max_age / 3);
        if groups != state.wanted {
            // Older facts say nothing about a new group, and must not be taken for "not a member".
            if !groups.is_subset(&state.wanted) {
                state.users.values_mut().for_each(UserFacts::discard);
            }
            state.gids.retain(|name, _| groups.contains(name));
            state.wanted = groups;
            self.settings_changed.wake();
        }
    }

    pub fn take_news(&self) -> bool {
        std::mem::take(&mut self.state().has_news)
    }

    pub fn users(&self) -> BTreeMap<u32, UserFacts> {
        self.state().users.clone()
    }

    /// Looks a user up for the plugin. Returns `None` at once if that look-up is already in progress,
    /// so that one user's retries hold up neither slurmctld nor the look-ups of others.
    pub fn answer(&self, uid: u32) -> Option<UserFacts> {
        let (wanted, mut gids) = {
            let mut state = self.state();
            if !state.asked.insert(uid) {
                return None;
            }
            (state.wanted.clone(), state.gids.clone())
        };
        // A group may be new to the policy, or have been out of reach at the last refresh.
        let missing = wanted.iter().filter(|name| !gids.contains_key(*name));
        let facts = groups::resolve(missing.map(String::as_str)).and_then(|found| {
            gids.extend(found);
            self.look_up(uid, &wanted, &gids)
        });
        self.state().asked.remove(&uid);
        facts.ok()?
    }

    /// Asks the user database, and remembers the answer. A server that is down looks like one that
    /// does not know the user, so in both cases the old facts stay until they expire.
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
            // Only the clock tells the age of facts from before a reboot, and it may be wrong.
            let boot = facts.checked_at_uptime.map(|it| it.boot);
            let is_of_this_boot = |then: Moment| then.uptime.map(|it| it.boot) == boot;
            let is_news = |old: UserFacts| {
                old.groups != facts.groups || !old.checked().is_some_and(is_of_this_boot)
            };
            if old.is_none_or(is_news) {
                state.has_news = true;
                self.snapshot_due.wake();
            }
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
        let results = Vec::from_iter(uids.into_iter().map(|uid| self.look_up(uid, &wanted, &gids)));
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    pub fn keep_fresh(&self) {
        let mut failures = FailureLog::new("looking up groups");
        let (mut last_inputs, mut refreshed_at) = (None, Instant::now());
        let wakeup = self.settings_changed.clone().with_delay(DELAY);
        repeat(&LOCAL_FILES.into_iter().fold(wakeup, Wakeup::on), || {
            let (wanted, period) = {
                let state = self.state();
                (state.wanted.clone(), state.refresh.max(DELAY))
            };
            let changed_at = |file| fs::metadata(file).and_then(|it| it.modified()).ok();
            let inputs = Some((wanted, LOCAL_FILES.map(changed_at)));
            if inputs != last_inputs || refreshed_at.elapsed() >= period {
                (last_inputs, refreshed_at) = (inputs, Instant::now());
                failures.check(self.refresh());
            }
            period.saturating_sub(refreshed_at.elapsed()).clamp(DELAY, POLL)
        });
    }
}

/// Local users are looked up in advance, so that their first job does not depend on a quick answer.
/// If there are too many to keep renewing, the list is empty and the plugin asks for each.
fn few_local_users() -> Vec<u32> {
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let uids: Vec<u32> =
        passwd.lines().filter_map(|line| line.split(':').nth(2)?.parse().ok()).collect();
    if uids.len() <= MOST_LOCAL_USERS { uids } else { Vec::new() }
}
