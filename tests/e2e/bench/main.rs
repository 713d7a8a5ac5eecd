//! `make bench`: what sguard costs at submission, in a job and after it, beside a baseline in the same run.
//! Arguments pick the figures whose name holds one of them.

#![forbid(unsafe_code)]

mod arrays;
mod audit;
mod baselines;
mod confined;
mod controller;
mod data;
mod directory;
mod disk;
mod faults;
mod health;
mod measure;
mod overheating;
mod policy;
mod restarts;
mod scale;
mod sessions;
mod speed;
mod suite;
mod survival;
mod trust;
mod wipe;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(status) = sguard_gpu::worker::serve() {
        return status;
    }
    let figures = [
        ("controller-time", controller::time_beside_lua as fn() -> bool),
        ("controller-throughput", controller::throughput),
        ("large-policy", controller::large_policy),
        ("policy-memory", policy::memory),
        ("directory", directory::healthy_and_slow),
        ("suite-throughput", suite::throughput),
        ("scale-small", scale::small),
        ("scale-large", scale::large),
        ("restarts", restarts::run),
        ("array-ordinary", arrays::ordinary),
        ("array-phi", arrays::phi),
        ("array-neighbours", arrays::neighbours),
        ("array-programs", arrays::programs),
        ("confined-start", confined::start),
        ("confined-step", confined::step),
        ("confined-speed", speed::in_a_job),
        ("confined-stores", confined::stores),
        ("session-start", sessions::start),
        ("array-sharing", sessions::array),
        ("trust-nodes", trust::nodes),
        ("trust-images", trust::images),
        ("wipe-small", wipe::small),
        ("wipe-large", wipe::large),
        ("wipe-million", wipe::million),
        ("wipe-writes", wipe::writes),
        ("wipe-ordinary", wipe::ordinary_job),
        ("wipe-faults", faults::run),
        ("health-drain", health::to_drain),
        ("health-idle", health::idle),
        ("health-flood", health::flood),
        ("health-polls", health::million_polls),
        ("health-overheating", overheating::run),
        ("audit-append", audit::append),
        ("audit-verify-small", audit::verify_small),
        ("audit-verify-large", audit::verify_large),
        ("audit-show", audit::show),
        ("audit-report", audit::million_jobs),
        ("audit-files", audit::file_records),
        ("audit-survival", survival::run),
        ("data-ingest-large", data::ingest),
        ("data-ingest-small", data::ingest_small_files),
        ("data-scan", data::scan),
        ("sandbox-start", suite::sandbox_start),
    ];
    let words = Vec::from_iter(std::env::args().skip(1));
    let wanted = words.first().map_or("", String::as_str);
    if wanted == health::POLL_HERE {
        return health::poll_here();
    }
    if wanted == survival::WRITE_HERE {
        return survival::write_here();
    }
    println!("{:<5}{:<46}{:>8}  {:<16} baseline and spread", "", "figure", "result", "target");
    let results: Vec<bool> = figures
        .iter()
        .filter(|(name, _)| words.is_empty() || words.iter().any(|it| name.contains(it)))
        .map(|(_, run)| run())
        .collect();
    if results.is_empty() || results.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
