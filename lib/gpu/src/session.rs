//! A worker process that keeps NVML open, takes samples, and forwards the driver's events.
//! [`Session`] is the parent's end, and `serve` is the child's.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};
use sguard_health::{Event, Failure, Sample};
use sguard_sys::child::wait;

use crate::task::Task;
use crate::{nvml, readings};

const EVENT_WAIT_MS: u32 = 3_600_000;

#[derive(Serialize, Deserialize)]
enum Message {
    Sample(Sample),
    Xid { code: u16, pci: String },
    OtherEvent,
}

/// Killing the child releases the GPUs.
pub struct Session {
    child: Child,
    samples: Receiver<Sample>,
    is_asked: bool,
}

impl Session {
    /// The child ends with the calling thread. `on_event` gets each error that the driver reports
    /// between two samples, or `None` for one that only the next sample can show.
    pub fn start(mut on_event: impl FnMut(Option<Event>) + Send + 'static) -> io::Result<Self> {
        let mut child = Task::Watch.start()?;
        let (output, (sender, samples)) = (child.stdout.take(), mpsc::channel());
        let session = Self { child, samples, is_asked: false };
        let lines = output.into_iter().flat_map(|it| BufReader::new(it).lines());
        // Lines that are not messages come from the driver's libraries, and are skipped.
        let messages = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
        sguard_sys::thread::spawn("nvml", move || {
            messages.for_each(|message| match message {
                Message::Sample(sample) => _ = sender.send(sample),
                Message::Xid { code, pci } => on_event(Event::bare(code, pci)),
                Message::OtherEvent => on_event(None),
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
        wait(&mut self.child, timeout).is_ok_and(|status| status.is_some())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end(Duration::from_secs(1));
    }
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
pub(crate) fn serve() -> io::Result<()> {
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
