//! What a job's firewall has refused.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The packets of a job that the firewall refused for one address and port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Denial {
    /// Somebody at `address` tried to connect to the job's `port`.
    #[serde(default)]
    pub inbound: bool,
    pub address: String,
    pub protocol: String,
    pub port: Option<u16>,
    pub packets: u64,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, protocol, .. } = self;
        match self.port {
            Some(port) if self.inbound => write!(f, "from {address} to its port {port}"),
            Some(port) if address.contains(':') => write!(f, "[{address}]:{port} ({protocol})"),
            Some(port) => write!(f, "{address}:{port} ({protocol})"),
            None => write!(f, "{address} ({protocol})"),
        }
    }
}
