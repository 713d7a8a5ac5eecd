//! `sguard store`: what is done to a store as a whole.

mod close;
mod edit;
mod fstab;
mod on_host;
mod processes;
mod survey;

use anyhow::Result;

pub use self::close::close_enforced;
pub use self::on_host::Task;
use crate::Output;
use crate::setup::enable::Choice;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move a store to where only root and entitled jobs reach it, on every host. No data is copied
    #[command(
        after_help = "To choose the place, first write it into the policy as the store's `source`."
    )]
    Close {
        /// By its name in the policy
        store: String,
        #[command(flatten)]
        hosts: Choice,
    },
}

pub fn run(command: &Command, out: &mut Output) -> Result<bool> {
    let Command::Close { store, hosts } = command;
    close::run(store, hosts, out)
}
