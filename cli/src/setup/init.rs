//! `sguard init`.

use std::path::PathBuf;

use anyhow::Result;
use sguard_setup::init::{Additions, Starter, init};

use super::say;
use crate::Output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum DataKind {
    /// Patient data
    Hipaa,
    /// Controlled unclassified information
    Cui,
    /// Customers' financial data
    Financial,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Add a sensitive class for this kind of data
    #[arg(long, ignore_case = true)]
    starter: Option<DataKind>,
    /// The partition for that class [default: the last that shares no node with another]
    #[arg(long, value_name = "NAME", requires = "starter")]
    partition: Option<String>,
    /// Where to write the policy. An existing file is kept [default: sguard.toml beside slurm.conf]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(Arguments { starter, partition, output }: &Arguments, out: &mut Output) -> Result<bool> {
    let starter = starter.map(|kind| match kind {
        DataKind::Hipaa => Starter::HIPAA,
        DataKind::Cui => Starter::CUI,
        DataKind::Financial => Starter::FINANCIAL,
    });
    let done = init(starter, partition.as_deref(), output.as_deref())?;
    if out.json {
        out.document(&done)?;
        return Ok(true);
    }
    let policy = done.policy.display();
    let first = match done.written {
        true => format!("wrote {policy}, in observe mode; edit it, and run `sguard policy check`"),
        false => format!("{policy} exists, and was not changed"),
    };
    say(out, first)?;
    for file in &done.scripts {
        say(out, format_args!("wrote {}, which runs your scripts and sguard's", file.display()))?;
    }
    let last = match done.files.is_empty() {
        true => "Slurm's files have all that sguard needs",
        false => {
            "`sguard enable` will add these lines on each host, replacing lines with the same keys"
        }
    };
    say(out, last)?;
    for Additions { file, lines } in &done.files {
        out.line(format_args!("\n# {}\n{}", file.display(), lines.join("\n")))?;
    }
    Ok(true)
}
