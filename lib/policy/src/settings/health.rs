//! `[health]`, `[check.NAME]`, `[incident]` and `[metrics]`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde::Serialize;
use sguard_types::text::quoted;
use sguard_types::{ClassName, Mode, SiteCommand};
use toml::de::DeValue;

use crate::syntax::value::{self, command, list, nearest, one_of, text};
use crate::syntax::{Section, defaults, named_tables};
use crate::{Response, Signal};

const MOST_CHECKS: usize = 32;
const RESPONSES: [Response; 3] = [Response::Ignore, Response::Warn, Response::Drain];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HealthSettings {
    /// Independent of the policy's `mode`, which is about jobs.
    pub mode: Mode,
    /// Replaces each GPU's own slowdown temperature.
    pub max_celsius: Option<u32>,
    pub driver_timeout_seconds: u32,
    pub poll_seconds: u32,
    /// How long a GPU may slow itself down, or a CPU may be at its temperature limit.
    pub slowdown_seconds: u32,
    /// How long the driver and the links have to come up.
    pub boot_grace_seconds: u32,
    /// How long a fault must be absent to count as cleared.
    pub clear_seconds: u32,
    /// How many times a day a node is resumed automatically after the same fault.
    pub max_returns: u32,
    /// The share of nodes that temporary faults may drain.
    pub max_drained_percent: u32,
    pub corrected_errors_per_hour: u32,
    /// How many active links to expect on each GPU that has NVLink.
    pub nvlinks: Option<u32>,
    /// How many active ports to expect on each node that has InfiniBand.
    pub infiniband_ports: Option<u32>,
    /// The site's own responses to Xids, in place of the defaults.
    pub xids: BTreeMap<u16, Response>,
    /// The site's own responses to signals, in place of the defaults.
    pub signals: BTreeMap<Signal, Response>,
}

impl Default for HealthSettings {
    fn default() -> Self {
        defaults(health)
    }
}

pub fn health(table: &mut Section) -> HealthSettings {
    let mut number = |key, range, default| table.number(key, range).unwrap_or(default);
    let signals = |value: &DeValue| list(value, |it| signal(&it).map(|s| (s, quoted(s.name()))));
    HealthSettings {
        driver_timeout_seconds: number("driver_timeout_seconds", 3..=600, 20),
        poll_seconds: number("poll_seconds", 1..=60, 5),
        slowdown_seconds: number("slowdown_seconds", 1..=3600, 60),
        boot_grace_seconds: number("boot_grace_seconds", 0..=3600, 300),
        clear_seconds: number("clear_seconds", 1..=86_400, 60),
        max_returns: number("max_returns", 0..=100, 2),
        max_drained_percent: number("max_drained_percent", 1..=100, 10),
        corrected_errors_per_hour: number("corrected_errors_per_hour", 1..=1_000_000_000, 100),
        mode: table.get("mode", value::choice).unwrap_or(Mode::Enforce),
        max_celsius: table.number("max_celsius", 40..=120),
        nvlinks: table.number("nvlinks", 1..=64),
        infiniband_ports: table.number("infiniband_ports", 1..=64),
        xids: responses(table, ["ignore_xids", "warn_xids", "drain_xids"], xids),
        signals: responses(table, ["ignore_signals", "warn_signals", "drain_signals"], signals),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub command: SiteCommand,
    pub every_seconds: u32,
    pub timeout_seconds: u32,
    pub response: Response,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IncidentSettings {
    /// Requeue the jobs that had a GPU with a fatal fault.
    pub requeue: bool,
    pub spares: Vec<String>,
    pub hook: Option<SiteCommand>,
}

pub fn incident(table: &mut Section) -> IncidentSettings {
    IncidentSettings {
        requeue: table.get("requeue", value::flag).unwrap_or(false),
        spares: table.get("spares", value::nodes).unwrap_or_default().names().collect(),
        hook: table.get("hook", command),
    }
}

/// Where each daemon answers Prometheus; `None` for nowhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MetricsSettings {
    pub node: Option<SocketAddr>,
    pub controller: Option<SocketAddr>,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        defaults(metrics)
    }
}

pub fn metrics(table: &mut Section) -> MetricsSettings {
    let address = |value: &DeValue| match text(value)? {
        typed if typed.eq_ignore_ascii_case("off") => Ok(None),
        typed => (typed.parse().ok().filter(|it: &SocketAddr| it.port() != 0).map(Some))
            .ok_or(format!("{} is not like \"0.0.0.0:9466\", nor \"off\"", quoted(&typed))),
    };
    let on_loopback = |port| Some((Ipv4Addr::LOCALHOST, port).into());
    MetricsSettings {
        node: table.get("node", address).unwrap_or(on_loopback(9466)),
        controller: table.get("controller", address).unwrap_or(on_loopback(9467)),
    }
}

/// Reads one list for each of [`RESPONSES`]. `read` gives each item with its name for messages.
fn responses<T: Ord>(
    table: &mut Section,
    keys: [&'static str; 3],
    read: impl Fn(&DeValue) -> Result<Vec<(T, String)>, String>,
) -> BTreeMap<T, Response> {
    let mut found = BTreeMap::new();
    for (key, response) in keys.into_iter().zip(RESPONSES) {
        for (item, shown) in table.get(key, &read).unwrap_or_default() {
            if let Some(other) = found.insert(item, response).filter(|&other| other != response) {
                let other = keys[other as usize];
                table.reject(key, &format!("{shown} is also in {other}; keep one"));
            }
        }
    }
    found
}

fn xids(value: &DeValue) -> Result<Vec<(u16, String)>, String> {
    let items = value.as_array().ok_or_else(|| value::expected("a list like [13, 31]", value))?;
    let codes = items.iter().map(|item| value::integer(item.get_ref(), 1..=999));
    codes.map(|code| code.map(|it| (it as u16, it.to_string()))).collect()
}

fn signal(typed: &str) -> Result<Signal, String> {
    let name = typed.to_lowercase().replace('_', "-");
    let meant = nearest(&name, Signal::all().map(Signal::name)).unwrap_or_default();
    let xid_keys = "ignore_xids, warn_xids or drain_xids";
    match Signal::all().find(|signal| signal.name() == name) {
        Some(Signal::Xid) => Err(format!("list Xids by their codes, in {xid_keys}")),
        Some(Signal::Check) => Err("give a check its `response` in its own table".into()),
        Some(signal) => Ok(signal),
        None => Err(format!("there is no signal {}; the nearest is \"{meant}\"", quoted(typed))),
    }
}

/// Only the main file may define checks, as they run as root.
pub fn checks(main: &mut [Section]) -> BTreeMap<String, Check> {
    let mut checks = BTreeMap::new();
    for (at, (name, mut table)) in named_tables(main, "check").into_iter().enumerate() {
        if name.len() > 32 || ClassName::new(&name).is_err() {
            let advice = "use up to 32 letters, digits, \"-\" and \"_\"";
            table.reject_table(format!("{} cannot name a check; {advice}", quoted(&name)));
        } else if at == MOST_CHECKS {
            table.reject_table(format!("there are more than {MOST_CHECKS} checks; join some"));
        }
        let every_seconds = table.number("every_seconds", 1..=86_400).unwrap_or(300);
        let timeout_seconds = table.number("timeout_seconds", 1..=3600).unwrap_or(60);
        let response = table.get("response", |value| one_of(value, &RESPONSES[1..]));
        let response = response.unwrap_or(Response::Drain);
        if let Some(command) = table.require("command", command) {
            checks.insert(name, Check { command, every_seconds, timeout_seconds, response });
        }
        table.finish();
    }
    checks
}
