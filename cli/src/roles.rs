//! Hands the parsed command line to the check of the caller's roles.

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use sguard_access::caller::Caller;
use sguard_access::roles::{self, Argument};

/// Arguments that come from their defaults do not count as given.
pub fn enforce(mut command: &Command, mut matches: &ArgMatches, caller: &Caller) -> Result<()> {
    let (mut names, mut given) = (Vec::new(), Vec::new());
    loop {
        for argument in command.get_arguments() {
            let id = argument.get_id().as_str();
            let is_known = id != "json" && matches.ids().any(|it| it == id);
            if is_known && matches.value_source(id) != Some(ValueSource::DefaultValue) {
                given.push(Argument { id: id.into(), usage: argument.to_string() });
            }
        }
        let inner =
            matches.subcommand().and_then(|(name, it)| Some((command.find_subcommand(name)?, it)));
        let Some(inner) = inner else { return roles::enforce(caller, &names.join(" "), &given) };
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

    /// Each argument that a role may give, after its command's name, with its definition if it has one.
    fn listed_arguments() -> Vec<(String, Option<clap::Arg>)> {
        let (root, mut listed) = (crate::Arguments::command(), Vec::new());
        for (name, ids, _) in roles::ALLOWED {
            let command =
                name.split(' ').fold(&root, |it, word| it.find_subcommand(word).expect(name));
            for id in ids.split_whitespace() {
                let argument = command.get_arguments().find(|it| it.get_id() == id);
                listed.push((format!("{name} {id}"), argument.cloned()));
            }
        }
        listed
    }

    #[test]
    fn each_listed_argument_exists() {
        for (name, argument) in listed_arguments() {
            assert!(argument.is_some(), "{name}");
        }
    }

    #[test]
    fn few_listed_arguments_are_paths() {
        let is_path = |it: clap::Arg| it.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let listed = listed_arguments().into_iter();
        let paths = Vec::from_iter(listed.filter_map(|(name, it)| is_path(it?).then_some(name)));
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
