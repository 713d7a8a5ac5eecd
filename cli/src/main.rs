//! `sguard`: the command for researchers, admins and auditors.

#![forbid(unsafe_code)]

mod attest;
mod audit;
mod certificate;
mod classes;
mod console;
mod data;
mod dates;
mod doctor;
mod explain;
mod grant;
mod health;
mod help;
mod image;
mod inventory;
mod logs;
mod output;
mod parse;
mod policy;
mod quarantine;
mod report;
mod roles;
mod sbatch;
mod setup;
mod shell;
mod status;
mod wipe;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::Output;

/// Makes a Slurm GPU cluster fit for sensitive data.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 if all is well, 1 for a finding or a refusal, 2 for wrong usage."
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
    /// List the classes that you may use
    Classes {
        /// List this user's classes [default: you]
        #[arg(short, long)]
        user: Option<String>,
        /// Use this draft in place of the policy in force
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
    },
    /// Show the cluster's state. Inside a job, show what the job may do; as root on a node, the node's state
    Status {
        /// Show the cluster's state, even inside a job or on a node
        #[arg(long)]
        cluster: bool,
    },
    /// Show the output of one of your jobs, running or ended, and what was blocked for it
    Logs(logs::Arguments),
    /// Open a small confined session in a class's stores
    Shell(shell::Arguments),
    #[command(hide = true)]
    InSession {
        #[arg(long)]
        account: Option<String>,
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    Sbatch { arguments: Vec<OsString> },
    #[command(hide = true)]
    UpdateHome { script: Option<PathBuf> },
    /// Isolate a node that may be compromised, and keep its evidence
    Quarantine(quarantine::Arguments),
    /// Finish the wipes that failed or were interrupted on this node
    Wipe(wipe::Arguments),
    /// Record a node's hardware, firmware and kernel as its baseline, or compare the node with that
    Inventory(inventory::Arguments),
    /// Check nodes' TPM quotes against their enrolled values, or enrol the nodes
    Attest(attest::Arguments),
    #[command(hide = true)]
    TpmAnswer,
    /// Check a container's image, or list a bundle for signing
    #[command(subcommand)]
    Image(image::Command),
    /// Show whether a job would be admitted, and which rules decide that
    Explain(explain::Arguments),
    /// Let a user use a class for a limited time; list, approve or revoke such grants
    Grant(grant::Arguments),
    /// In an emergency, set one rule aside for one user, for a short time
    Override(grant::Override),
    /// Ingest, verify, scan, export, trace or expire a store's data
    #[command(subcommand)]
    Data(data::Command),
    /// Close a store, so that only root and entitled jobs reach it
    #[command(subcommand)]
    Store(setup::StoreCommand),
    /// Check, show or try out a policy
    #[command(subcommand)]
    Policy(policy::Command),
    /// Check the settings on this host that sguard relies on
    Doctor(doctor::Arguments),
    /// Write a first policy for this cluster, and print the lines that Slurm needs
    Init(setup::InitArguments),
    /// Turn sguard on, or copy its policy to every host. Uses root's ssh, and restarts Slurm if needed
    Enable(setup::HostArguments),
    /// Turn sguard off on every host, and restore Slurm's earlier settings
    Disable(setup::DisableArguments),
    #[command(hide = true)]
    HostSteps,
    #[command(hide = true)]
    Attach { arguments: Vec<OsString> },
    #[command(hide = true)]
    CheckSrun { job: String },
    #[command(hide = true)]
    CanaryProbe { port: u16, stores: Vec<PathBuf> },
    #[command(hide = true)]
    WriteHelp { share: PathBuf },
    /// Check this node's health, release its GPUs, or replay a kernel log
    #[command(subcommand)]
    Health(health::Command),
    /// Verify or read the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
    /// Write the auditor's report on a period, as HTML, JSON and CSV
    Report(report::Arguments),
    /// Issue or check a signed record of what was sanitised after a job
    Certificate(certificate::Arguments),
}

