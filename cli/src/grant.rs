//! `sguard grant` and `sguard override`.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sguard_access::caller::Caller;
use sguard_access::grants::{Grant, GrantRequest, GrantService, State};
use sguard_types::Waivable;
use sguard_types::text::{listed, quoted};

use crate::output::{Output, merged};
use crate::parse;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(after_help = "A grant changes no Unix permission, and does not admit the user to a \
                        store that has its own `groups`.")]
pub struct Arguments {
    #[command(subcommand)]
    step: Option<Step>,
    /// The user who gets the class
    #[arg(required = true)]
    user: Option<String>,
    /// The class's name in the policy
    #[arg(required = true)]
    class: Option<String>,
    /// How long the grant lasts from when it takes effect, such as 90m, 8h or 7d
    #[arg(long = "for", value_name = "DURATION", required = true, value_parser = parse::duration)]
    time: Option<SignedDuration>,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", required = true, value_parser = parse::text)]
    reason: Option<String>,
}

#[derive(clap::Subcommand)]
enum Step {
    /// List grants and overrides. Each stays on the list for a week after its end
    List,
    /// Approve a grant or an override that waits for a second person
    Approve {
        /// As `sguard grant list` shows it
        id: String,
    },
    /// End a grant or an override now, and cancel the jobs that depend on it
    Revoke {
        /// As `sguard grant list` shows it
        id: String,
    },
}

#[derive(clap::Args)]
#[command(after_help = "An override raises an alert, and is listed first in the next report. \
                        Use `sguard grant` to list, approve or revoke it.")]
pub struct Override {
    /// The user whose jobs may break the rule
    user: String,
    /// The rule, as `sguard explain` names it, such as class.phi.partitions
    rule: String,
    /// How long the override lasts from when it takes effect, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse::duration)]
    time: SignedDuration,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = parse::text)]
    reason: String,
}

impl Arguments {
    pub fn only_reads(&self) -> bool {
        matches!(self.step, Some(Step::List))
    }
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let Arguments { step, user, class, time, reason } = arguments;
    let service = GrantService::open(caller, tell)?;
    let grant = match step {
        Some(Step::List) => return list(&service.ledger.read()?, out),
        Some(Step::Approve { id }) => service.approve(&id)?,
        Some(Step::Revoke { id }) => service.revoke(&id)?,
        None => {
            let (user, class) = (user.unwrap_or_default(), class.unwrap_or_default());
            let (time, reason) = (time.unwrap_or_default(), reason.unwrap_or_default());
            service.request(GrantRequest { user, class, overridden_rule: None, time, reason })?
        }
    };
    print_and_wait(&service, &grant, out)
}

pub fn run_override(arguments: Override, caller: &Caller, out: &mut Output) -> Result<bool> {
    let Override { user, rule, time, reason } = arguments;
    let service = GrantService::open(caller, tell)?;
    let parts = rule.trim().strip_prefix("class.").and_then(|rest| rest.split_once('.'));
    let (class, key) = parts.context("write the rule like class.phi.partitions")?;
    let rule = Waivable::with_key(key).with_context(|| {
        let keys = listed(Waivable::all().map(Waivable::key));
        format!("{} cannot be set aside; these can: {keys}", quoted(key))
    })?;
    let asked =
        GrantRequest { user, class: class.into(), overridden_rule: Some(rule), time, reason };
    print_and_wait(&service, &service.request(asked)?, out)
}

fn tell(text: &str) {
    eprintln!("sguard: {text}");
}

fn with_state(grant: &Grant) -> Value {
    merged(grant, json!({ "state": grant.state(Timestamp::now()).name() }))
}

fn print_and_wait(service: &GrantService, grant: &Grant, out: &mut Output) -> Result<bool> {
    let (title, subject, id) = (grant.title(), grant.subject(), &grant.id);
    let text = match (grant.state(Timestamp::now()), grant.until) {
        (State::Revoked, _) => format!("sguard: {title} is revoked: {subject}"),
        (_, Some(until)) => format!("sguard: {title}: {subject}, until {until:.0}"),
        (_, None) => format!(
            "sguard: {title} ({subject}) needs a second person to run `sguard grant approve {id}`"
        ),
    };
    out.print(&with_state(grant), [text])?;
    service.wait_for_effect(grant)?;
    Ok(true)
}

fn list(grants: &[Grant], out: &mut Output) -> Result<bool> {
    let lines = grants.iter().map(|grant @ Grant { id, asked_by, approved_by, reason, .. }| {
        let (state, subject) = (grant.state(Timestamp::now()).name(), grant.subject());
        let time = match grant.until {
            Some(until) => format!("until {until:.0}"),
            None => format!("for {:#}", SignedDuration::from_secs(grant.seconds)),
        };
        let approver = approved_by.as_ref().map(|it| format!(" and {it}")).unwrap_or_default();
        format!("{id} {state:<7} {subject}, {time}, by {asked_by}{approver}: {reason}")
    });
    let lines = lines.chain(grants.is_empty().then(|| "sguard: there is no grant".into()));
    out.print(&json!({ "grants": Vec::from_iter(grants.iter().map(with_state)) }), lines)?;
    Ok(true)
}
