//! `[health]`, `[check.NAME]`, `[incident]` and `[metrics]`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde::Serialize;
use sguard_types::text::quoted;
use sguard_types::{Mode, SiteCommand};
use toml::de::DeValue;

use crate::syntax::value::{choice, command, flag, integers, list, nodes, one_of, text};
use crate::syntax::{Section, named_tables, nearest};
use crate::{Response, Signal};

const MOST_CHECKS: usize = 32;
const RESPONSES: [Response; 3] = [Response::Ignore, Response::Warn, Response::Drain];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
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
        Self {
            mode: Mode::Enforce,
            max_celsius: None,
            driver_timeout_seconds: 20,
            poll_seconds: 5,
            slowdown_seconds: 60,
            boot_grace_seconds: 300,
            clear_seconds: 60,
            max_returns: 2,
            max_drained_percent: 10,
            corrected_errors_per_hour: 100,
            nvlinks: None,
            infiniband_ports: None,
            xids: BTreeMap::new(),
            signals: BTreeMap::new(),
        }
    }
}

impl HealthSettings {
    pub(crate) fn read(table: &mut Section) -> Self {
        let mut health = Self::default();
        for (key, range, setting) in [
            ("driver_timeout_seconds", 3..=600, &mut health.driver_timeout_seconds),
            ("poll_seconds", 1..=60, &mut health.poll_seconds),
            ("slowdown_seconds", 1..=3600, &mut health.slowdown_seconds),
            ("boot_grace_seconds", 0..=3600, &mut health.boot_grace_seconds),
            ("clear_seconds", 1..=86_400, &mut health.clear_seconds),
            ("max_returns", 0..=100, &mut health.max_returns),
            ("max_drained_percent", 1..=100, &mut health.max_drained_percent),
            ("corrected_errors_per_hour", 1..=1_000_000_000, &mut health.corrected_errors_per_hour),
        ] {
            *setting = table.number(key, range).unwrap_or(*setting);
        }
        let xids = |value: &DeValue| {
            Ok(integers(value, 1..=999)?
                .into_iter()
                .map(|xid| (xid as u16, xid.to_string()))
                .collect())
        };
        let signals =
            |value: &DeValue| list(value, |it| signal(&it).map(|s| (s, quoted(s.name()))));
        Self {
            mode: table.get("mode", choice).unwrap_or(health.mode),
            max_celsius: table.number("max_celsius", 40..=120),
            nvlinks: table.number("nvlinks", 1..=64),
            infiniband_ports: table.number("infiniband_ports", 1..=64),
            xids: responses(table, ["ignore_xids", "warn_xids", "drain_xids"], xids),
            signals: responses(table, ["ignore_signals", "warn_signals", "drain_signals"], signals),
            ..health
        }
    }
}

/// A site's own health check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    pub command: SiteCommand,
    pub every_seconds: u32,
    pub timeout_seconds: u32,
    pub response: Response,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IncidentSettings {
    /// Requeue the jobs that had a GPU with a fatal fault.
    pub requeue: bool,
    pub spares: Vec<String>,
    pub hook: Option<SiteCommand>,
}

impl IncidentSettings {
    pub(crate) fn read(table: &mut Section) -> Self {
        Self {
            requeue: table.get("requeue", flag).unwrap_or(false),
            spares: table.get("spares", nodes).unwrap_or_default(),
            hook: table.get("hook", command),
        }
    }
}

/// Where each daemon answers Prometheus; `None` for nowhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MetricsSettings {
    pub node: Option<SocketAddr>,
    pub controller: Option<SocketAddr>,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        let on_loopback = |port| Some((Ipv4Addr::LOCALHOST, port).into());
        Self { node: on_loopback(9466), controller: on_loopback(9467) }
    }
}

impl MetricsSettings {
    pub(crate) fn read(table: &mut Section) -> Self {
        let address = |value: &DeValue| match text(value)? {
            typed if typed.eq_ignore_ascii_case("off") => Ok(None),
            typed => (typed.parse().ok().filter(|it: &SocketAddr| it.port() != 0).map(Some))
                .ok_or(format!("{} is not like \"0.0.0.0:9466\", nor \"off\"", quoted(&typed))),
        };
        let default = Self::default();
        Self {
            node: table.get("node", address).unwrap_or(default.node),
            controller: table.get("controller", address).unwrap_or(default.controller),
        }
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
                table
                    .reject(key, &format!("{shown} is also in {}; keep one", keys[other as usize]));
            }
        }
    }
    found
}

fn signal(typed: &str) -> Result<Signal, String> {
    let name = typed.to_lowercase().replace('_', "-");
    match Signal::all().find(|signal| signal.name() == name) {
        Some(Signal::Xid) => {
            Err("list Xids by their codes, in ignore_xids, warn_xids or drain_xids".into())
        }
        Some(Signal::Check) => Err("give a check its `response` in its own table".into()),
        Some(signal) => Ok(signal),
        None => {
            let meant = nearest(&name, Signal::all().map(Signal::name)).unwrap_or_default();
            Err(format!("there is no signal {}; the nearest is \"{meant}\"", quoted(typed)))
        }
    }
}

/// Only the main file may define checks, as they run as root.
pub fn read_checks(main: &mut [Section]) -> BTreeMap<String, Check> {
    let mut checks = BTreeMap::new();
    for (at, (name, mut table)) in named_tables(main, "check").into_iter().enumerate() {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=32).contains(&name.len()) || !name.bytes().all(is_plain) {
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
