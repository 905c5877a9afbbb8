//! What `--cpu-freq` and `CpuFreqDef` ask of a CPU's frequency.

use slurmd_launch::Host;
use slurmd_link::{Frequency, FrequencyRequest, Rate};
use slurmd_wire::{CpuFrequency, StepId};

/// The one governor that runs at a given rate.
pub const USERSPACE: &str = "userspace";
/// A driver without a list of rates gets this many, spread evenly.
const DERIVED_RATES: u32 = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {0} governor is not in CpuFreqGovernors")]
pub struct ForbiddenGovernor(&'static str);

/// The request of a step, still without its CPUs. `None` leaves their frequency alone.
pub fn cpu_frequency_request(
    host: &Host<'_>,
    id: StepId,
    asked: CpuFrequency,
) -> Result<Option<FrequencyRequest>, ForbiddenGovernor> {
    let (site, parameters) = (&host.config.governors, host.config.launch_parameters);
    if (id.is_batch() && !parameters.batch_step_set_cpu_freq)
        || (id.is_interactive() && !parameters.interactive_step_set_cpu_freq)
    {
        return Ok(None);
    }
    let (min, max) = (asked.min.and_then(rate), asked.max.and_then(rate));
    let chosen = asked.governor.and_then(governor);
    if let Some(name) = chosen.filter(|name| !site.allowed.contains(name)) {
        return Err(ForbiddenGovernor(name));
    }
    let takes_default = max.is_none() || (min.is_some() && host.release.defaults_governor_of_range);
    let governor = chosen.or(site.default.filter(|_| takes_default)).map(Into::into);
    let wanted = max.is_some() || governor.is_some();
    Ok(wanted.then(|| FrequencyRequest { cpus: Vec::new(), min, max, governor }))
}

fn rate(value: u32) -> Option<Rate> {
    Some(match value {
        0x8000_0001 => Rate::Lowest,
        0x8000_0002 => Rate::Middle,
        0x8000_0003 => Rate::Highest,
        0x8000_0004 => Rate::SecondHighest,
        1..=0x7fff_ffff => Rate::Khz(value),
        _ => return None,
    })
}

fn governor(value: u32) -> Option<&'static str> {
    Some(match value {
        0x8800_0000 => "conservative",
        0x8400_0000 => "ondemand",
        0x8200_0000 => "performance",
        0x8100_0000 => "powersave",
        0x8080_0000 => USERSPACE,
        0x8040_0000 => "schedutil",
        _ => return None,
    })
}

/// What a CPU's driver can do.
pub struct CpuFrequencyOffer {
    pub governors: Vec<String>,
    /// In kHz and in any order. Some drivers list none.
    pub rates: Vec<u32>,
}

impl CpuFrequencyOffer {
    /// The nearest to `request` that a CPU can come from its `original` settings.
    pub fn meet(mut self, request: &FrequencyRequest, original: &Frequency) -> Frequency {
        if self.rates.is_empty() {
            let step = original.max.saturating_sub(original.min) / (DERIVED_RATES - 1);
            let lower = (0..DERIVED_RATES - 1).map(|index| original.min + step * index);
            self.rates = lower.chain([original.max]).collect();
        }
        self.rates.sort_unstable();
        let mut settings = original.clone();
        let mut governor = request.governor.as_deref();
        match (request.min.map(|rate| self.khz(rate)), request.max.map(|rate| self.khz(rate))) {
            (Some(min), Some(max)) => (settings.min, settings.max) = (min.min(max), max),
            (None, Some(speed)) => {
                // Up to 23.02 srun names no governor with one rate, and the limits only widen.
                let widens = governor.is_none() && self.has(USERSPACE);
                settings.min = if widens { speed.min(settings.min) } else { speed };
                settings.max = if widens { speed.max(settings.max) } else { speed };
                (settings.speed, governor) = (Some(speed), Some(USERSPACE));
            }
            (_, None) => {}
        }
        if let Some(name) = governor.filter(|name| self.has(name)) {
            settings.governor = name.into();
        }
        settings.speed = settings.speed.filter(|_| settings.governor == USERSPACE);
        settings
    }

    fn has(&self, governor: &str) -> bool {
        self.governors.iter().any(|offered| offered == governor)
    }

    /// A number is rounded up.
    fn khz(&self, rate: Rate) -> u32 {
        let last = self.rates.len() - 1;
        self.rates[match rate {
            Rate::Khz(wanted) => self.rates.partition_point(|rate| *rate < wanted).min(last),
            Rate::Lowest => 0,
            Rate::Middle => last / 2,
            Rate::SecondHighest => last.saturating_sub(1),
            Rate::Highest => last,
        }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, host};

    fn meet(governors: &[&str], rates: &[u32], min: Option<Rate>, max: Rate) -> Frequency {
        let governors = governors.iter().map(|&name| name.into()).collect();
        let request = FrequencyRequest { min, max: Some(max), ..Default::default() };
        let original =
            Frequency { governor: "powersave".into(), min: 1000, max: 1630, speed: None };
        CpuFrequencyOffer { governors, rates: rates.into() }.meet(&request, &original)
    }

    #[test]
    fn rates_come_from_the_driver_s_list() {
        for (rate, speed) in [
            (Rate::Lowest, 800),
            (Rate::Middle, 1200),
            (Rate::SecondHighest, 1500),
            (Rate::Highest, 2000),
            (Rate::Khz(1), 800),
            (Rate::Khz(1201), 1500),
            (Rate::Khz(9000), 2000),
        ] {
            let settings = meet(&[USERSPACE], &[2000, 1500, 1200, 800], None, rate);
            assert_eq!((settings.governor.as_str(), settings.speed), (USERSPACE, Some(speed)));
            assert_eq!((settings.min, settings.max), (speed.min(1000), speed.max(1630)));
        }
    }

    #[test]
    fn a_driver_without_a_list_or_userspace_is_held_by_its_limits() {
        let pinned = Frequency { governor: "powersave".into(), min: 1310, max: 1310, speed: None };
        assert_eq!(meet(&["powersave"], &[], None, Rate::Middle), pinned);
        let range = meet(&["powersave"], &[], Some(Rate::Khz(1101)), Rate::SecondHighest);
        assert_eq!(range, Frequency { min: 1110, max: 1620, ..pinned });
    }

    #[test]
    fn the_site_gives_the_default_governor_and_forbids_others() {
        let config = config("CpuFreqDef=Conservative\nCpuFreqGovernors=OnDemand");
        let governor = |release, min, governor| {
            let asked = CpuFrequency { min, max: min, governor };
            let id = StepId::whole_job(1).with_step(0);
            cpu_frequency_request(&host(&config, release), id, asked).map(|found| found?.governor)
        };
        let default = Ok(Some("conservative".into()));
        assert_eq!(governor("23.02", None, None), default);
        assert_eq!(governor("23.02", Some(5), None), Ok(None));
        assert_eq!(governor("23.11", Some(5), None), default);
        assert_eq!(governor("23.11", None, Some(0x8400_0000)), Ok(Some("ondemand".into())));
        assert_eq!(governor("23.11", None, Some(0x8100_0000)), Err(ForbiddenGovernor("powersave")));
    }
}
