//! `sguard`: the command for admins and auditors.

#![forbid(unsafe_code)]

mod audit;
mod doctor;
mod policy;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use sguard_slurm::JobId;

/// Makes a Slurm GPU cluster fit for sensitive data.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 if all is well, 1 for a finding, 2 for wrong usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Check or show the policy file
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Check the settings on this host that sguard relies on
    Doctor {
        /// Exit with 1 on warnings too
        #[arg(long)]
        strict: bool,
    },
    /// Verify or read the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Report every fault in a policy file, with its line
    Check {
        /// [default: sguard.toml beside slurm.conf]
        file: Option<PathBuf>,
    },
    /// Show a policy with all defaults filled in
    Show {
        /// [default: sguard.toml beside slurm.conf]
        file: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Find records that were changed, removed or reordered
    Verify {
        /// Holds one directory for each host
        #[arg(default_value = sguard_audit::CENTRAL_DIR)]
        dir: PathBuf,
    },
    /// Print records, oldest first
    Show {
        /// Only this job's, from its submission to its wipe
        #[arg(long, value_name = "ID")]
        job: Option<JobId>,
        /// Holds one directory for each host
        #[arg(default_value = sguard_audit::CENTRAL_DIR)]
        dir: PathBuf,
    },
}

/// Where results go, and in which form.
struct Output {
    to: io::BufWriter<io::StdoutLock<'static>>,
    json: bool,
}

impl Output {
    fn line(&mut self, text: impl std::fmt::Display) -> io::Result<()> {
        writeln!(self.to, "{text}")
    }

    fn document(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        self.line(serde_json::to_string_pretty(value)?)
    }
}

fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let out = &mut Output { to: io::BufWriter::new(io::stdout().lock()), json };
    let is_well = match command {
        Command::Policy(PolicyCommand::Check { file }) => policy::check(file, out),
        Command::Policy(PolicyCommand::Show { file }) => policy::show(file, out),
        Command::Doctor { strict } => doctor::run(strict, out),
        Command::Audit(AuditCommand::Verify { dir }) => audit::verify(&dir, out),
        Command::Audit(AuditCommand::Show { job, dir }) => audit::show(&dir, job, out),
    };
    match is_well.and_then(|is_well| Ok(out.to.flush().map(|()| is_well)?)) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {}
        Err(error) => eprintln!("sguard: {error:#}"),
    }
    ExitCode::FAILURE
}
