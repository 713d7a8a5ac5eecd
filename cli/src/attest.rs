//! `sguard attest`, and its hidden counterpart on the node.

use std::io::{self, Read};

use anyhow::Result;
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_attest::tpm::{Challenge, MAX_MESSAGE_BYTES, PCR_COUNT, Verifier};
use sguard_audit::admin;
use sguard_setup::hosts::{is_this_host, sguard_on};
use sguard_slurm_config::SlurmConf;
use sguard_types::host_list;
use sguard_types::text::printable;

use crate::{Output, parse};

#[derive(clap::Args)]
#[command(after_help = "The command reaches each node through root's ssh. Run it on another host.")]
pub struct Arguments {
    /// The nodes, such as gpu7 or "gpu[1-8]"
    #[arg(value_parser = node_list)]
    nodes: String,
    /// Trust each node's TPM, and the PCR values that it has now
    #[arg(long, alias = "enrol")]
    pub enroll: bool,
    /// The PCRs to enrol
    #[arg(long, value_name = "N", requires = "enroll", value_delimiter = ',', default_value = "0,2,4,7,9",
          value_parser = clap::value_parser!(u8).range(..i64::from(PCR_COUNT)))]
    pcrs: Vec<u8>,
    /// Why an enrolled node has changed, for the audit log
    #[arg(long, value_name = "TEXT", requires = "enroll", value_parser = parse::text)]
    reason: Option<String>,
}

fn node_list(typed: &str) -> Result<String, String> {
    let names = host_list::expand(typed)?;
    let is_valid = !names.is_empty() && names.iter().all(|name| parse::node(name).is_ok());
    is_valid.then(|| typed.into()).ok_or("give nodes by their names in slurm.conf".into())
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let Arguments { nodes, enroll, pcrs, reason } = arguments;
    match enroll {
        true => admin::require()?,
        false => require_root()?,
    }
    let (conf, mut rows) = (SlurmConf::here()?, Vec::new());
    let nodes = host_list::expand(nodes).map_err(anyhow::Error::msg)?;
    let hosts = conf.of_nodes("NodeHostname", nodes.iter().map(String::as_str));
    for node in &nodes {
        let host = hosts.get(node).unwrap_or(node);
        let command: &dyn Fn() -> _ = &|| sguard_on(host, None, "tpm-answer");
        let verifier =
            Verifier { node, conf: &conf, remote: (!is_this_host(host)).then_some(command) };
        let result = match enroll {
            true => verifier.enroll(pcrs.iter().copied().collect(), reason.as_deref()),
            false => verifier.verify(),
        };
        let passed = result.is_ok();
        let message = result.unwrap_or_else(|error| printable(&error.to_string(), 600));
        out.say(format_args!("{node}: {message}"))?;
        rows.push(json!({ "node": node, "passed": passed, "message": message }));
    }
    if out.json {
        out.document(&json!({ "nodes": rows }))?;
    }
    Ok(rows.iter().all(|row| row["passed"] == true))
}

/// Runs on the node: reads a challenge from stdin, and prints the TPM's answer.
pub fn answer(out: &mut Output) -> Result<bool> {
    let challenge: Challenge = serde_json::from_reader(io::stdin().take(MAX_MESSAGE_BYTES as u64))?;
    out.document(&challenge.answer()?)?;
    Ok(true)
}
