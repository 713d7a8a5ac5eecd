//! Which class a job has.

use serde::Serialize;

use crate::{Class, ClassName, Mode, Policy, Reason, Request};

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

/// The class, and a reason for each source that names another. A reason comes with the mode of
/// that other class: whoever asks for an enforced class must not run unprotected under another.
pub(crate) fn classify<'p>(
    policy: &'p Policy,
    request: &Request,
) -> (Option<Classified<'p>>, Vec<(Reason, Mode)>) {
    let option = request.class.map(|typed| typed.trim().to_ascii_lowercase());
    let of_account = request.account.and_then(|account| policy.class_of_account(account));
    let sources = [
        (Origin::Parent, request.parent.map(ClassName::as_str)),
        (Origin::Account, of_account.map(ClassName::as_str)),
        (Origin::Option, option.as_deref()),
        (Origin::FirstPart, request.first_part.map(ClassName::as_str)),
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
        return (None, vec![(reason, Mode::Observe)]);
    };

    let conflicts = named.filter(|&(_, other)| other != name.as_str()).map(|(source, other)| {
        let mode = policy.classes.get(other).map_or(Mode::Observe, |other| other.mode);
        let (class, asked) = (name.clone(), other.to_owned());
        let reason = match (origin, source) {
            (_, Origin::FirstPart) => Reason::PartsDiffer { class, first: asked },
            (Origin::Parent, _) => Reason::ParentHasAnotherClass { class, asked },
            _ => {
                let account = request.account.unwrap_or_default().to_owned();
                Reason::AccountHasAnotherClass { account, class, asked }
            }
        };
        (reason, mode)
    });
    let conflicts = conflicts.collect();
    (Some(Classified { name, class, origin }), conflicts)
}
