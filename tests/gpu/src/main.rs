//! `sguard-gpu-test`: the wipe, its benchmark and the health readings, against the installed driver.
//! It needs `gpu-marker` beside it, and neither Slurm nor root. It changes no setting of a GPU.

#![forbid(unsafe_code)]

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, slice};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use sguard_gpu::cuda::{Attribute, Device};
use sguard_gpu::session::Session;
use sguard_gpu::{Wiped, worker};
use sguard_health::{Grade, NodeHealth, Now};
use sguard_policy::HealthSettings;

const TIMEOUT: Duration = Duration::from_secs(120);
const LEAST_PERCENT: u32 = 90;
const MARKER: &str = "MARKER-7f3a91";
const ROUNDS: usize = 5;
/// What test harnesses take for "skipped".
const NO_GPU: u8 = 77;

/// Tests each GPU and MIG instance, which must be idle. Exits with 1 on a failure or a missed
/// target, and with 77 if there is no GPU.
#[derive(Parser)]
struct Arguments {
    /// Leave the benchmark out
    #[arg(long)]
    no_bench: bool,
    /// Print the memory bandwidth of the first GPU that CUDA shows, in bytes a second
    #[arg(long, hide = true)]
    bandwidth: bool,
}

fn main() -> Result<ExitCode> {
    if let Some(status) = worker::serve() {
        return Ok(status);
    }
    let arguments = Arguments::parse();
    if arguments.bandwidth {
        let device = Device::open()?;
        let clock = u64::from(device.attribute(Attribute::MemoryKilohertz)?) * 1000;
        println!("{}", 2 * clock * u64::from(device.attribute(Attribute::MemoryBusBits)?) / 8);
        return Ok(ExitCode::SUCCESS);
    }
    // With a GPU's device file there, a driver that does not work is a failure.
    let is_gpu =
        |name: &str| name.strip_prefix("nvidia").is_some_and(|it| it.parse::<u32>().is_ok());
    if !fs::read_dir("/dev")?.flatten().any(|entry| is_gpu(&entry.file_name().to_string_lossy())) {
        println!("SKIPPED: this machine has no /dev/nvidiaN");
        return Ok(NO_GPU.into());
    }
    let gpus = worker::inventory(TIMEOUT)?;
    ensure!(!gpus.is_empty(), "the driver lists no GPU");
    let mut is_well = judge("health readings", readings());
    for gpu in gpus {
        let uuid = &gpu.uuid;
        println!("{uuid}");
        is_well &= judge("a marker is gone after the wipe", marker_is_gone(uuid));
        is_well &= judge("a GPU in use is not wiped", in_use(uuid));
        is_well &= judge("a floor that cannot be met fails", floor(uuid));
        if !arguments.no_bench {
            is_well &= judge("benchmark", bench(uuid, gpu.mig.is_some()));
        }
    }
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn judge(what: &str, result: Result<String>) -> bool {
    match &result {
        Ok(detail) => println!("ok   {what}: {detail}"),
        Err(error) => println!("FAIL {what}: {error:#}"),
    }
    result.is_ok()
}

fn on(uuid: &str, program: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?.with_file_name(program));
    command.env("CUDA_VISIBLE_DEVICES", uuid).stdout(Stdio::piped());
    Ok(command)
}

fn wipe(uuid: &String, least_percent: u32) -> Result<Wiped> {
    worker::wipe(slice::from_ref(uuid), least_percent, TIMEOUT).remove(0)
}

/// As the daemon takes and judges them.
fn readings() -> Result<String> {
    let sample = Session::start(drop)?.sample(TIMEOUT).context("the driver does not answer")?;
    let mut ledger = NodeHealth::new(Now::default());
    ledger.observe_gpus(Ok(&sample), None, Now::default(), &HealthSettings::default());
    let faults = Vec::from_iter(ledger.faults().chain(ledger.suspects()));
    let texts = Vec::from_iter(faults.iter().map(|fault| fault.entry()));
    let readings: Vec<_> = sample.and_then(Result::from_iter).map_err(anyhow::Error::msg)?;
    let is_well = faults.iter().all(|fault| fault.finding.grade() == Grade::Warning);
    ensure!(
        is_well && readings.iter().all(|gpu| gpu.celsius > Some(0)),
        "{texts:?} in {readings:?}"
    );
    Ok(format!("warnings {texts:?} in {readings:?}"))
}

