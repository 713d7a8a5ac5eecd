//! The driver's reports of a fault: an Xid of a GPU, or an SXid of an NVSwitch.
//!
//! A job chooses the `name=` in an Xid line, up to 15 bytes. So the code comes only from the head of
//! the message, and a severity only from words that are longer than that.

use sguard_policy::HealthSettings;
use sguard_policy::Response::{self, Drain, Ignore, Warn};

const OFF_THE_BUS: u16 = 79;
const RECOVERY_ACTION: u16 = 154;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Code {
    #[strum(to_string = "Xid {0}")]
    Xid(u16),
    #[strum(to_string = "SXid {0}")]
    Sxid(u32),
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
        let by_default = catalogue(xid).0;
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
            Code::Xid(code) => catalogue(code).1,
            Code::Sxid(_) if self.by_default == Drain => {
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
        let lost = |(line, pci)| Some(Event { line, ..Event::bare(OFF_THE_BUS, pci)? });
        if let Some(rest) = text.strip_prefix("The NVIDIA GPU ") {
            self.begun = address(rest).map(|(pci, _)| (line, pci));
        } else if let Some(rest) = ["GPU at ", "GPU "].iter().find_map(|it| text.strip_prefix(it)) {
            let (pci, rest) = address(rest)?;
            let rest = rest.trim_start_matches([':', ' ']).trim_start_matches("GPU ");
            return lost((line, pci)).filter(|_| rest.starts_with("has fallen off the bus"));
        }
        let is_near = |(first, _): &mut (u64, String)| line.saturating_sub(*first) <= 2;
        lost(self.begun.take_if(|begun| is_near(begun) && text.contains("fallen off the bus"))?)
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
    let by_text = match code {
        144..=150 => link_severity(text),
        RECOVERY_ACTION => recovery_action(text),
        _ => None,
    };
    let by_default = by_text.unwrap_or(catalogue(code).0);
    Some(Event { line, code: Code::Xid(code), pci, by_default })
}

fn link_severity(text: &str) -> Option<Response> {
    let words = Vec::from_iter(text.split_whitespace());
    let is_real =
        |it: &&[&str]| it[1].starts_with("XC") && it[2].starts_with('i') && it[3] == "Link";
    words.windows(4).rev().filter(is_real).find_map(|words| match words[0] {
        "Fatal" => Some(Drain),
        "Nonfatal" => Some(Warn),
        _ => None,
    })
}

fn recovery_action(text: &str) -> Option<Response> {
    let new = text.rsplit_once("recovery action changed from ")?.1.split_once(" to 0x")?.1;
    Some(match new.split_whitespace().next()? {
        "0" => Ignore,
        // It is for the whole IMEX domain, not for this node.
        "5" => Warn,
        _ => Drain,
    })
}

fn sxid(line: u64, text: &str) -> Option<Event> {
    let (pci, code, text) = head(text.strip_prefix(": SXid (")?)?;
    let by_default = match text.split(',').next()?.trim() {
        "Fatal" => Drain,
        "Non-fatal" => Warn,
        // Further lines repeat the code with details.
        _ => Ignore,
    };
    Some(Event { line, code: Code::Sxid(code.parse().ok()?), pci, by_default })
}

/// What each Xid calls for unless the policy says otherwise, after NVIDIA's catalogue.
fn catalogue(xid: u16) -> (Response, &'static str) {
    match xid {
        13 | 31 => (Ignore, "a fault in a job's own kernel"),
        43 => (Ignore, "a job's channel was stopped"),
        45 => (Ignore, "clean-up after a kill or another Xid"),
        32 | 68 | 69 => (Warn, "an error in a job's commands or the decoder"),
        63 => (Warn, "memory is marked for repair"),
        92 => (Warn, "many single-bit memory errors"),
        94 => (Warn, "a contained memory error"),
        109 => (Warn, "a context switch timed out"),
        48 => (Drain, "double-bit memory error, reset the GPU"),
        95 | 140 => (Drain, "uncontained memory error, reset the GPU"),
        64 => (Drain, "a repair of memory failed, replace the GPU"),
        46 | 62 | 110 | 143 => (Drain, "the GPU or its firmware has stopped, reset the GPU"),
        119 | 120 => (Drain, "GSP firmware error, reset the GPU"),
        74 | 136 | 155 => (Drain, "NVLink error, reset the GPU"),
        156 | 158 => (Drain, "a unit was retired or timed out, reset the GPU"),
        54 => (Drain, "a power cable is missing, inspect the GPU"),
        79 => (Drain, "fallen off the bus, reboot the node"),
        // For these, the message's text can change the response.
        144..=150 => (Warn, "NVLink error, reset the GPU if it is fatal"),
        154 => (Drain, "the driver has changed the recovery action, see nvidia-smi"),
        _ => (Warn, "see NVIDIA's catalogue of Xid errors"),
    }
}
