//! From an allocation to memory limits.

use slurmd_link::MemoryRules;

use crate::Error;
use crate::group::Group;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    hard: u64,
    soft: u64,
    /// For RAM and swap together.
    with_swap: Option<u64>,
}

#[expect(clippy::cast_possible_truncation, reason = "it rounds down and saturates, as wanted")]
fn share(mib: u64, percent: f32) -> u64 {
    (bytes(mib) as f64 * (f64::from(percent) / 100.0)) as u64
}

pub fn bytes(mib: u64) -> u64 {
    mib.saturating_mul(1 << 20)
}

impl Limits {
    pub fn new(rules: &MemoryRules, allocated_mib: u64) -> Self {
        let floor = bytes(rules.min_ram_mib);
        // Not `clamp`: the floor may be above the ceiling.
        let within =
            |limit: u64, ceiling: u64| if limit < floor { floor } else { limit.min(ceiling) };
        let most_ram = share(rules.node_mib, rules.max_ram_percent);
        let most_with_swap = most_ram.saturating_add(share(rules.node_mib, rules.max_swap_percent));

        let mib = if allocated_mib == 0 { rules.node_mib } else { allocated_mib };
        let scaled = rules.constrain_ram && allocated_mib != 0;
        let ram =
            within(share(mib, if scaled { rules.allowed_ram_percent } else { 100.0 }), most_ram);
        let swap = share(mib, rules.allowed_swap_percent);
        let with_swap = within(ram.saturating_add(swap), most_with_swap);
        let hard = if rules.constrain_ram { ram } else { with_swap };
        Self {
            hard,
            soft: within(bytes(mib), most_ram).min(ram),
            with_swap: rules.constrain_swap.then_some(with_swap.max(hard)),
        }
    }

    pub fn apply_v1(self, group: &Group) -> Result<(), Error> {
        const BOTH: &str = "memory.memsw.limit_in_bytes";
        let hard = || group.write("memory.limit_in_bytes", self.hard);
        // The kernel keeps the first limit at or below the second, so a raise starts with that.
        if let Err(error) = hard() {
            if !error.is(libc::EINVAL) {
                return Err(error);
            }
            group.write(BOTH, -1)?;
            hard()?;
        }
        // Only a hint for reclaim, which some kernels refuse.
        let _ = group.write("memory.soft_limit_in_bytes", self.soft);
        self.with_swap.map_or(Ok(()), |limit| group.write(BOTH, limit))
    }

    pub fn apply_v2(self, group: &Group) -> Result<(), Error> {
        group.write("memory.max", self.hard)?;
        group.write("memory.high", self.soft)?;
        let swap = self.with_swap.map(|limit| limit.saturating_sub(self.hard));
        swap.map_or(Ok(()), |limit| group.write("memory.swap.max", limit))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    pub const RULES: MemoryRules = MemoryRules {
        node_mib: 4000,
        constrain_ram: true,
        constrain_swap: true,
        allowed_ram_percent: 100.0,
        allowed_swap_percent: 0.0,
        max_ram_percent: 100.0,
        max_swap_percent: 100.0,
        min_ram_mib: 30,
        swappiness: None,
    };

    fn mib(rules: MemoryRules, allocated: u64) -> (u64, u64, Option<u64>) {
        let limits = Limits::new(&rules, allocated);
        (limits.hard >> 20, limits.soft >> 20, limits.with_swap.map(|limit| limit >> 20))
    }

    #[test]
    fn limits_follow_the_percentages() {
        let roomy = MemoryRules { allowed_ram_percent: 150.0, allowed_swap_percent: 50.0, ..RULES };
        assert_eq!(mib(RULES, 100), (100, 100, Some(100)));
        assert_eq!(mib(roomy, 100), (150, 100, Some(200)));
        assert_eq!(mib(MemoryRules { constrain_ram: false, ..roomy }, 100), (150, 100, Some(150)));
        assert_eq!(mib(MemoryRules { constrain_swap: false, ..roomy }, 100), (150, 100, None));
        assert_eq!(mib(MemoryRules { allowed_ram_percent: 50.0, ..RULES }, 100).1, 50);
    }

    #[test]
    fn limits_stay_between_the_floor_and_the_node_s_share() {
        let capped = MemoryRules {
            allowed_swap_percent: 100.0,
            max_ram_percent: 50.0,
            max_swap_percent: 25.0,
            ..RULES
        };
        assert_eq!(mib(RULES, 1), (30, 30, Some(30)));
        assert_eq!(mib(RULES, 0), (4000, 4000, Some(4000)));
        assert_eq!(mib(capped, 3000), (2000, 2000, Some(3000)));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn the_kernel_would_take_any_result(
            allocated: u64, node_mib in 0..100u64, constrain_ram: bool,
            percents in proptest::array::uniform4(0f32..500.0),
        ) {
            let [allowed_ram_percent, allowed_swap_percent, max_ram_percent, max_swap_percent] = percents;
            let rules = MemoryRules {
                node_mib, constrain_ram, allowed_ram_percent, allowed_swap_percent,
                max_ram_percent, max_swap_percent, ..RULES
            };
            for limits in [allocated, allocated % 100].map(|mib| Limits::new(&rules, mib)) {
                prop_assert!(Some(limits.hard) <= limits.with_swap);
            }
        }
    }
}
