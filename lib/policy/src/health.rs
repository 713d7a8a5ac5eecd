//! What a site says about faults: when they count, what follows, and who is told.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde::Serialize;
use sguard_types::{Mode, SiteCommand};

use crate::{Response, Signal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HealthSettings {
    /// Apart from the policy's own mode, which is about jobs.
    pub mode: Mode,
    /// Takes the place of each GPU's own slowdown temperature.
    pub max_celsius: Option<u32>,
    pub driver_timeout_seconds: u32,
    pub poll_seconds: u32,
    /// How long a GPU may slow itself down, or a CPU be at its limit.
    pub slowdown_seconds: u32,
    /// How long the driver and the links have to come up.
    pub boot_grace_seconds: u32,
    /// How long a fault must be absent to count as cleared.
    pub clear_seconds: u32,
    /// How often in a day a node returns by itself from one fault.
    pub max_returns: u32,
    /// The share of nodes that passing faults may drain.
    pub max_drained_percent: u32,
    pub corrected_errors_per_hour: u32,
    /// On each GPU that has any.
    pub nvlinks: Option<u32>,
    /// Active on each node that has any.
    pub infiniband_ports: Option<u32>,
    /// The Xids for which the site has another response than the usual one.
    pub xids: BTreeMap<u16, Response>,
    /// Likewise.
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
