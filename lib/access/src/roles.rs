//! Which commands each role may run through sudo. Whatever is not listed is refused, so a new
//! option that names a file is closed to the roles until somebody makes it safe for them.

use anyhow::{Result, anyhow, bail, ensure};
use sguard_audit::event::Command;
use sguard_audit::{Event, Outcome, admin};
use sguard_types::text::listed;

use self::Role::{Admin, Auditor, Operator, Steward};
use crate::caller::Caller;

/// A Unix group whose members may run some of sguard's commands through sudo.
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

/// Each row has a command, the ids of the arguments that may come with it, and the roles that may
/// run it so. A command must open any path among these arguments with the caller's rights.
pub const ALLOWED: &[(&str, &str, &[Role])] = &[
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

pub struct Argument {
    /// Its id in [`ALLOWED`].
    pub id: String,
    /// How `--help` shows it.
    pub usage: String,
}

/// Fails unless the caller may run `command` with these arguments. A refusal is in the audit log.
pub fn enforce(caller: &Caller, command: &str, given: &[Argument]) -> Result<()> {
    if !caller.is_limited {
        return Ok(());
    }
    let refusal = match groups_that_may_run(command, given) {
        Ok(groups) if caller.is_in_any(&groups)? => return Ok(()),
        Ok(groups) => {
            anyhow!("this use of `sguard {command}` needs one of the groups {}", listed(groups))
        }
        Err(cause) => anyhow!("{cause}; run the command without sudo, or as root"),
    };
    let event = Event::Command(Command::Refused { refused: command.into() });
    admin::record(event, Outcome::Failure, format!("refused: {refusal}"))?;
    Err(refusal)
}

fn groups_that_may_run(command: &str, given: &[Argument]) -> Result<Vec<&'static str>> {
    let rows = Vec::from_iter(ALLOWED.iter().filter(|(name, ..)| *name == command));
    let covers = |ids: &str, argument: &Argument| ids.split(' ').any(|id| id == argument.id);
    let unlisted = given.iter().find(|it| !rows.iter().any(|(_, ids, _)| covers(ids, it)));
    if let Some(argument) = unlisted.filter(|_| !rows.is_empty()) {
        bail!("no role may run `sguard {command}` with {}", argument.usage);
    }
    let fitting = rows.iter().filter(|(_, ids, _)| given.iter().all(|it| covers(ids, it)));
    let groups = Vec::from_iter(fitting.flat_map(|(.., roles)| *roles).map(|role| role.group()));
    ensure!(!groups.is_empty(), "no role has `sguard {command}`");
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(command: &str, ids: &[&str]) -> Result<Vec<&'static str>, String> {
        let given = ids.iter().map(|&id| Argument { id: id.into(), usage: format!("--{id}") });
        groups_that_may_run(command, &Vec::from_iter(given)).map_err(|it| it.to_string())
    }

    #[test]
    fn an_argument_can_narrow_the_roles() {
        let of_both_rows = vec!["sguard-admin", "sguard-operator", "sguard-admin"];
        assert_eq!(groups("wipe", &[]), Ok(of_both_rows));
        assert_eq!(groups("wipe", &["abandon"]), Ok(vec!["sguard-admin"]));
    }

    #[test]
    fn whatever_is_not_listed_is_refused() {
        assert_eq!(groups("enable", &[]), Err("no role has `sguard enable`".into()));
        let argument = "no role may run `sguard policy show` with --file".into();
        assert_eq!(groups("policy show", &["file"]), Err(argument));
        // Each argument is listed, but no single row has both.
        let both = groups("data expire", &["stores", "confirm"]);
        assert_eq!(both, Err("no role has `sguard data expire`".into()));
    }
}
