//! What each role may have sguard do as root. What is not listed is refused, so a new option that
//! names a file is closed to the roles until it is made safe for them.

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use serde_json::json;
use sguard_audit::{Action, Outcome};
use sguard_types::text::listed;

use self::Role::{Admin, Auditor, Operator, Steward};
use crate::caller::Caller;
use crate::trail;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Admin,
    Operator,
    Steward,
    Auditor,
}

impl Role {
    pub const ALL: [Self; 4] = [Admin, Operator, Steward, Auditor];

    pub fn group(self) -> &'static str {
        match self {
            Admin => "sguard-admin",
            Operator => "sguard-operator",
            Steward => "sguard-steward",
            Auditor => "sguard-auditor",
        }
    }
}

const NODES: &[Role] = &[Admin, Operator];
const LOG: &[Role] = &[Admin, Auditor];

/// A command, the ids of the arguments that may come with it, and who may give them.
/// Where one of them is a path, the command opens it with the caller's rights.
const ALLOWED: [(&str, &str, &[Role]); 39] = [
    ("status", "cluster", &Role::ALL),
    ("classes", "user", &Role::ALL),
    (
        "explain",
        "job user data_class account partition qos time gpus nodelist output container_image",
        &Role::ALL,
    ),
    ("policy check", "offline", &Role::ALL),
    ("policy show", "", &Role::ALL),
    ("policy replay", "queue", &[Admin]),
    ("health check", "drain nagios", NODES),
    ("health release", "time", NODES),
    ("health reopen", "", NODES),
    ("quarantine", "node reason", NODES),
    ("quarantine", "node reason release", &[Admin]),
    ("wipe", "", NODES),
    ("wipe", "abandon reason", &[Admin]),
    ("inventory", "", NODES),
    ("inventory", "accept reason", &[Admin]),
    ("attest", "nodes", NODES),
    ("attest", "nodes enroll pcrs reason", &[Admin]),
    ("doctor", "strict only canary canary_wait", NODES),
    ("audit verify", "host", LOG),
    ("audit refusals", "", LOG),
    ("audit show", "job user class store file node event from to", LOG),
    ("report", "from to output", LOG),
    ("certificate", "job output", LOG),
    ("grant", "user class time reason", &[Admin]),
    ("override", "user rule time reason", &[Admin]),
    ("grant list", "", &Role::ALL),
    ("grant approve", "id", &[Admin, Steward]),
    ("grant revoke", "id", &[Admin, Steward]),
    ("data ingest", "sources store into origin", &[Steward]),
    ("data verify", "store manifest strict", &[Steward]),
    ("data scan", "paths strict", &[Steward]),
    ("data export list", "all", &[Steward]),
    ("data export show", "id file", &[Steward]),
    ("data export approve", "id accept no_release", &[Steward]),
    ("data export release", "id", &[Steward]),
    ("data export reject", "id reason", &[Steward]),
    ("data expire", "stores", &[Steward]),
    ("data expire", "confirm", &[Steward]),
    ("data lineage", "store export sha256", &[Admin, Steward, Auditor]),
];

/// Refuses, on record, what the caller's roles do not cover.
pub fn enforce(root: &Command, matches: &ArgMatches, caller: &Caller) -> Result<()> {
    if !caller.is_limited {
        return Ok(());
    }
    let (name, given) = given(root, matches);
    let rows = Vec::from_iter(ALLOWED.iter().filter(|(command, ..)| *command == name));
    let covers = |ids: &str, argument: &clap::Arg| ids.split(' ').any(|id| argument.get_id() == id);
    let fitting = rows.iter().filter(|(_, ids, _)| given.iter().all(|it| covers(ids, it)));
    let groups = Vec::from_iter(fitting.flat_map(|(.., roles)| *roles).map(|role| role.group()));
    if caller.is_in_any(&groups)? {
        return Ok(());
    }
    let unlisted = given.iter().find(|it| !rows.iter().any(|(_, ids, _)| covers(ids, it)));
    let cause = match unlisted.filter(|_| !rows.is_empty()) {
        Some(argument) => format!(
            "no role may give `sguard {name}` {argument}; run that without sudo, or as root"
        ),
        None if groups.is_empty() => {
            format!("no role has `sguard {name}`; run that without sudo, or as root")
        }
        None => format!("this use of `sguard {name}` needs one of the groups {}", listed(groups)),
    };
    trail::append(
        Action::Command,
        Outcome::Failure,
        format!("refused: {cause}"),
        json!({ "refused": name }),
    )?;
    bail!(cause)
}

/// The command's name, and the arguments that do not come from defaults.
fn given<'c>(mut command: &'c Command, mut matches: &ArgMatches) -> (String, Vec<&'c clap::Arg>) {
    let (mut names, mut given) = (Vec::new(), Vec::new());
    loop {
        let is_given = |it: &&clap::Arg| {
            let is_known = matches.ids().any(|id| id == it.get_id()) && it.get_id() != "json";
            is_known
                && matches.value_source(it.get_id().as_str()) != Some(ValueSource::DefaultValue)
        };
        given.extend(command.get_arguments().filter(is_given));
        let inner =
            matches.subcommand().and_then(|(name, it)| Some((command.find_subcommand(name)?, it)));
        let Some(inner) = inner else { return (names.join(" "), given) };
        (command, matches) = inner;
        names.push(command.get_name());
    }
}

#[cfg(test)]
mod tests {
    use std::any::TypeId;
    use std::path::PathBuf;

    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_listed_argument_exists_and_few_are_paths() {
        let (root, mut paths) = (crate::Arguments::command(), Vec::new());
        for (name, ids, _) in ALLOWED {
            let command =
                name.split(' ').fold(&root, |it, word| it.find_subcommand(word).expect(name));
            for id in ids.split_whitespace() {
                let argument = command.get_arguments().find(|it| it.get_id() == id).expect(id);
                if argument.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
                    paths.push(format!("{name} {id}"));
                }
            }
        }
        // The end-to-end tests of the roles try each of these, and `report output`, on a file of root's.
        let expected = [
            "certificate output",
            "data ingest sources",
            "data ingest into",
            "data scan paths",
            "data export show file",
        ];
        assert_eq!(paths, expected);
    }
}
