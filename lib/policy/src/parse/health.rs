//! The tables about faults: `[health]`, `[check.NAME]`, `[incident]` and `[metrics]`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use sguard_types::text::quoted;
use toml::de::DeValue;

use super::section::{Section, named_tables};
use super::value::{choice, command, flag, integer, integers, list, mode, nodes, text};
use crate::{Check, HealthSettings, IncidentSettings, MetricsSettings, Response, Signal, nearest};

const MOST_CHECKS: usize = 32;
const RESPONSES: [Response; 3] = [Response::Ignore, Response::Warn, Response::Drain];

fn number(table: &mut Section, key: &'static str, range: RangeInclusive<u32>) -> Option<u32> {
    table.get(key, |value| integer(value, range))
}

pub fn health(table: &mut Section) -> HealthSettings {
    let mut health = HealthSettings::default();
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
        *setting = number(table, key, range).unwrap_or(*setting);
    }
    let xids = |value: &DeValue| {
        Ok(integers(value, 1..=999)?.into_iter().map(|xid| (xid as u16, xid.to_string())).collect())
    };
    let signals = |value: &DeValue| list(value, |it| signal(&it).map(|s| (s, quoted(s.name()))));
    HealthSettings {
        mode: table.get("mode", mode).unwrap_or(health.mode),
        max_celsius: number(table, "max_celsius", 40..=120),
        nvlinks: number(table, "nvlinks", 1..=64),
        infiniband_ports: number(table, "infiniband_ports", 1..=64),
        xids: responses(table, ["ignore_xids", "warn_xids", "drain_xids"], xids),
        signals: responses(table, ["ignore_signals", "warn_signals", "drain_signals"], signals),
        ..health
    }
}

/// From a list for each response, in which `read` gives each item with its name for people.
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
    match Signal::ALL.iter().find(|signal| signal.name() == name) {
        Some(Signal::Xid) => Err("list Xids by their codes, in ignore_xids and its kin".into()),
        Some(Signal::Check) => Err("give a check its `response` in its own table".into()),
        Some(&signal) => Ok(signal),
        None => {
            let meant = nearest(&name, Signal::ALL.iter().map(|it| it.name())).unwrap_or_default();
            Err(format!("there is no signal {}; the nearest is \"{meant}\"", quoted(typed)))
        }
    }
}

/// Only the main file may have them, as they run as root.
pub fn checks(main: &mut [Section]) -> BTreeMap<String, Check> {
    let mut checks = BTreeMap::new();
    for (at, (name, mut table)) in named_tables(main, "check").into_iter().enumerate() {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=32).contains(&name.len()) || !name.bytes().all(is_plain) {
            let advice = "use up to 32 letters, digits, \"-\" and \"_\"";
            table.reject_table(format!("{} cannot name a check; {advice}", quoted(&name)));
        } else if at == MOST_CHECKS {
            table.reject_table(format!("there are more than {MOST_CHECKS} checks; join some"));
        }
        let every_seconds = number(&mut table, "every_seconds", 1..=86_400).unwrap_or(300);
        let timeout_seconds = number(&mut table, "timeout_seconds", 1..=3600).unwrap_or(60);
        let response =
            table.get("response", |value| choice(value, &RESPONSES[1..], Response::name));
        let response = response.unwrap_or(Response::Drain);
        if let Some(command) = table.require("command", command) {
            checks.insert(name, Check { command, every_seconds, timeout_seconds, response });
        }
        table.finish();
    }
    checks
}

pub fn incident(table: &mut Section) -> IncidentSettings {
    IncidentSettings {
        requeue: table.get("requeue", flag).unwrap_or(false),
        spares: table.get("spares", nodes).unwrap_or_default(),
        hook: table.get("hook", command),
    }
}

pub fn metrics(table: &mut Section) -> MetricsSettings {
    let address = |value: &DeValue| match text(value)? {
        typed if typed.eq_ignore_ascii_case("off") => Ok(None),
        typed => (typed.parse().ok().filter(|it: &SocketAddr| it.port() != 0).map(Some))
            .ok_or(format!("{} is not like \"0.0.0.0:9466\", nor \"off\"", quoted(&typed))),
    };
    let default = MetricsSettings::default();
    MetricsSettings {
        node: table.get("node", address).unwrap_or(default.node),
        controller: table.get("controller", address).unwrap_or(default.controller),
    }
}