impl Command {
    /// Such a command is left out of the audit log when a timer or a daemon runs it.
    fn only_reads(&self) -> bool {
        use AuditCommand::{Enroll, Key, Rotate};
        use data::Command::{Lineage, Scan, Verify};
        match self {
            Self::Quarantine(_) | Self::Wipe(_) | Self::Report(_) => false,
            Self::Init(_) | Self::Enable(_) | Self::Store(_) | Self::Override(_) => false,
            Self::Grant(arguments) => arguments.only_reads(),
            Self::Attest(arguments) => !arguments.enroll,
            Self::Inventory(arguments) => !arguments.accept,
            Self::Data(command) => matches!(command, Verify(_) | Scan(_) | Lineage(_)),
            Self::Disable(arguments) => arguments.check,
            Self::Health(health::Command::Release { .. } | health::Command::Reopen) => false,
            Self::Audit(Enroll { .. } | Key { rotate: true } | Rotate) => false,
            Self::Certificate(arguments) => arguments.verify.is_some(),
            _ => true,
        }
    }
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Find records that were changed, removed, reordered or forged
    Verify {
        #[command(flatten)]
        log: audit::verify::Log,
        /// Only these hosts [default: all that are there or enrolled]
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        host: Vec<String>,
    },
    /// Count refusals, real and observed, by rule, account and user
    Refusals {
        /// Holds one directory for each host
        #[arg(default_value = sguard_state::paths::CENTRAL_DIR)]
        dir: PathBuf,
    },
    /// Print records, oldest first
    Show(audit::show::Arguments),
    /// Print this host's public keys, for `sguard audit enroll`
    Key {
        /// First replace the key. The host's later records verify once the new one is enrolled
        #[arg(long)]
        rotate: bool,
    },
    /// Trust the public keys that hosts have printed
    #[command(
        alias = "enrol",
        after_help = "For example:\n  sguard audit key | sguard audit enroll\n  clush -a sguard audit key | sguard audit enroll"
    )]
    Enroll {
        /// Lines from `sguard audit key` [default: stdin]
        file: Option<PathBuf>,
        /// The file to add them to [default: sguard.keys beside slurm.conf]
        #[arg(long, value_name = "FILE")]
        keys: Option<PathBuf>,
    },
    /// Begin a new file of this host's chain now, and delete those past their retention
    Rotate,
    /// Write the lines that rsyslog hands over into the central copy
    #[command(hide = true)]
    Gather {
        #[arg(default_value = sguard_state::paths::CENTRAL_DIR)]
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    if let Some(status) = sguard_gpu::worker::serve() {
        return status;
    }
    let mut grammar = Arguments::command();
    let matches = grammar.get_matches_mut();
    let Arguments { command, json } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|it| it.exit());
    let caller = &sguard_access::caller::Caller::find();
    if let Err(error) = roles::enforce(&grammar, &matches, caller) {
        eprintln!("sguard: {error:#}");
        return ExitCode::FAILURE;
    }
    // The verifier runs `tpm-answer` through root's ssh every few minutes, which would fill the log.
    if !matches!(command, Command::TpmAnswer) {
        audit::command::record(&matches, command.only_reads());
    }
    let out = &mut Output { to: io::BufWriter::new(io::stdout().lock()), json };
    let is_well = match command {
        Command::Classes { user, policy } => classes::run(user.as_deref(), policy, out),
        Command::Status { cluster } => status::run(cluster, out),
        Command::Logs(arguments) => logs::run(arguments, out),
        Command::Shell(arguments) => shell::run(arguments),
        Command::InSession { account, command } => {
            sguard_session::inside::exec(account.as_deref(), &command).map(|()| true)
        }
        Command::Sbatch { arguments } => sbatch::run(arguments),
        Command::UpdateHome { script } => {
            sguard_session::inside::update_home(script.as_deref()).map(|()| true)
        }
        Command::Quarantine(arguments) => quarantine::run(&arguments, out),
        Command::Wipe(arguments) => wipe::run(&arguments, out),
        Command::Inventory(arguments) => inventory::run(&arguments, out),
        Command::Attest(arguments) => attest::run(&arguments, out),
        Command::TpmAnswer => attest::answer(out),
        Command::Image(command) => image::run(command, out),
        Command::Explain(arguments) => explain::run(arguments, out),
        Command::Grant(arguments) => grant::run(arguments, caller, out),
        Command::Override(arguments) => grant::run_override(arguments, caller, out),
        Command::Data(command) => data::run(command, caller, out),
        Command::Store(command) => setup::store(&command, out),
        Command::Policy(command) => policy::run(command, out),
        Command::Audit(AuditCommand::Refusals { dir }) => audit::show::refusals(&dir, out),
        Command::Health(health::Command::Check(arguments)) if arguments.nagios => {
            return health::check::for_nagios(&arguments, out).into();
        }
        Command::Health(command) => health::run(command, out),
        Command::Doctor(arguments) => doctor::run(&arguments, out),
        Command::Init(arguments) => setup::init(&arguments, out),
        Command::Enable(hosts) => setup::enable(&hosts, out),
        Command::Disable(arguments) => setup::disable(&arguments, out),
        Command::Attach { arguments } => console::attach(&arguments),
        Command::CheckSrun { job } => console::check_srun(&job),
        Command::HostSteps => setup::host_steps(out),
        Command::CanaryProbe { port, stores } => doctor::probe(port, &stores, out),
        Command::WriteHelp { share } => help::write(Arguments::command(), &share),
        Command::Audit(AuditCommand::Verify { log, host }) => audit::verify::run(&log, &host, out),
        Command::Audit(AuditCommand::Show(arguments)) => audit::show::run(&arguments, out),
        Command::Audit(AuditCommand::Key { rotate }) => audit::keys::show(rotate, out),
        Command::Audit(AuditCommand::Enroll { file, keys }) => audit::keys::enroll(file, keys, out),
        Command::Audit(AuditCommand::Rotate) => audit::keys::rotate_file(out),
        Command::Audit(AuditCommand::Gather { dir }) => audit::gather::run(&dir, out),
        Command::Report(arguments) => report::run(arguments, caller, out),
        Command::Certificate(arguments) => certificate::run(&arguments, caller, out),
    };
    match is_well.and_then(|is_well| Ok(out.to.flush().map(|()| is_well)?)) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) if is_broken_pipe(&error) => {}
        Err(error) => {
            // Print the results so far before the error.
            let _ = out.to.flush();
            eprintln!("sguard: {error:#}");
        }
    }
    ExitCode::FAILURE
}

/// A reader such as `head` has closed stdout, which needs no message.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// clap makes these checks only in a debug build.
    #[test]
    fn no_option_or_group_clashes_with_another() {
        Arguments::command().debug_assert();
    }
}
