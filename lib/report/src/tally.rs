//! Refusals, counted by rule, account and user.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sguard_audit::Record;
use sguard_types::text::{counted, listed, printable};

const MOST_EXAMPLES: usize = 5;

#[derive(Default)]
pub struct Tally(BTreeMap<String, Rule>);

struct Rule {
    /// The reason for the first refusal. Those of the others may differ in their details.
    reason: String,
    by_user_and_account: BTreeMap<(String, Option<String>), Group>,
}

#[derive(Default)]
struct Group {
    count: u64,
    jobs: Vec<String>,
}

impl Tally {
    /// Counts each rule that `record` says was broken.
    pub fn add_record(&mut self, record: &Record) {
        let user = record.user_or_uid().unwrap_or("?");
        let (account, job) = (record.account.as_deref(), record.job.map(|job| job.to_string()));
        let cause = record.message.trim_start_matches("would be ").trim_start_matches("refused: ");
        for rule in &record.rules {
            self.add(rule.clone(), || cause.into(), user, account, job.as_deref());
        }
    }

    pub fn add(
        &mut self,
        rule: String,
        reason: impl FnOnce() -> String,
        user: &str,
        account: Option<&str>,
        job: Option<&str>,
    ) {
        let new = || Rule { reason: reason(), by_user_and_account: BTreeMap::new() };
        let groups = &mut self.0.entry(rule).or_insert_with(new).by_user_and_account;
        let group = groups.entry((user.into(), account.map(String::from))).or_default();
        group.count += 1;
        group.jobs.extend(job.filter(|_| group.jobs.len() < MOST_EXAMPLES).map(String::from));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_json(&self) -> Vec<Value> {
        let rows = self.0.iter().flat_map(|(name, rule)| {
            rule.by_user_and_account.iter().map(move |((user, account), group)| {
                json!({ "rule": name, "user": user, "account": account, "count": group.count, "jobs": group.jobs })
            })
        });
        rows.collect()
    }

    /// A line for each rule, and under it one for each user and account.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(name, Rule { reason, by_user_and_account: groups })| {
            let total = counted(groups.values().map(|group| group.count).sum::<u64>(), "refusal");
            let heading = printable(&format!("{name}: {total}, for example: {reason}"), 1000);
            let rows = groups.iter().map(|((user, account), Group { count, jobs })| {
                let user = printable(user, 64);
                let account = printable(account.as_deref().unwrap_or("-"), 64);
                let mut row = format!("{count:>8}  user {user:<16} account {account:<16}");
                if !jobs.is_empty() {
                    let more = if *count > jobs.len() as u64 { ", ..." } else { "" };
                    row += &format!(" job {}{more}", listed(jobs));
                }
                row.trim_end().into()
            });
            [heading].into_iter().chain(rows)
        })
    }
}
