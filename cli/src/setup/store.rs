//! `sguard store`.

use std::io;

use anyhow::Result;
use sguard_setup::close::{Closed, Method, close};

use super::{HostArguments, say};
use crate::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move a store to where only root and entitled jobs reach it, on every host. No data is copied
    #[command(after_help = "To choose the location, first set the store's `source` in the policy.")]
    Close {
        /// The store's name in the policy
        store: String,
        #[command(flatten)]
        hosts: HostArguments,
    },
}

pub fn run(Command::Close { store, hosts }: &Command, out: &mut Output) -> Result<bool> {
    let closed = close(store, hosts.options())?;
    match out.json {
        true => out.document(&closed)?,
        false => print(&closed, out)?,
    }
    Ok(closed.openings.is_empty())
}

pub(super) fn print(closed: &Closed, out: &mut Output) -> io::Result<()> {
    say(out, closed.summary())?;
    closed.openings.iter().try_for_each(|text| say(out, text))?;
    closed.warnings.iter().try_for_each(|text| say(out, format_args!("warning: {text}")))?;
    let advice = match closed.moved_by {
        Some(Method::Rename) => {
            "point your backups, and other programs that read the store as root, at the new location"
        }
        Some(Method::Remount) => {
            "/etc/fstab is updated wherever it named the mount; point your backups, and anything else that mounts the store, at the new location"
        }
        None => return Ok(()),
    };
    say(out, advice)
}