fn marker_is_gone(uuid: &String) -> Result<String> {
    let run = |verb| Ok::<_, anyhow::Error>(on(uuid, "gpu-marker")?.args([verb, MARKER]).output()?);
    ensure!(run("write")?.status.success(), "the marker could not be written");
    let before = match run("find")?.status.code() {
        Some(0) => "without the wipe the next process finds it",
        Some(1) => "the driver's own scrub had removed it already",
        _ => bail!("the marker could not be looked for"),
    };
    ensure!(run("write")?.status.success(), "the marker could not be written");
    let wiped = wipe(uuid, LEAST_PERCENT)?;
    ensure!(run("find")?.status.code() == Some(1), "it is still there");
    Ok(format!("{before}; {wiped:?}"))
}

fn in_use(uuid: &String) -> Result<String> {
    let mut holder = on(uuid, "gpu-marker")?.arg("hold").spawn()?;
    BufReader::new(holder.stdout.as_mut().context("no output")?).read_line(&mut String::new())?;
    let wiped = wipe(uuid, LEAST_PERCENT);
    holder.kill().and(holder.wait())?;
    // In a container NVML may hide the process, and then the coverage tells.
    refused(wiped, &["still uses it", "could be reached", "CUDA error 2"])
}

fn floor(uuid: &String) -> Result<String> {
    refused(wipe(uuid, 100), &["less than 100%"])
}

fn refused(wiped: Result<Wiped>, causes: &[&str]) -> Result<String> {
    let error = wiped.err().context("it was called clean")?.to_string();
    ensure!(causes.iter().any(|cause| error.contains(cause)), "for the wrong reason: {error}");
    Ok(error)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

fn bench(uuid: &String, is_instance: bool) -> Result<String> {
    let printed = on(uuid, "sguard-gpu-test")?.arg("--bandwidth").output()?.stdout;
    let bandwidth: f64 = String::from_utf8(printed)?.trim().parse()?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        ensure!(on(uuid, "gpu-marker")?.arg("zero").status()?.success(), "the baseline failed");
        let (plain, started) = (started.elapsed().as_secs_f64(), Instant::now());
        rounds.push((wipe(uuid, LEAST_PERCENT)?, started.elapsed().as_secs_f64(), plain));
    }
    let bytes = rounds[0].0.bytes_overwritten as f64;
    let share = |time: fn(&Wiped) -> u64| {
        bytes / median(rounds.iter().map(|it| time(&it.0) as f64 / 1e6)) / bandwidth
    };
    let (write, check) = (share(|it| it.write_microseconds), share(|it| it.check_microseconds));
    let covered = bytes / rounds[0].0.bytes_free as f64;
    let (seconds, plain) =
        (median(rounds.iter().map(|it| it.1)), median(rounds.iter().map(|it| it.2)));
    let most_seconds = (2.0 * bytes / 80e9).max(2.0);
    let figures = format!(
        "{:.1} GB; writes at {write:.2} and checks at {check:.2} of {:.0} GB/s (target 0.80); \
         covers {covered:.4} of free memory (target 0.999); {seconds:.2} s in all (target \
         {most_seconds:.1}), {:.2} times a plain allocate and memset",
        bytes / 1e9,
        bandwidth / 1e9,
        seconds / plain
    );
    // An instance has only a part of the bus.
    let is_fast = is_instance || write.min(check) >= 0.8;
    ensure!(is_fast && covered >= 0.999 && seconds <= most_seconds, "a miss: {figures}");
    Ok(figures)
}
