//! `sguard health release` and `reopen`. An open GPU cannot be reset, nor its driver unloaded.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_incident::notice::Notice;
use sguard_monitor::health_file;
use sguard_slurm::Node;
use sguard_state::daemon::Daemon;
use sguard_state::gpu_release;
use sguard_sys::invoker;

use crate::{Output, dates};

const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub fn duration(typed: &str) -> Result<Duration, &'static str> {
    let time = dates::duration(typed).ok().map(|it| it.unsigned_abs());
    time.filter(|&it| it <= LONGEST).ok_or("write it like 90s, 10m or 2h, up to 24h")
}

/// No time ends a release.
pub fn run(time: Duration, out: &mut Output) -> Result<bool> {
    require_root()?;
    let node = Node::of_this_host()?.context("this host is no compute node")?;
    ensure!(Daemon::Healthd.is_running()?, "sguard-healthd is not running, and so has no GPU open");
    let is_released = !time.is_zero();
    let (event, message) = match is_released {
        true => (
            NodeStep::Release,
            format!("{node}'s GPUs are released, and unwatched for {} s", time.as_secs()),
        ),
        false => (NodeStep::Reopen, format!("{node}'s GPUs are watched again")),
    };
    let mut notice = Notice::new(Event::Health, event, node.name(), message.clone());
    notice.details.admin = Some(invoker::admin());
    notice.record()?;
    gpu_release::set(time)?;

    let started = Instant::now();
    while health_file::read()?.is_none_or(|stored| stored.health.are_gpus_released != is_released) {
        ensure!(started.elapsed() < PATIENCE, "the driver does not answer; reboot the node");
        thread::sleep(Duration::from_millis(50));
    }
    match out.json {
        true => {
            out.document(&json!({ "node": node.name(), "released_seconds": time.as_secs() }))?
        }
        false => out.line(format_args!("sguard: {message}"))?,
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::duration;

    #[test]
    fn a_time_needs_its_unit_and_has_a_limit() {
        let seconds = |typed| duration(typed).ok().map(|time| time.as_secs());
        assert_eq!(["90s", "10M", "1h 30m"].map(seconds), [90, 600, 5400].map(Some));
        assert_eq!(["10", "0s", "-5m", "25h", ""].map(seconds), [None; 5]);
    }
}
