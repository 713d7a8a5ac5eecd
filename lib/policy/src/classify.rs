//! Which class a job has.

use serde::Serialize;
use sguard_types::{ClassName, Mode};

use crate::{Class, Policy, Reason, Request};

/// Where a job's class came from. An earlier one outranks a later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Parent,
    Account,
    Option,
    FirstPart,
    Default,
}

pub(crate) struct Classified<'p> {
    pub name: &'p ClassName,
    pub class: &'p Class,
    pub origin: Origin,
}

/// What another source's class means for the job.
#[derive(Clone, Copy)]
pub(crate) enum Weight {
    /// Whoever asks for an enforced class must not run unprotected under another.
    Binding,
    /// It counts if the job's own class is enforced.
    Own,
    /// The account's class is only observed, so it takes no job away from an enforced one.
    Waived,
}

/// The class, and a reason for each source that names another.
pub(crate) fn classify<'p>(
    policy: &'p Policy,
    request: &Request,
) -> (Option<Classified<'p>>, Vec<(Reason, Weight)>) {
    let option = request.class.map(|typed| typed.trim().to_ascii_lowercase());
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
    let found =
        chosen.and_then(|(origin, name)| Some((origin, policy.classes.get_key_value(name)?)));
    let Some((origin, (name, class))) = found else {
        let usable = policy.usable_classes(request.owner).map(|(name, _)| name.clone()).collect();
        let reason = match chosen {
            Some((_, asked)) => Reason::UnknownClass { asked: asked.to_owned(), usable },
            None => Reason::NoClass { usable },
        };
        return (None, vec![(reason, Weight::Own)]);
    };

    let against_account = |class, asked| {
        let account = request.account.unwrap_or_default().to_owned();
        Reason::AccountHasAnotherClass { account, class, asked }
    };
    let conflicts = named.filter(|&(_, other)| other != name.as_str()).map(|(source, other)| {
        let (class, asked) = (name.clone(), other.to_owned());
        let reason = match (origin, source) {
            (_, Origin::FirstPart) => Reason::PartsDiffer { class, first: asked },
            (Origin::Parent, _) => Reason::ParentHasAnotherClass { class, asked },
            _ => against_account(class, asked),
        };
        (reason, if is_enforced(other) { Weight::Binding } else { Weight::Own })
    });
    let waived =
        overruled.map(|class| (against_account(class.clone(), name.to_string()), Weight::Waived));
    let conflicts = conflicts.chain(waived).collect();
    (Some(Classified { name, class, origin }), conflicts)
}
