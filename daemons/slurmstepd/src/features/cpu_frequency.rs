//! Setting the frequency of a step's CPUs, and putting it back.
//!
//! What a CPU had before is in the spool, not in this process. So it survives a slurmstepd that
//! dies, and steps that share a CPU may end in any order.

use std::collections::btree_map::Entry;
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use slurmd_link::{ChangedFrequency, Frequency, FrequencyRecord, FrequencyRequest, Progress};
use slurmd_placement::{CpuFrequencyOffer, USERSPACE};
use slurmd_sys::cpufreq::CpuFreq;
use tracing::{debug, error};

use super::Feature;
use crate::lifecycle::Failure;
use crate::step::Step;

const KEY: &str = "cpu";
/// Another slurmstepd holds the lock for a few writes, unless it has been stopped.
const LOCK_TRIES: u32 = 500;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    Make,
    /// After a suspension, in which another job had the CPUs.
    Renew,
    Release,
}

#[derive(Default)]
pub struct CpuFrequency;

#[async_trait(?Send)]
impl Feature for CpuFrequency {
    fn name(&self) -> &'static str {
        "CPU frequency"
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        claim(step, Claim::Make).await;
        Ok(())
    }

    async fn resumed(&'static self, step: &'static Step) {
        claim(step, Claim::Renew).await;
    }

    async fn clean_up(&'static self, step: &'static Step) {
        claim(step, Claim::Release).await;
    }
}

async fn claim(step: &Step, claim: Claim) {
    let Some(request) = &step.spec.cpu_frequency else { return };
    if request.cpus.first().is_none_or(|cpu| read(&CpuFreq::of(*cpu)).is_none()) {
        return debug!("this node's CPU frequency cannot be set");
    }
    let spool = &step.stepd.spool;
    for _ in 0..LOCK_TRIES {
        if spool.try_lock() {
            break;
        }
        tokio::time::sleep(LOCK_PAUSE).await;
    }
    change(step, request, claim);
    spool.unlock();
}

fn change(step: &Step, request: &FrequencyRequest, claim: Claim) {
    let (spool, own) = (&step.stepd.spool, step.stepd.serial);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let stored = spool.load::<FrequencyRecord>(&KEY).inspect_err(|cause| error!("{cause}"));
    let stored = stored.ok().flatten().filter(|record| record.boot == boot);
    let mut record = stored.unwrap_or(FrequencyRecord { boot, ..Default::default() });

    let mut settings = Vec::new();
    for &cpu in &request.cpus {
        let driver = CpuFreq::of(cpu);
        let changed = match record.cpus.entry(cpu) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match read(&driver).filter(|_| claim == Claim::Make) {
                Some(original) => entry.insert(ChangedFrequency { original, claims: Vec::new() }),
                None => continue,
            },
        };
        let claims = &mut changed.claims;
        let had_claim = claims.iter().any(|(serial, _)| *serial == own);
        claims.retain(|(serial, _)| {
            *serial != own && !matches!(spool.load::<Progress>(serial), Ok(None))
        });
        if claim == Claim::Make || (claim == Claim::Renew && had_claim) {
            let offer = CpuFrequencyOffer {
                governors: driver.words("available_governors"),
                rates: driver.numbers("available_frequencies"),
            };
            claims.push((own, offer.meet(request, &changed.original)));
        }
        settings.push((cpu, claims.last().map_or(&changed.original, |last| &last.1).clone()));
    }

    // A death between here and the last write leaves the originals for the salvage.
    if claim != Claim::Release
        && let Err(cause) = spool.store(&KEY, &record)
    {
        return error!("the CPU frequency is left as it is: {cause}");
    }
    for (cpu, frequency) in settings {
        debug!("CPU {cpu} gets {frequency:?}");
        write(&CpuFreq::of(cpu), &frequency)
            .unwrap_or_else(|cause| error!("cannot set the CPU frequency: {cause}"));
    }
    record.cpus.retain(|cpu, changed| !changed.claims.is_empty() || !request.cpus.contains(cpu));
    if record.cpus.is_empty() {
        spool.remove::<FrequencyRecord>(&KEY);
    } else if claim == Claim::Release {
        spool.store(&KEY, &record).unwrap_or_else(|cause| error!("{cause}"));
    }
}

fn read(driver: &CpuFreq) -> Option<Frequency> {
    let (governor, number) = (driver.words("governor").pop()?, |name| driver.numbers(name).pop());
    let speed = number("setspeed").filter(|_| governor == USERSPACE);
    Some(Frequency { governor, min: number("min_freq")?, max: number("max_freq")?, speed })
}

/// Sets all that it can. Older kernels refuse a minimum above the maximum, even for a moment.
fn write(driver: &CpuFreq, frequency: &Frequency) -> io::Result<()> {
    let mut limits = [("min_freq", frequency.min), ("max_freq", frequency.max)];
    if driver.numbers("max_freq").pop().is_some_and(|max| frequency.min > max) {
        limits.reverse();
    }
    let [first, second] = limits.map(|(name, khz)| driver.set(name, khz));
    let governor = driver.set("governor", &frequency.governor);
    let speed = frequency.speed.map_or(Ok(()), |khz| driver.set("setspeed", khz));
    first.and(second).and(governor).and(speed)
}
