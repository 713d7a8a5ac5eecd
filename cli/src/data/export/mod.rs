//! `sguard data export`.

mod ask;
mod review;
mod tray;

use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::geteuid;
use sguard_access::caller::Caller;
use sguard_audit::Action;
use sguard_data::Name;

use self::review::Review;
use super::steward::Steward;
use crate::{Output, trail};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    step: Option<Step>,
    /// Files and folders in one store
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A directory that you can write to outside jobs [default: your home]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// What they are and what they are for, for the steward
    #[arg(long, value_name = "TEXT", required = true, value_parser = trail::some_text)]
    reason: Option<String>,
}

#[derive(clap::Subcommand)]
enum Step {
    /// List your own exports; as a steward, those that are open
    List {
        /// Also those that were released or rejected
        #[arg(long)]
        all: bool,
    },
    /// Scan an export's files, and list them
    Show {
        #[arg(value_parser = super::id)]
        id: String,
        /// Print this file of it instead, exactly as it would leave
        #[arg(long, value_name = "PATH")]
        file: Option<PathBuf>,
    },
    /// Approve somebody else's export, and release it
    Approve {
        #[arg(value_parser = super::id)]
        id: String,
        /// Why it may leave, though the scan has found something or could not see into a file
        #[arg(long, value_name = "TEXT", value_parser = trail::some_text)]
        accept: Option<String>,
        /// Leave that to `release`
        #[arg(long)]
        no_release: bool,
    },
    /// Copy out an approved export, or finish one that was interrupted
    Release {
        #[arg(value_parser = super::id)]
        id: String,
    },
    /// Close an export for good
    Reject {
        #[arg(value_parser = super::id)]
        id: String,
        /// Why, for the researcher and the audit log
        #[arg(long, value_name = "TEXT", value_parser = trail::some_text)]
        reason: String,
    },
}

pub fn run(
    Arguments { step, files, to, reason }: Arguments,
    caller: &Caller,
    out: &mut Output,
) -> Result<bool> {
    let step = match step {
        None => return ask::run(&files, to, reason.unwrap_or_default(), out),
        Some(Step::List { .. }) if !geteuid().is_root() => return ask::list(out),
        Some(step) => step,
    };
    let steward = &Steward::new(caller, Action::Export)?;
    match step {
        Step::List { all } => tray::list(steward, all, out),
        Step::Show { id, file: None } => Review::open(steward, &id)?.show(out),
        Step::Show { id, file: Some(file) } => Review::open(steward, &id)?.view(&Name(file), out),
        Step::Approve { id, accept, no_release } => {
            Review::open(steward, &id)?.approve(accept, no_release, out)
        }
        Step::Release { id } => Review::open(steward, &id)?.release_approved(out),
        Step::Reject { id, reason } => Review::open(steward, &id)?.reject(reason, out),
    }
}
