//! From readings to the faults that call for a drain. Nothing here does I/O or reads a clock.

use std::collections::BTreeMap;
use std::time::Duration;

use sguard_gpu::nvml::Reading;
use sguard_host::drain::Cause;
use sguard_policy::HealthSettings;

use crate::sampler::Sample;

/// Heat and failed reads can pass by themselves, so they count only after this many samples running.
const SUSTAINED: u32 = 3;
/// For a GPU that does not tell its slowdown temperature.
const FALLBACK_MAX_CELSIUS: u32 = 95;

struct Finding {
    cause: Cause,
    samples_needed: u32,
}

fn cause(fault: String, detail: String) -> Cause {
    Cause { fault, detail, job: None }
}

/// For how many samples running each fault has been seen.
#[derive(Default)]
pub struct History(BTreeMap<String, u32>);

impl History {
    pub fn judge(&mut self, sample: &Sample, settings: &HealthSettings) -> Vec<Cause> {
        let before = std::mem::take(&mut self.0);
        let mut lasting = Vec::new();
        for Finding { cause, samples_needed } in findings(sample, settings) {
            let seen = before.get(&cause.fault).map_or(1, |seen| seen.saturating_add(1));
            self.0.insert(cause.fault.clone(), seen);
            if seen >= samples_needed {
                lasting.push(cause);
            }
        }
        lasting
    }
}

fn findings(sample: &Sample, settings: &HealthSettings) -> Vec<Finding> {
    let unreadable = |what: String, error: &String| Finding {
        cause: cause(format!("{what} lost"), format!(": it cannot be read ({error})")),
        samples_needed: SUSTAINED,
    };
    let of_gpu = |(index, reading): (usize, &Result<Reading, String>)| match reading {
        Ok(reading) => [ecc(index, reading), heat(index, reading, settings)],
        Err(error) => [Some(unreadable(format!("GPU{index}"), error)), None],
    };
    match sample {
        Ok(gpus) => gpus.iter().enumerate().flat_map(of_gpu).flatten().collect(),
        Err(error) => vec![unreadable("driver".into(), error)],
    }
}

fn heat(index: usize, gpu: &Reading, settings: &HealthSettings) -> Option<Finding> {
    // Some GPUs report a threshold of 0, or degrees of headroom, where they have none to give.
    let own_limit = gpu.slowdown_celsius.filter(|limit| (40..=150).contains(limit));
    let limit = settings.max_celsius.or(own_limit).unwrap_or(FALLBACK_MAX_CELSIUS);
    let celsius = gpu.celsius.filter(|&celsius| celsius >= limit)?;
    let detail =
        format!(" {celsius}C: overheating, the temperature limit is {limit}C ({})", gpu.uuid);
    Some(Finding { cause: cause(format!("GPU{index} hot"), detail), samples_needed: SUSTAINED })
}

fn ecc(index: usize, gpu: &Reading) -> Option<Finding> {
    let errors = gpu.uncorrectable_ecc.filter(|&errors| errors > 0)?;
    let detail = format!(": {errors} uncorrectable memory error(s), reset the GPU ({})", gpu.uuid);
    Some(Finding { cause: cause(format!("GPU{index} ECC"), detail), samples_needed: 1 })
}

/// The fault of a driver that has given no sample for `silence`.
pub fn hang(silence: Duration, settings: &HealthSettings) -> Option<Cause> {
    let limit = settings.driver_timeout_seconds;
    (silence.as_secs() >= limit.into())
        .then(|| cause("driver hangs".into(), format!(": NVML has not answered for {limit} s")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(celsius: u32) -> Reading {
        Reading {
            uuid: "GPU-1".into(),
            celsius: Some(celsius),
            slowdown_celsius: Some(90),
            uncorrectable_ecc: Some(0),
        }
    }

    /// The faults after each sample of a node whose second GPU reads as given.
    fn faults(settings: &HealthSettings, readings: &[Result<Reading, String>]) -> Vec<String> {
        let mut history = History::default();
        let mut judge = |reading: &Result<Reading, String>| {
            let causes = history.judge(&Ok(vec![Ok(gpu(40)), reading.clone()]), settings);
            causes.into_iter().map(|cause| cause.fault).collect::<Vec<_>>().join("+")
        };
        readings.iter().map(&mut judge).collect()
    }

    #[test]
    fn heat_counts_only_when_it_lasts() {
        let readings = [97, 97, 89, 90, 97, 97, 40].map(|celsius| Ok(gpu(celsius)));
        assert_eq!(
            faults(&HealthSettings::default(), &readings),
            ["", "", "", "", "", "GPU1 hot", ""]
        );
    }

    #[test]
    fn the_limit_is_the_policys_then_the_gpus_then_the_fallback() {
        let mut strict = HealthSettings::default();
        strict.max_celsius = Some(80);
        assert!(heat(0, &gpu(85), &strict).is_some());
        for threshold in [None, Some(0), Some(u32::MAX - 1)] {
            let is_hot = |celsius| {
                let reading = Reading { slowdown_celsius: threshold, ..gpu(celsius) };
                heat(0, &reading, &HealthSettings::default()).is_some()
            };
            assert_eq!((is_hot(94), is_hot(95)), (false, true));
        }
    }

    #[test]
    fn an_uncorrectable_error_counts_at_once() {
        let reading = Reading { uncorrectable_ecc: Some(2), ..gpu(40) };
        assert_eq!(faults(&HealthSettings::default(), &[Ok(reading)]), ["GPU1 ECC"]);
    }

    #[test]
    fn a_missing_signal_is_no_fault_but_a_failing_one_is() {
        let settings = HealthSettings::default();
        assert_eq!(faults(&settings, &vec![Ok(Reading::default()); 3]), ["", "", ""]);
        assert_eq!(faults(&settings, &vec![Err("gone".into()); 3]), ["", "", "GPU1 lost"]);
    }
}
