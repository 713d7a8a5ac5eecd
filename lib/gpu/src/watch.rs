//! The worker process that keeps NVML open, takes samples, and forwards the driver's events.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};
use sguard_health::{Failure, Sample};

use crate::{nvml, readings};

const EVENT_WAIT_MS: u32 = 3_600_000;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Sample(Sample),
    Xid { code: u16, pci: String },
    OtherEvent,
}

fn failure(error: NvmlError) -> Failure {
    match error {
        NvmlError::LibRmVersionMismatch => Failure::Mismatch,
        NvmlError::GpuLost => Failure::Lost("it has fallen off the bus".into()),
        NvmlError::ResetRequired => Failure::Lost("it needs a reset".into()),
        error => Failure::Other(format!("NVML: {error}")),
    }
}

fn send(message: &Message) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    io::stdout().write_all(line.as_bytes())
}

/// Answers each line of input with a sample.
pub fn serve() -> io::Result<()> {
    let nvml: &Nvml = match nvml::load() {
        Ok(nvml) => Box::leak(Box::new(nvml)),
        Err(error) => return send(&Message::Sample(Err(failure(error)))),
    };
    thread::Builder::new().spawn(move || forward_events(nvml))?;
    let read = |index| nvml.device_by_index(index).and_then(|gpu| readings::read(&gpu));
    io::stdin().lines().try_for_each(|_| {
        let read_all = |count| (0..count).map(|index| read(index).map_err(failure)).collect();
        send(&Message::Sample(nvml.device_count().map(read_all).map_err(failure)))
    })
}

/// It may fail: the kernel's log and the samples show the same faults as the events.
fn forward_events(nvml: &Nvml) -> anyhow::Result<()> {
    let wanted = EventTypes::CRITICAL_XID_ERROR | EventTypes::DOUBLE_BIT_ECC_ERROR;
    let mut set = nvml.create_event_set()?;
    for gpu in (0..nvml.device_count()?).flat_map(|index| nvml.device_by_index(index)) {
        let offered = gpu.supported_event_types().map(|offered| offered & wanted);
        if let Some(events) = offered.ok().filter(|events| !events.is_empty()) {
            set = gpu.register_events(events, set).map_err(|failure| failure.error)?;
        }
    }
    loop {
        match set.wait(EVENT_WAIT_MS) {
            Err(NvmlError::Timeout) => {}
            // A lost GPU makes each wait fail at once.
            Err(_) => thread::sleep(Duration::from_secs(5)),
            Ok(event) => match (event.event_data, readings::pci(&event.device)) {
                (Some(XidError::Value(code @ ..=998)), Ok(pci)) => {
                    send(&Message::Xid { code: code as u16, pci })?;
                }
                _ => send(&Message::OtherEvent)?,
            },
        }
    }
}
