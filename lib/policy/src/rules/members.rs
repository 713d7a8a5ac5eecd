//! Who may use a class, and which Slurm accounts belong to it.

use sguard_types::text::{listed, quoted, shown_or};

use super::{Breach, Check, Job, Rule, is_subset};
use crate::Owner;
use crate::refusal::{ReasonKind, use_class, use_option};
use crate::syntax::value;

const IS_MEMBER: &str = "the user may use the class";

pub const RULES: &[Rule] = &[
    // `groups` and `users` are one rule, and this entry judges both.
    Rule {
        key: "groups",
        read: |key, class| class.groups = key.names("admit everyone"),
        show: |class| {
            let absent = if class.has_members() { "none" } else { "everyone" };
            shown_or(class.groups.iter().flatten(), absent)
        },
        is_set: |class| class.has_members(),
        check: Check::One(members),
        when_met: |class, _| class.groups.is_some().then_some(IS_MEMBER),
        is_weaker: |reader, owner| {
            let has_no_others = reader.has_members()
                && is_subset(&reader.groups, &owner.groups)
                && is_subset(&reader.users, &owner.users);
            owner.has_members() && !has_no_others
        },
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "users",
        read: |key, class| class.users = key.names("go by groups alone"),
        show: |class| shown_or(class.users.iter().flatten(), "none"),
        when_met: |class, _| (class.groups.is_none() && class.has_members()).then_some(IS_MEMBER),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "second_approver",
        read: |key, class| key.set(&mut class.second_approver, value::flag),
        show: |class| class.second_approver.to_string(),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "accounts",
        read: |key, class| key.set(&mut class.accounts, |it| value::names(it).map(value::lower)),
        show: |class| shown_or(&class.accounts, "none"),
        check: Check::One(account),
        term: Some(|_, class, _| {
            let effect = match class.require_account {
                true => "one is required",
                false => "jobs on these accounts get this class",
            };
            let text = format!("{} ({effect})", class.accounts.join(", "));
            (!class.accounts.is_empty()).then_some(("accounts", text))
        }),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "require_account",
        read: |key, class| {
            key.set(&mut class.require_account, value::flag);
            if class.require_account && class.accounts.is_empty() {
                key.table.reject(key.name, "the class has no accounts; add `accounts`");
            }
        },
        show: |class| class.require_account.to_string(),
        is_set: |class| class.require_account,
        ..Rule::NO_QUEUE
    },
];

fn members<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let (class, owner) = (job.name, job.request.owner);
    if job.is_member {
        return None;
    }
    if matches!(owner, Owner::Unknown) {
        return Some(job.groups_unknown());
    }
    let key = if job.class.groups.is_some() { "groups" } else { "users" };
    let wording = move || {
        let groups = job.class.groups.as_deref().map(|groups| match groups {
            [only] => format!("group {}", quoted(only)),
            _ => format!("one of the groups {}", listed(groups)),
        });
        let (who, ask) = match groups {
            Some(groups) => (format!("members of {groups}"), format!("ask to join {groups}")),
            None => ("users whom the policy names".into(), "ask your admin for access".into()),
        };
        let remedy = match job.policy.usable_classes(owner).as_slice() {
            [] => ask,
            usable => format!("{ask}, or {}", use_class(usable)),
        };
        (format!("class \"{class}\" is only for {who}"), remedy)
    };
    Some(job.breach(key, wording).with_kind(ReasonKind::NotAMember))
}

/// A job needs an account of its class if the class says so, or if nothing else records its class.
fn account<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let (class, request) = (job.name, job.request);
    let of_account = || job.policy.class_of_account(request.account?);
    if !(job.class.require_account || request.rests_on_account) || of_account() == Some(class) {
        return None;
    }
    let remedy = || use_option("account", &job.class.accounts);
    Some(match job.class.require_account {
        true => job.breach("require_account", move || {
            (format!("jobs of class \"{class}\" must be charged to one of its accounts"), remedy())
        }),
        false => job.breach("accounts", move || {
            let how = "only through its account, and would lose it";
            (format!("the job has class \"{class}\" {how}"), remedy() + ", or submit it anew")
        }),
    })
}
