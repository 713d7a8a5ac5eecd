//! Hands the parsed command line to the check of the caller's roles.

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use sguard_access::caller::Caller;
use sguard_access::roles::{self, Argument};

pub fn enforce(root: &Command, matches: &ArgMatches, caller: &Caller) -> Result<()> {
    let (name, given) = given(root, matches);
    roles::refusal(caller, &name, &given)?.map_or(Ok(()), |refusal| Err(refusal.into()))
}

/// The command's name, and the arguments that do not come from defaults.
fn given(mut command: &Command, mut matches: &ArgMatches) -> (String, Vec<Argument>) {
    let (mut names, mut given) = (Vec::new(), Vec::new());
    loop {
        let is_given = |it: &&clap::Arg| {
            let is_known = matches.ids().any(|id| id == it.get_id()) && it.get_id() != "json";
            is_known
                && matches.value_source(it.get_id().as_str()) != Some(ValueSource::DefaultValue)
        };
        let arguments = command.get_arguments().filter(is_given);
        given.extend(
            arguments.map(|it| Argument { id: it.get_id().to_string(), usage: it.to_string() }),
        );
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
