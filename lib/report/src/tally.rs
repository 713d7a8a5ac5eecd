//! Refusals, counted by rule, account and user.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sguard_audit::{Outcome, Record};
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
    examples: Vec<String>,
}

impl Tally {
    /// The broken rules in `records`: those that observe mode let through, and the real refusals.
    pub fn observed_and_refused<'r>(records: impl Iterator<Item = &'r Record>) -> (Self, Self) {
        let (mut observed, mut refused) = (Self::default(), Self::default());
        for record in records {
            let tally =
                if record.outcome == Outcome::Success { &mut observed } else { &mut refused };
            let user = record.user.as_deref().or(record.uid.as_deref()).unwrap_or("?");
            let (account, job) = (record.account.as_deref(), record.job.map(|job| job.to_string()));
            for rule in &record.rules {
                tally.add(rule.clone(), || record.message.clone(), user, account, job.as_deref());
            }
        }
        (observed, refused)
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
        let Group { count, examples } =
            groups.entry((user.into(), account.map(String::from))).or_default();
        *count += 1;
        examples.extend(job.filter(|_| examples.len() < MOST_EXAMPLES).map(String::from));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_json(&self) -> Vec<Value> {
        let rows = self.0.iter().flat_map(|(name, rule)| {
            rule.by_user_and_account.iter().map(move |((user, account), group)| {
                json!({ "rule": name, "user": user, "account": account, "count": group.count, "jobs": group.examples })
            })
        });
        rows.collect()
    }

    /// A line for each rule, and under it one for each user and account.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(name, Rule { reason, by_user_and_account: groups })| {
            let total = counted(groups.values().map(|group| group.count).sum::<u64>(), "refusal");
            let rows = groups.iter().map(|((user, account), Group { count, examples })| {
                let (user, account) =
                    (printable(user, 64), printable(account.as_deref().unwrap_or("-"), 64));
                let more = if *count > examples.len() as u64 { ", ..." } else { "" };
                let jobs =
                    (!examples.is_empty()).then(|| format!("job {}{more}", listed(examples)));
                let jobs = jobs.unwrap_or_default();
                format!("{count:>8}  user {user:<16} account {account:<16} {jobs}")
                    .trim_end()
                    .into()
            });
            [printable(&format!("{name}: {total}, for example: {reason}"), 1000)]
                .into_iter()
                .chain(rows)
        })
    }
}
