use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use slurmd_wire::{LaunchFlags, Version};

use super::{Site, allowed, launch};

fn runner() -> TestRunner {
    TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    })
}

fn soup(words: &'static str, most: usize) -> impl Strategy<Value = String> {
    vec(select(words.split('|').collect::<Vec<_>>()), 0..most).prop_map(|words| words.concat())
}

#[test]
fn any_binding_gives_each_task_some_of_the_steps_devices_and_no_other() {
    let case = "gpu,shard|gpu:5,shard:20|Name=gpu File=/dev/nvidia[0-2] Cores=0;Name=gpu File=/dev/nvidia[3-4]";
    let sites = Version::ALL.into_iter().flat_map(|release| [false, true].map(|on| (release, on)));
    let inventories = sites.map(|(release, on)| Site::new(release).constrained(on).inventory(case));
    let rules = vec!["map:", "mask:", "single:", "per_task:", "verbose,map_gpu:", "closest", ""];
    let inputs = (
        select(inventories.collect::<Vec<_>>()),
        (select(vec!["gpu", "shard"]), select(rules)),
        soup("0|1|3|0x|f|,|*|-|+|é|18446744073709551615", 5),
        vec((0..8usize, 0..u64::MAX / 8), 0..6),
        vec(vec(0..3usize, 0..3), 0..7),
        any::<bool>(),
    );
    let outcome = runner().run(&inputs, |(inventory, (name, rule), rest, parts, cpus, sharing)| {
        let mut step = launch(&[(name, &parts)], &format!("gres/{name}:{rule}{rest}"));
        step.flags.set(LaunchFlags::GRES_ALLOW_TASK_SHARING, sharing);
        let plan = inventory.plan_step(&step, &cpus);
        let granted = (0..5).filter(|&unit| parts.iter().any(|part| part.0 == unit));
        let granted: String = granted.map(|unit| unit.to_string()).collect();
        prop_assert_eq!(&allowed(plan.step_devices.as_ref().unwrap()), &granted);
        prop_assert_eq!(plan.tasks.len(), cpus.len());
        for own in plan.tasks.iter().filter_map(|task| task.devices.as_deref()).map(allowed) {
            prop_assert!(!own.is_empty() && own.chars().all(|unit| granted.contains(unit)));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn no_configuration_registers_more_than_the_node_declares() {
    let site = super::detection::with_driver(Site::new(Version::V26_05));
    let words = ";Name=gpu|;Name=gpu|;Name=mps|;AutoDetect=nvidia| File=/dev/nvidia[0-3]| \
        File=/dev/nvidia4| MultipleFiles=/dev/nvidia[0-1]| Count=0| Count=7P| Type=a| Cores=9| \
        Links=-1| Flags=CountOnly| Flags=env_uuid";
    let outcome = runner().run(&(soup(words, 7), 0..6u64), |(lines, count)| {
        if let Ok(found) = site.discover(&format!("gpu,mps|gpu:{count},mps:{count}|{lines}")) {
            for name in ["gpu", "mps"] {
                let records = found.inventory.registration().into_iter();
                let total: u64 = records.filter(|r| r.name == name).map(|r| r.count).sum();
                prop_assert!(total <= count);
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
