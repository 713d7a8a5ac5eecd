//! Where a class's jobs may connect to, and what a job's firewall has refused.

use std::fmt;
use std::net::IpAddr::{self, V4, V6};
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Egress {
    Any,
    /// Slurm, the job's own nodes, and these.
    #[serde(untagged)]
    Only(Vec<Destination>),
}

impl Egress {
    /// Only what both allow.
    pub fn stricter(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Any, only) | (only, Self::Any) => only.clone(),
            (Self::Only(ours), Self::Only(theirs)) => {
                Self::Only(ours.iter().copied().filter(|entry| theirs.contains(entry)).collect())
            }
        }
    }
}

/// `ADDRESS[/PREFIX][:PORT]`. An IPv6 address takes a port only after a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Destination {
    pub address: IpAddr,
    pub prefix: u8,
    pub port: Option<NonZeroU16>,
}

impl Destination {
    pub fn covers(&self, address: IpAddr, port: u16) -> bool {
        let alike = match (self.address, address) {
            (V4(own), V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (V6(own), V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        alike >= self.prefix.into() && self.port.is_none_or(|own| own.get() == port)
    }

    fn parse(text: &str) -> Option<Self> {
        let (network, port) = match text.rsplit_once(':') {
            Some((network, port)) if network.contains('/') || !network.contains(':') => {
                (network, Some(port.parse().ok()?))
            }
            _ => (text, None),
        };
        let (address, prefix) = match network.split_once('/') {
            Some((address, prefix)) => (address, Some(prefix.parse().ok()?)),
            None => (network, None),
        };
        let address: IpAddr = address.parse().ok()?;
        let bits = Self::from(address).prefix;
        let prefix = prefix.unwrap_or(bits);
        (prefix <= bits).then_some(Self { address, prefix, port })
    }
}

impl From<IpAddr> for Destination {
    fn from(address: IpAddr) -> Self {
        Self { address, prefix: if address.is_ipv4() { 32 } else { 128 }, port: None }
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let example = "\"10.2.0.0/16\", \"10.2.0.7:443\" or \"fd00::/64:443\"";
        Self::parse(&text)
            .ok_or_else(|| format!("{} is not a destination like {example}", quoted(&text)))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        destination.to_string()
    }
}

/// A range of ports: the first and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports(pub u16, pub u16);

impl Ports {
    pub fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(Self(first.trim().parse().ok()?, last.trim().parse().ok()?))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(first, last) if first == last => first.fmt(f),
            Self(first, last) => write!(f, "{first}-{last}"),
        }
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_are_read_with_and_without_prefix_and_port() {
        for (typed, meant) in [
            ("10.2.0.0/16:443", "10.2.0.0/16:443"),
            ("10.2.0.7:443", "10.2.0.7/32:443"),
            ("10.2.0.7", "10.2.0.7/32"),
            ("fd00::443", "fd00::443/128"),
            ("fd00::/64", "fd00::/64"),
            ("fd00::/64:443", "fd00::/64:443"),
        ] {
            assert_eq!(Destination::parse(typed).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn anything_else_is_no_destination() {
        for typed in ["", "example.org", "10.0.0.0/33", "10.0.0.1:0", "10.0.0.1:"] {
            assert_eq!(Destination::parse(typed), None, "{typed}");
        }
    }
}
