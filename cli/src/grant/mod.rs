//! `sguard grant` and `sguard override`: what they take, and what they print.

mod desk;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_access::grants::{Grant, State};
use sguard_policy::{Policy, nearest};
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Waivable};

use self::desk::{Desk, Wish};
use crate::{Output, dates, trail};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(
    after_help = "It changes no Unix permission, and admits nobody to a store that has its own groups."
)]
pub struct Arguments {
    #[command(subcommand)]
    step: Option<Step>,
    /// Who gets the class
    #[arg(required = true)]
    user: Option<String>,
    #[arg(required = true)]
    class: Option<String>,
    /// How long from when it takes effect, such as 90m, 8h or 7d
    #[arg(long = "for", value_name = "DURATION", required = true, value_parser = dates::duration)]
    time: Option<SignedDuration>,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", required = true, value_parser = trail::some_text)]
    reason: Option<String>,
}

#[derive(clap::Subcommand)]
enum Step {
    /// List grants and overrides, until a week after their end
    List,
    /// Let one that waits for a second person take effect
    Approve { id: String },
    /// End one now, and cancel the jobs that rest on it
    Revoke { id: String },
}

#[derive(clap::Args)]
#[command(
    after_help = "It raises an alert, and heads the next report. `sguard grant` lists and revokes it."
)]
pub struct Override {
    /// Whose jobs it is for
    user: String,
    /// As `sguard explain` names it, such as class.phi.partitions
    rule: String,
    /// How long from when it takes effect, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = dates::duration)]
    time: SignedDuration,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = trail::some_text)]
    reason: String,
}

impl Arguments {
    pub fn only_reads(&self) -> bool {
        matches!(self.step, Some(Step::List))
    }
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let desk = Desk::open(caller)?;
    let grant = match arguments.step {
        Some(Step::List) => return list(&desk.ledger.read()?, out),
        Some(Step::Approve { id }) => desk.approve(&id)?,
        Some(Step::Revoke { id }) => desk.revoke(&id)?,
        None => desk.ask(|policy| {
            Ok(Wish {
                user: arguments.user.unwrap_or_default(),
                class: class_named(policy, &arguments.class.unwrap_or_default())?,
                rule: Waivable::Members,
                is_override: false,
                time: arguments.time.unwrap_or_default(),
                reason: arguments.reason.unwrap_or_default(),
            })
        })?,
    };
    tell(&desk, &grant, out)
}

pub fn run_override(
    Override { user, rule, time, reason }: Override,
    caller: &Caller,
    out: &mut Output,
) -> Result<bool> {
    let desk = Desk::open(caller)?;
    let grant = desk.ask(|policy| {
        let parts = rule.trim().strip_prefix("class.").and_then(|rest| rest.split_once('.'));
        let (class, key) = parts.context("write the rule like class.phi.partitions")?;
        let rule = Waivable::with_key(key).with_context(|| {
            let keys = listed(Waivable::all().map(Waivable::key));
            format!("{} cannot be set aside; these can: {keys}", quoted(key))
        })?;
        Ok(Wish { user, class: class_named(policy, class)?, rule, is_override: true, time, reason })
    })?;
    tell(&desk, &grant, out)
}

fn class_named(policy: &Policy, typed: &str) -> Result<ClassName> {
    let found = policy.classes.keys().find(|name| name.as_str().eq_ignore_ascii_case(typed.trim()));
    found.cloned().with_context(|| {
        let meant =
            nearest(typed, policy.classes.keys().map(ClassName::as_str)).unwrap_or_default();
        format!("there is no class {}; the nearest is \"{meant}\"", quoted(typed))
    })
}

fn as_json(grant: &Grant) -> serde_json::Value {
    let mut shown = json!(grant);
    shown["state"] = grant.state(Timestamp::now()).name().into();
    shown
}

fn tell(desk: &Desk, grant: &Grant, out: &mut Output) -> Result<bool> {
    let (title, subject) = (grant.title(), grant.subject());
    match (grant.state(Timestamp::now()), grant.until) {
        _ if out.json => out.document(&as_json(grant))?,
        (State::Revoked, _) => out.line(format_args!("sguard: {title} is revoked: {subject}"))?,
        (_, Some(until)) => {
            out.line(format_args!("sguard: {title}: {subject}, until {until:.0}"))?
        }
        (_, None) => out.line(format_args!(
            "sguard: {title}: {subject} waits for somebody else to run `sguard grant approve {}`",
            grant.id
        ))?,
    }
    desk.wait_for_effect(grant).map(|()| true)
}

fn list(grants: &[Grant], out: &mut Output) -> Result<bool> {
    if out.json {
        out.document(&json!({ "grants": Vec::from_iter(grants.iter().map(as_json)) }))?;
        return Ok(true);
    }
    for grant in grants {
        let time = match grant.until {
            Some(until) => format!("until {until:.0}"),
            None => format!("for {:#}", SignedDuration::from_secs(grant.seconds)),
        };
        let approver =
            grant.approved_by.as_ref().map(|it| format!(" and {it}")).unwrap_or_default();
        out.line(format_args!(
            "{} {:<7} {}, {time}, by {}{approver}: {}",
            grant.id,
            grant.state(Timestamp::now()).name(),
            grant.subject(),
            grant.asked_by,
            grant.reason
        ))?;
    }
    if grants.is_empty() {
        out.line("sguard: there is no grant")?;
    }
    Ok(true)
}
