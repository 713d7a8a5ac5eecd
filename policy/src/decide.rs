//! The one admission decision, shared by submission, later changes and the node.

use std::collections::BTreeSet;

use crate::{Class, ClassName, Policy, Reason, Refusal, TimeLimit};

/// What a job asks for. Text is as the user typed it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub class: Option<&'a str>,
    pub account: Option<&'a str>,
    /// One partition, or several with commas between them.
    pub partition: Option<&'a str>,
    pub time_limit: Option<TimeLimit>,
    /// The owner's Unix groups; `None` when they could not be looked up.
    pub groups: Option<&'a BTreeSet<String>>,
}

impl<'a> Request<'a> {
    pub fn partitions(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        (self.partition.unwrap_or_default().split(',')).filter(|name| !name.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission<'p> {
    pub name: &'p ClassName,
    pub class: &'p Class,
    /// Where to send a job that named no partition.
    pub route_to: Option<&'p str>,
}

/// Admits the request or gives every reason against it. No clock, file or look-up is consulted.
pub fn decide<'p>(policy: &'p Policy, request: &Request) -> Result<Admission<'p>, Refusal> {
    let mut reasons = Vec::new();
    let Some((name, class)) = choose_class(policy, request, &mut reasons) else {
        return Err(Refusal { class: None, reasons });
    };
    reasons.extend(check_groups(policy, name, class, request));
    reasons.extend(check_partitions(name, class, request));
    reasons.extend(check_time(name, class, request));
    if !reasons.is_empty() {
        return Err(Refusal { class: Some(name.clone()), reasons });
    }
    let route_to = match request.partitions().next() {
        Some(_) => None,
        None => class.partitions.first().map(String::as_str),
    };
    Ok(Admission { name, class, route_to })
}

/// The account's class, else the one asked for, else the default.
fn choose_class<'p>(
    policy: &'p Policy,
    request: &Request,
    reasons: &mut Vec<Reason>,
) -> Option<(&'p ClassName, &'p Class)> {
    let asked = request.class.map(|typed| (typed, ClassName::new(typed.trim()).ok()));
    let of_account = request
        .account
        .and_then(|account| Some((account, policy.class_of_account.get(&account.to_lowercase())?)));
    let name = match (of_account, &asked) {
        (Some((account, class)), Some((typed, name))) if name.as_ref() != Some(class) => {
            reasons.push(Reason::AccountHasAnotherClass {
                account: account.to_owned(),
                class: class.clone(),
                asked: (*typed).to_owned(),
            });
            Some(class)
        }
        (Some((_, class)), _) => Some(class),
        (None, Some((_, name))) => name.as_ref(),
        (None, None) => policy.default_class.as_ref(),
    };
    let found = name.and_then(|name| policy.classes.get_key_value(name));
    if found.is_none() {
        let usable = usable_classes(policy, request);
        reasons.push(match request.class {
            Some(typed) => Reason::UnknownClass { asked: typed.to_owned(), usable },
            None => Reason::NoClass { usable },
        });
    }
    found
}

fn admits(class: &Class, request: &Request) -> bool {
    let is_member = |group: &String| request.groups.is_some_and(|own| own.contains(group));
    class.groups.as_ref().is_none_or(|groups| groups.iter().any(is_member))
}

fn usable_classes(policy: &Policy, request: &Request) -> Vec<ClassName> {
    let usable = policy.classes.iter().filter(|(_, class)| admits(class, request));
    usable.map(|(name, _)| name.clone()).collect()
}

fn check_groups(
    policy: &Policy,
    name: &ClassName,
    class: &Class,
    request: &Request,
) -> Option<Reason> {
    if admits(class, request) {
        return None;
    }
    Some(match request.groups {
        None => Reason::GroupsUnknown { class: name.clone() },
        Some(_) => Reason::NotAMember {
            class: name.clone(),
            groups: class.groups.clone().unwrap_or_default(),
            usable: usable_classes(policy, request),
        },
    })
}

fn check_partitions(name: &ClassName, class: &Class, request: &Request) -> Option<Reason> {
    let forbidden: Vec<&str> = (request.partitions())
        .filter(|asked| !class.partitions.iter().any(|allowed| allowed == asked))
        .collect();
    (!forbidden.is_empty()).then(|| Reason::ForbiddenPartition {
        class: name.clone(),
        asked: forbidden.join(","),
        allowed: class.partitions.clone(),
    })
}

fn check_time(name: &ClassName, class: &Class, request: &Request) -> Option<Reason> {
    let (asked, max) = request.time_limit.zip(class.max_time)?;
    (asked > max).then(|| Reason::TooLong { class: name.clone(), asked, max })
}
