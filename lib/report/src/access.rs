//! What jobs did, beside what today's policy allows: who, where, and under which agreement.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sguard_audit::event::Agreement;
use sguard_policy::Class;

use crate::Site;
use crate::jobs::Jobs;

const SOON: SignedDuration = SignedDuration::from_hours(90 * 24);

#[derive(Serialize)]
pub struct ClassAccess {
    pub class: String,
    pub rule: String,
    pub users: Vec<UserAccess>,
}

#[derive(Default, Serialize)]
pub struct UserAccess {
    pub user: String,
    /// Today; `None` if that is unknown.
    pub may_use: Option<bool>,
    pub jobs: u64,
    pub last_start: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Residency {
    pub class: String,
    pub partition: String,
    pub region: String,
    /// Today; `None` for any.
    pub allowed_regions: Option<Vec<String>>,
    pub jobs: u64,
}

#[derive(Serialize)]
pub struct AgreementUse {
    pub class: String,
    pub id: String,
    pub expires: Timestamp,
    pub state: &'static str,
    pub jobs: u64,
}

fn classes(site: &Site) -> impl Iterator<Item = (&str, &Class)> {
    site.policy.iter().flat_map(|it| &it.classes).map(|(name, class)| (name.as_str(), class))
}

fn class<'s>(site: &'s Site, name: &str) -> Option<&'s Class> {
    site.policy.as_ref()?.classes.get(name)
}

pub fn review(site: &Site, jobs: &Jobs) -> Vec<ClassAccess> {
    let mut all = BTreeMap::<&str, BTreeMap<&str, UserAccess>>::new();
    for (name, _) in classes(site) {
        let members = site.members.get(name).into_iter().flatten();
        all.insert(name, members.map(|user| (user.as_str(), UserAccess::default())).collect());
    }
    for (profile, count, last) in jobs.by_profile.iter().filter(|(it, ..)| !it.class.is_empty()) {
        let used = all.entry(&profile.class).or_default().entry(&profile.user).or_default();
        (used.jobs, used.last_start) = (used.jobs + count, used.last_start.max(Some(*last)));
    }
    let of_class = |(name, users): (&str, BTreeMap<&str, _>)| {
        let may_use = |user: &str| match class(site, name) {
            Some(it) if it.has_members() => site.members.get(name).map(|all| all.contains(user)),
            found => site.policy.as_ref().map(|_| found.is_some()),
        };
        let row = |(user, it)| UserAccess { may_use: may_use(user), user: user.into(), ..it };
        let mut users = Vec::from_iter(users.into_iter().map(row));
        // Users who have lost their access come first, then those who have not used theirs.
        users.sort_by_key(|it| (it.may_use != Some(false), it.jobs > 0));
        ClassAccess { class: name.to_owned(), rule: rule(site, name), users }
    };
    all.into_iter().map(of_class).collect()
}

fn rule(site: &Site, name: &str) -> String {
    match class(site, name) {
        None if site.policy.is_none() => "unknown".into(),
        None => "nobody: today's policy has no such class".into(),
        Some(class) if !class.has_members() => "everyone".into(),
        Some(class) => {
            let groups = class.groups.iter().map(|names| format!("groups {}", names.join(", ")));
            let users = class.users.iter().map(|names| format!("users {}", names.join(", ")));
            Vec::from_iter(groups.chain(users)).join("; ")
        }
    }
}

pub fn residency(site: &Site, jobs: &Jobs) -> Vec<Residency> {
    let mut counts = BTreeMap::<_, u64>::new();
    for (it, count, _) in &jobs.by_profile {
        *counts.entry((&it.class, &it.partition, &it.region)).or_default() += count;
    }
    let rows = counts.into_iter().map(|((name, partition, region), jobs)| Residency {
        class: name.clone(),
        partition: partition.clone(),
        region: region.clone(),
        allowed_regions: class(site, name).and_then(|class| class.regions.clone()),
        jobs,
    });
    rows.collect()
}

pub fn agreements(site: &Site, jobs: &Jobs) -> Vec<AgreementUse> {
    let todays = classes(site).filter_map(|(name, class)| {
        class.agreement.as_ref().map(|it| ((name, it.id.as_str(), it.expires), 0))
    });
    let mut counts = BTreeMap::from_iter(todays);
    for (profile, count, _) in &jobs.by_profile {
        if let Some(Agreement { id, expires }) = &profile.agreement {
            *counts.entry((&profile.class, id, *expires)).or_default() += count;
        }
    }
    let rows = counts.into_iter().map(|((class, id, expires), jobs)| {
        let state = match expires.duration_since(site.now) {
            left if left <= SignedDuration::ZERO => "expired",
            left if left <= SOON => "ends within 90 days",
            _ => "in force",
        };
        AgreementUse { class: class.to_owned(), id: id.to_owned(), expires, state, jobs }
    });
    rows.collect()
}
