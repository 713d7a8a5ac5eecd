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

    #[test]
    fn each_listed_argument_exists_and_few_are_paths() {
        let (root, mut paths) = (crate::Arguments::command(), Vec::new());
        for (name, ids, _) in roles::ALLOWED {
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
