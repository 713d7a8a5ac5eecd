//! `sguard attest`: the verifier that sguard ships. It asks a node's TPM for a quote, by root's ssh.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use sguard_access::caller;
use sguard_attest::tpm::{Answer, Challenge, Enrolment, PCR_COUNT};
use sguard_audit::{Action, Outcome};
use sguard_setup::ssh::{is_this_host, sguard_on};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::paths;
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::tool::Limits;
use sguard_types::host_list;
use sguard_types::text::{listed, printable};

use crate::{Output, trail};

/// Of a challenge or an answer. One takes 2 KiB at the most.
const MOST_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as gpu7 or "gpu[1-8]"
    #[arg(value_parser = node_list)]
    nodes: String,
    /// Trust each node's TPM, and the boot that it shows now
    #[arg(long, alias = "enrol")]
    pub enroll: bool,
    /// Those to enrol
    #[arg(long, value_name = "N", requires = "enroll", value_delimiter = ',', default_value = "0,2,4,7,9",
          value_parser = clap::value_parser!(u8).range(..i64::from(PCR_COUNT)))]
    pcrs: Vec<u8>,
    /// Why a node that is enrolled has changed, for the audit log
    #[arg(long, value_name = "TEXT", requires = "enroll", value_parser = trail::some_text)]
    reason: Option<String>,
}

/// Each name becomes that of a file.
fn node_list(typed: &str) -> Result<String, String> {
    let is_plain = |name: &String| {
        name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let names = host_list::expand(typed)?;
    match !names.is_empty() && names.iter().all(is_plain) {
        true => Ok(typed.into()),
        false => Err("give nodes by their names in slurm.conf".into()),
    }
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    if arguments.enroll {
        trail::require()?
    } else {
        caller::require_root()?
    }
    let (conf, mut rows) = (SlurmConf::here()?, Vec::new());
    let hosts = conf.of_nodes("NodeHostname");
    for node in host_list::expand(&arguments.nodes).map_err(anyhow::Error::msg)? {
        let target = Target { host: hosts.get(&node).unwrap_or(&node), node: &node, conf: &conf };
        let done = if arguments.enroll { target.enroll(arguments) } else { target.verify() };
        let passed = done.is_ok();
        let message = done.unwrap_or_else(|error| printable(&format!("{error:#}"), 600));
        if !out.json {
            out.line(format_args!("sguard: {node}: {message}"))?;
            out.to.flush()?;
        }
        rows.push(json!({ "node": node, "passed": passed, "message": message }));
    }
    if out.json {
        out.document(&json!({ "nodes": rows }))?;
    }
    Ok(rows.iter().all(|row| row["passed"] == true))
}

/// The node's side.
pub fn answer(out: &mut Output) -> Result<bool> {
    let challenge: Challenge = serde_json::from_reader(io::stdin().take(MOST_BYTES))?;
    out.document(&challenge.answer()?)?;
    Ok(true)
}

struct Target<'a> {
    node: &'a str,
    host: &'a str,
    conf: &'a SlurmConf,
}

impl Target<'_> {
    fn dir() -> PathBuf {
        paths::enrolled_tpms()
    }

    fn file(&self) -> PathBuf {
        Self::dir().join(format!("{}.json", self.node))
    }

    fn enrolment(&self) -> Result<Option<Enrolment>> {
        let file = self.file();
        let read = if_present(files::read(&file).and_then(|bytes| Enrolment::decode(&bytes)));
        Ok(read.map_err(failed("read", &file))?)
    }

    fn verify(&self) -> Result<String> {
        let missing = || match self.conf.node_names().any(|name| name == self.node) {
            true => format!("it is not enrolled; run: sguard attest --enroll {}", self.node),
            false => "it is not enrolled, and slurm.conf names no such node".into(),
        };
        let enrolment = self.enrolment()?.with_context(missing)?;
        let challenge = enrolment.challenge()?;
        enrolment.verify(&challenge, &self.ask(&challenge)?)?;
        Ok(format!("its quote is fresh, and shows PCR {} as enrolled", pcrs_of(&enrolment)))
    }

    fn enroll(&self, arguments: &Arguments) -> Result<String> {
        let challenge = Challenge::new(BTreeSet::from_iter(arguments.pcrs.iter().copied()))?;
        let new = Enrolment::new(&challenge, &self.ask(&challenge)?)?;
        let change = match self.enrolment() {
            Ok(None) => None,
            Ok(Some(old)) if old.key != new.key => {
                Some("it has another TPM than the enrolled one".into())
            }
            Ok(Some(old)) if old.pcrs == new.pcrs => return Ok("it is enrolled so already".into()),
            Ok(Some(_)) => Some("its PCRs differ from the enrolled ones".into()),
            Err(error) => Some(format!("{error:#}")),
        };
        let why = match (change, &arguments.reason) {
            (Some(change), None) => bail!("{change}; if that is meant, add --reason TEXT"),
            (Some(change), Some(reason)) => format!("; {change}: {reason}"),
            (None, _) => String::new(),
        };
        let words = format!("is enrolled with PCR {}{why}", pcrs_of(&new));
        let details = json!({
            "event": "enroll", "node": self.node, "key": new.key, "pcrs": new.pcrs, "reason": arguments.reason,
        });
        trail::append(Action::Attest, Outcome::Success, format!("{} {words}", self.node), details)?;
        ensure_dir(&Self::dir(), 0o755)?;
        let (text, mode) = (serde_json::to_vec_pretty(&new)?, Permissions::from_mode(0o644));
        Replace { durable: true, owner: None }.write_with(&self.file(), &text, mode)?;
        Ok(format!("it {words}"))
    }

    /// The node may be hostile, so no more of what it says is read than an answer can be.
    fn ask(&self, challenge: &Challenge) -> Result<Answer> {
        ensure!(
            !is_this_host(self.host),
            "a node cannot vouch for itself; run this on another host"
        );
        let mut ssh = sguard_on(self.host, None, "tpm-answer")?;
        let limits = Limits { bytes: MOST_BYTES as usize, ..Limits::seconds(300) };
        let output = limits.output_for(&mut ssh, &serde_json::to_vec(challenge)?);
        let output = output.context("it gave no quote: ssh failed")?;
        let said = String::from_utf8_lossy(&output.stderr);
        let last = said.lines().last().unwrap_or("it said nothing").trim_start_matches("sguard: ");
        ensure!(output.status.success(), "it gave no quote: {last}");
        serde_json::from_slice(&output.stdout).context("its answer is no quote")
    }
}

fn pcrs_of(enrolment: &Enrolment) -> String {
    listed(enrolment.pcrs.keys().map(u8::to_string))
}
