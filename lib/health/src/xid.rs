//! The driver's reports of a fault: an Xid of a GPU, or an SXid of an NVSwitch.
//!
//! A job chooses the `name=` in an Xid line, up to 15 bytes. So the code comes only from the head of
//! the message, and a severity only from words that are longer than that.

use std::fmt;

use sguard_policy::{HealthSettings, Response};

use crate::xid_catalogue;

const OFF_THE_BUS: u16 = 79;
const RECOVERY_ACTION: u16 = 154;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    Xid(u16),
    Sxid(u32),
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Xid(code) => write!(f, "Xid {code}"),
            Self::Sxid(code) => write!(f, "SXid {code}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The number of the line on which the report begins.
    pub line: u64,
    pub code: Code,
    /// Such as `0000:3b:00`.
    pub pci: String,
    by_default: Response,
}

impl Event {
    /// From NVML, which gives no text. `None` for a code that means nothing without its text.
    pub fn bare(xid: u16, pci: String) -> Option<Self> {
        let by_default = xid_catalogue::entry(xid).0;
        (xid != RECOVERY_ACTION).then_some(Self { line: 0, code: Code::Xid(xid), pci, by_default })
    }

    pub fn response(&self, settings: &HealthSettings) -> Response {
        match self.code {
            Code::Xid(code) => settings.xids.get(&code).copied().unwrap_or(self.by_default),
            Code::Sxid(_) => self.by_default,
        }
    }

    /// The code's meaning and, if the code drains, its remedy. Never text from the log.
    pub fn meaning(&self) -> &'static str {
        match self.code {
            Code::Xid(code) => xid_catalogue::entry(code).1,
            Code::Sxid(_) if self.by_default == Response::Drain => {
                "fatal NVSwitch error, reset the GPUs and switches"
            }
            Code::Sxid(_) => "NVSwitch error",
        }
    }
}

/// Takes kernel messages in their order, as one report can span three lines.
#[derive(Default)]
pub struct Scanner {
    /// The line and the address of a report that has begun.
    begun: Option<(u64, String)>,
}

impl Scanner {
    pub fn scan(&mut self, line: u64, message: &str) -> Option<Event> {
        if let Some(rest) = message.strip_prefix("nvidia-nvswitch") {
            return sxid(line, rest.trim_start_matches(|it: char| it.is_ascii_digit()));
        }
        let text = message.strip_prefix("NVRM: ")?;
        if let Some(rest) = text.strip_prefix("Xid (") {
            return xid(line, rest);
        }
        let lost = |(line, pci)| Event {
            line,
            code: Code::Xid(OFF_THE_BUS),
            pci,
            by_default: Response::Drain,
        };
        if let Some(rest) = text.strip_prefix("The NVIDIA GPU ") {
            self.begun = address(rest).map(|(pci, _)| (line, pci));
        } else if let Some(rest) = ["GPU at ", "GPU "].iter().find_map(|it| text.strip_prefix(it)) {
            let (pci, rest) = address(rest)?;
            let rest = rest.trim_start_matches([':', ' ']).trim_start_matches("GPU ");
            return rest.starts_with("has fallen off the bus").then(|| lost((line, pci)));
        }
        let is_near = |(first, _): &mut (u64, String)| line.saturating_sub(*first) <= 2;
        self.begun.take_if(|begun| is_near(begun) && text.contains("fallen off the bus")).map(lost)
    }
}

/// A PCI address without its function, and what follows.
fn address(text: &str) -> Option<(String, &str)> {
    let text = text.strip_prefix("PCI:").unwrap_or(text);
    let (domain, rest) =
        text.split_once(':').filter(|(domain, _)| (4..=8).contains(&domain.len()))?;
    let (bus, rest) = rest.split_once(':').filter(|(bus, _)| bus.len() == 2)?;
    let (device, rest) = rest.split_at_checked(2)?;
    let [domain, bus, device] = [domain, bus, device].map(|hex| u32::from_str_radix(hex, 16).ok());
    let rest = rest.strip_prefix('.').and_then(|function| function.get(1..)).unwrap_or(rest);
    Some((format!("{:04x}:{:02x}:{:02x}", domain?, bus?, device?), rest))
}

/// The address, the code's digits and the text, from just after the opening bracket.
fn head(text: &str) -> Option<(String, &str, &str)> {
    let (pci, rest) = address(text)?;
    let rest = rest.split_once("): ")?.1;
    let (code, text) = rest.split_once(',').unwrap_or((rest, ""));
    Some((pci, code.trim_end(), text))
}

fn xid(line: u64, text: &str) -> Option<Event> {
    let (pci, code, text) = head(text)?;
    let code = code.parse().ok()?;
    let by_default = match code {
        144..=150 => link_severity(text),
        RECOVERY_ACTION => recovery_action(text),
        _ => None,
    };
    let by_default = by_default.unwrap_or(xid_catalogue::entry(code).0);
    Some(Event { line, code: Code::Xid(code), pci, by_default })
}

fn link_severity(text: &str) -> Option<Response> {
    let words = Vec::from_iter(text.split_whitespace());
    let is_real =
        |it: &&[&str]| it[1].starts_with("XC") && it[2].starts_with('i') && it[3] == "Link";
    words.windows(4).rev().filter(is_real).find_map(|words| match words[0] {
        "Fatal" => Some(Response::Drain),
        "Nonfatal" => Some(Response::Warn),
        _ => None,
    })
}

fn recovery_action(text: &str) -> Option<Response> {
    let new = text.rsplit_once("recovery action changed from ")?.1.split_once(" to 0x")?.1;
    Some(match new.split_whitespace().next()? {
        "0" => Response::Ignore,
        // It is for the whole IMEX domain, not for this node.
        "5" => Response::Warn,
        _ => Response::Drain,
    })
}

fn sxid(line: u64, text: &str) -> Option<Event> {
    let (pci, code, text) = head(text.strip_prefix(": SXid (")?)?;
    let by_default = match text.split(',').next()?.trim() {
        "Fatal" => Response::Drain,
        "Non-fatal" => Response::Warn,
        // Further lines repeat the code with details.
        _ => Response::Ignore,
    };
    Some(Event { line, code: Code::Sxid(code.parse().ok()?), pci, by_default })
}
