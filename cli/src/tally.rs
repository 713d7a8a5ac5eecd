//! Refusals, counted by rule, account and user.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Value, json};
use sguard_types::text::{listed, printable};

use crate::Output;

const MOST_EXAMPLES: usize = 5;

#[derive(Default)]
pub struct Tally(BTreeMap<String, Rule>);

struct Rule {
    /// The first that was seen. Others may differ in their particulars.
    reason: String,
    by_user_and_account: BTreeMap<(String, Option<String>), Group>,
}

#[derive(Default)]
struct Group {
    count: u64,
    examples: Vec<String>,
}

impl Tally {
    pub fn add(
        &mut self,
        rule: String,
        reason: impl FnOnce() -> String,
        user: &str,
        account: Option<&str>,
        job: Option<&str>,
    ) {
        let rule = self
            .0
            .entry(rule)
            .or_insert_with(|| Rule { reason: reason(), by_user_and_account: BTreeMap::new() });
        let group =
            rule.by_user_and_account.entry((user.into(), account.map(String::from))).or_default();
        group.count += 1;
        group
            .examples
            .extend(job.filter(|_| group.examples.len() < MOST_EXAMPLES).map(String::from));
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

    pub fn print(&self, out: &mut Output) -> io::Result<()> {
        for (name, rule) in &self.0 {
            let total: u64 = rule.by_user_and_account.values().map(|group| group.count).sum();
            out.line(printable(&format!("{name}: {total}, such as: {}", rule.reason), 1000))?;
            for ((user, account), Group { count, examples }) in &rule.by_user_and_account {
                let (user, account) =
                    (printable(user, 64), printable(account.as_deref().unwrap_or("-"), 64));
                let more = if *count > examples.len() as u64 { ", ..." } else { "" };
                let jobs = if examples.is_empty() {
                    String::new()
                } else {
                    format!("job {}{more}", listed(examples))
                };
                out.line(
                    format!("{count:>8}  user {user:<16} account {account:<16} {jobs}").trim_end(),
                )?;
            }
        }
        Ok(())
    }
}
