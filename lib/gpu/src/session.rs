//! A child process that keeps NVML open, takes samples, and forwards the driver's events.
//!
//! A call that hangs blocks only that process, and killing the process releases the GPUs.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};
use sguard_health::{Failure, Sample};

use crate::nvml::Driver;
use crate::task::{self, Task};
use crate::{Error, readings};

const EVENT_WAIT_MS: u32 = 3_600_000;

/// Something that the driver reports between two samples.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuEvent {
    Xid {
        code: u16,
        pci: String,
    },
    /// Another error, which the next sample shows.
    Other,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Sample(Sample),
    Event(GpuEvent),
}

/// The parent's handle on the child process.
pub struct Session {
    child: Child,
    samples: Receiver<Sample>,
    is_asked: bool,
}

impl Session {
    /// The child ends with the calling thread.
    pub fn start(mut on_event: impl FnMut(GpuEvent) + Send + 'static) -> io::Result<Self> {
        let mut child = task::command(&Task::Watch)?.stdin(Stdio::piped()).spawn()?;
        let (output, (sender, samples)) = (child.stdout.take(), mpsc::channel());
        let session = Self { child, samples, is_asked: false };
        let lines =
            output.into_iter().flat_map(|it| BufReader::new(it).lines().map_while(Result::ok));
        // Lines that are not messages come from the driver's libraries, and are skipped.
        let messages = lines.filter_map(|line| serde_json::from_str(&line).ok());
        thread::Builder::new().name("nvml".into()).spawn(move || {
            messages.for_each(|message| match message {
                Message::Sample(sample) => _ = sender.send(sample),
                Message::Event(event) => on_event(event),
            });
        })?;
        Ok(session)
    }

    /// `None` if the sample does not come in time. The next call then waits for the same sample.
    pub fn sample(&mut self, timeout: Duration) -> Option<Sample> {
        if !std::mem::replace(&mut self.is_asked, true) {
            // If the child has ended, the receiver reports that below.
            let _ = self.child.stdin.as_ref().map(|mut input| input.write_all(b"\n"));
        }
        let sample = match self.samples.recv_timeout(timeout) {
            Ok(sample) => sample,
            Err(RecvTimeoutError::Timeout) => return None,
            Err(_) => Err(Failure::Other("the process that uses the driver has crashed".into())),
        };
        self.is_asked = false;
        Some(sample)
    }

    /// Kills the child. Returns false if it is still there after `timeout`, stuck in the driver.
    pub fn end(&mut self, timeout: Duration) -> bool {
        let _ = self.child.kill();
        sguard_sys::child::wait(&mut self.child, timeout).is_ok_and(|status| status.is_some())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end(Duration::from_secs(1));
    }
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Nvml(NvmlError::LibRmVersionMismatch) => Failure::Mismatch,
        Error::Nvml(NvmlError::GpuLost) => Failure::Lost("it has fallen off the bus".into()),
        Error::Nvml(NvmlError::ResetRequired) => Failure::Lost("it needs a reset".into()),
        error => Failure::Other(error.to_string()),
    }
}

fn send(message: &Message) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    io::stdout().write_all(line.as_bytes())
}

/// Runs in the child, until its input is closed.
pub(crate) fn serve() -> io::Result<()> {
    let driver: &Driver = match Driver::load() {
        Ok(driver) => Box::leak(Box::new(driver)),
        Err(error) => return send(&Message::Sample(Err(failure(error)))),
    };
    thread::Builder::new().spawn(move || forward_events(driver))?;
    io::stdin().lines().try_for_each(|_| {
        let each =
            |gpus: Vec<_>| gpus.into_iter().map(|it: Result<_, _>| it.map_err(failure)).collect();
        send(&Message::Sample(driver.readings().map(each).map_err(failure)))
    })
}

/// It may fail: the kernel's log and the samples show the same faults as the events.
fn forward_events(Driver(nvml): &Driver) -> Result<(), NvmlError> {
    let wanted = EventTypes::CRITICAL_XID_ERROR | EventTypes::DOUBLE_BIT_ECC_ERROR;
    let mut set = nvml.create_event_set()?;
    for gpu in (0..nvml.device_count()?).flat_map(|index| nvml.device_by_index(index)) {
        let offered = gpu.supported_event_types().map(|offered| offered & wanted);
        if let Some(events) = offered.ok().filter(|events| !events.is_empty()) {
            set = gpu.register_events(events, set).map_err(|failure| failure.error)?;
        }
    }
    loop {
        let event = match set.wait(EVENT_WAIT_MS) {
            Err(NvmlError::Timeout) => continue,
            Ok(event) => match (event.event_data, readings::pci(&event.device)) {
                (Some(XidError::Value(code @ ..=998)), Ok(pci)) => {
                    GpuEvent::Xid { code: code as u16, pci }
                }
                _ => GpuEvent::Other,
            },
            // A lost GPU makes each wait fail at once.
            Err(_) => {
                thread::sleep(Duration::from_secs(5));
                continue;
            }
        };
        send(&Message::Event(event)).map_err(|_| NvmlError::Unknown)?;
    }
}
