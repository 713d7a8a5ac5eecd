//! Reads NVML on a thread of its own. A call that never returns costs only that thread.

use std::time::Duration;
use std::{io, thread};

use sguard_gpu::nvml::{Driver, Reading};
use sguard_host::daemon::Alarm;
use tokio::sync::mpsc;

const PERIOD: Duration = Duration::from_secs(1);
/// Periods between tries to load a driver that is not there.
const LOAD_EVERY: u32 = 30;

/// Each GPU's reading or why there is none; or why the driver did not even list them.
pub type Sample = Result<Vec<Result<Reading, String>>, String>;

pub fn start() -> io::Result<mpsc::Receiver<Sample>> {
    let (sender, receiver) = mpsc::channel(1);
    let sample_forever = move || {
        let mut loading = Alarm::new("loading NVML (as it does on a node with no GPU)");
        let mut driver = None;
        for turn in (0..LOAD_EVERY).cycle() {
            if driver.is_none() && turn == 0 {
                driver = loading.check(Driver::load());
            }
            if sender.blocking_send(driver.as_ref().map_or(Ok(Vec::new()), sample)).is_err() {
                break;
            }
            thread::sleep(PERIOD);
        }
    };
    thread::Builder::new().name("nvml".into()).spawn(sample_forever)?;
    Ok(receiver)
}

fn sample(driver: &Driver) -> Sample {
    let readings = driver.readings().map_err(|error| error.to_string())?;
    Ok(readings.into_iter().map(|reading| reading.map_err(|error| error.to_string())).collect())
}
