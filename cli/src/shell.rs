//! `sguard shell`.

use std::ffi::OsString;

use anyhow::Result;
use sguard_policy_file::Loaded;
use sguard_session::{Chooser, Wish};
use sguard_types::{Size, TimeLimit};

#[derive(clap::Args)]
pub struct Place {
    /// The class [default: your only sensitive class, or that of your account]
    #[arg(long, value_name = "NAME")]
    data_class: Option<String>,
    /// The account, as for sbatch
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// The store to work in, if you are in several studies
    #[arg(long, value_name = "STORE")]
    study: Option<String>,
}

impl From<Place> for Wish {
    fn from(Place { data_class, account, study }: Place) -> Self {
        Self { class: data_class, account, study }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    place: Place,
    /// The time limit, such as 8:00:00 [default: as for a job of the class]
    #[arg(short, long)]
    time: Option<TimeLimit>,
    /// The memory, such as 4G [default: the shell partition's]
    #[arg(long, value_name = "SIZE")]
    mem: Option<Size>,
    /// A command to run in place of bash
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(Arguments { place, time, mem, command }: Arguments) -> Result<bool> {
    let policy = Loaded::live(None)?.policy;
    match Chooser::new(&policy)?.session(place.into())?.exec_shell(time, mem, &command)? {}
}
