//! Which class a job has.

use serde::Serialize;
use sguard_types::text::quoted;
use sguard_types::{ClassName, Mode};

use crate::class::Named;
use crate::policy::in_lower_case;
use crate::refusal::use_class;
use crate::{Policy, Reason, Request};

/// Where a job's class came from. An earlier variant outranks a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// The job that this job is submitted from.
    Parent,
    Account,
    /// `--data-class`.
    Option,
    /// The first part of a heterogeneous job.
    FirstPart,
    Default,
}

/// The reasons against a job, by when they refuse it.
#[derive(Default)]
pub struct Objections {
    /// Always: a job that asks for an enforced class must not run unprotected under another.
    pub binding: Vec<Reason>,
    /// If the job's own class is enforced.
    pub own: Vec<Reason>,
    /// Never: the account's class is only observed, and gives way to an enforced class.
    pub waived: Vec<Reason>,
}

/// The job's class. Adds an objection for each origin that names another class.
pub fn classify<'p>(
    policy: &'p Policy,
    request: &Request,
    against: &mut Objections,
) -> Option<(Named<'p>, Origin)> {
    let option = request.class.map(|typed| in_lower_case(typed.trim(), str::to_ascii_lowercase));
    let [parent, first_part] =
        [request.parent, request.first_part].map(|name| name.map(ClassName::as_str));
    let is_enforced =
        |name: &str| policy.classes.get(name).is_some_and(|class| class.mode == Mode::Enforce);
    let mut of_account = request.account.and_then(|account| policy.class_of_account(account));
    let overruled = of_account.take_if(|observed| {
        let other = parent.or(option.as_deref()).or(first_part);
        let outranks =
            |other| other != observed.as_str() && (request.was_enforced || is_enforced(other));
        !request.is_strict && !is_enforced(observed.as_str()) && other.is_some_and(outranks)
    });
    let sources = [
        (Origin::Parent, parent),
        (Origin::Account, of_account.map(ClassName::as_str)),
        (Origin::Option, option.as_deref()),
        (Origin::FirstPart, first_part),
    ];
    let mut named = sources.into_iter().filter_map(|(origin, name)| Some((origin, name?)));
    let default = policy.default_class.as_ref().map(|name| (Origin::Default, name.as_str()));
    let chosen = named.next().or(default);
    let found = chosen.and_then(|(origin, it)| Some((policy.classes.get_key_value(it)?, origin)));
    let Some(((name, _), origin)) = found else {
        let (rule, problem) = match chosen {
            Some((_, asked)) => ("class", format!("there is no class {}", quoted(asked))),
            None => ("default_class", "every job here needs a data class".into()),
        };
        let remedy = use_class(&policy.usable_classes(request.owner));
        against.own.push(Reason::new(rule, (problem, remedy)));
        return None;
    };

    for (source, other) in named.filter(|&(_, other)| other != name.as_str()) {
        let list = if is_enforced(other) { &mut against.binding } else { &mut against.own };
        list.push(match (origin, source) {
            (_, Origin::FirstPart) => against_first_part(name, other),
            (Origin::Parent, _) => against_parent(name, other),
            _ => against_account(request, name, other),
        });
    }
    against.waived.extend(overruled.map(|class| against_account(request, class, name.as_str())));
    found
}

fn against_first_part(class: &ClassName, first: &str) -> Reason {
    let problem =
        format!("one part of the job has class \"{class}\", and the first has \"{first}\"");
    let remedy = "give every part the same class, or submit separate jobs";
    Reason::new("one_class_per_job", (problem, remedy.into()))
}

fn against_parent(class: &ClassName, asked: &str) -> Reason {
    let cause = format!("it is submitted from inside a job of class \"{class}\"");
    let problem = format!("{cause}, so it cannot have class {}", quoted(asked));
    let own_class = format!("use --data-class={class} and an account of no other class");
    let remedy = format!("{own_class}, or submit from outside that job");
    Reason::of_class(class, "sensitive", (problem, remedy))
}

fn against_account(request: &Request, class: &ClassName, asked: &str) -> Reason {
    let (account, asked) = (quoted(request.account.unwrap_or_default()), quoted(asked));
    let problem = format!("jobs on account {account} have class \"{class}\", not {asked}");
    let remedy = format!("use --data-class={class}, or another account");
    Reason::of_class(class, "accounts", (problem, remedy))
}
