use slurmd_link::Allowance;

use super::*;

fn meter(allowance: Option<Allowance>) -> Meter {
    let gauge = Gauge::Processes { without_shared: false, proportional: false };
    let plan = Accounting { gauge, period: None, node_index: 3, resources: vec![], allowance };
    Meter::new(plan, [10, 11, 12])
}

#[test]
fn descendants_count_towards_their_task_and_strays_towards_the_first() {
    let process = |parent| Process { parent, last_cpu: 0, reading: Reading::default() };
    let parents = [(20, 2), (21, 20), (22, 21), (30, 2), (40, 41), (41, 40)];
    let processes = parents.map(|(pid, parent)| (pid, process(parent))).into();
    let expected = [(20, 2), (21, 2), (22, 2), (30, 1), (40, 1), (41, 1)];
    assert_eq!(owners(&processes, &[(1, 10), (2, 20)]), expected.into());
}

#[test]
fn sstat_sums_present_memory_and_sacct_the_peaks() {
    let mut meter = meter(None);
    for (task, samples) in [(0, [50, 5]), (1, [10, 20])] {
        meter.started(task, 100);
        for memory in samples {
            meter.record(task, Reading { memory, ..Reading::default() }, Some(1000), None);
        }
    }
    let memory = |usage: Usage| usage.input[&id::MEMORY];
    let (now, count) = meter.current();
    assert_eq!((memory(now).total, count), (Some(25), 2));

    let time = CpuTime { user: Duration::from_millis(1500), system: Duration::from_millis(250) };
    meter.ended(0, time, None);
    assert_eq!(meter.current().1, 1);
    let total = meter.total();
    assert_eq!((total.user_time, total.cpu_frequency), (time.user, 2000));
    assert_eq!(total.input[&id::CPU].total, Some(1750));
    let extreme = |value, task| Some(Extreme { value, node: Some(3), task: Some(task) });
    assert_eq!(
        memory(total),
        Spread { most: extreme(50, 10), least: extreme(20, 11), total: Some(70) }
    );
}

#[test]
fn a_real_process_exceeds_a_tiny_allowance() {
    let excess = |memory, virtual_memory| {
        let mut meter = meter(Some(Allowance { memory, virtual_memory }));
        meter.started(0, std::process::id());
        meter.sample(&[std::process::id()], None).map(|excess| excess.to_string())
    };
    assert_eq!(excess(1 << 40, None), None);
    assert!(excess(4096, None).unwrap().ends_with(" > 4096), being killed"));
    assert!(excess(1 << 40, Some(4096)).unwrap().starts_with("exceeded virtual memory limit ("));
}

#[test]
fn a_cgroup_s_file_cache_counts_as_configured() {
    let counters = Counters {
        anonymous: 10,
        cached: 100,
        swapped: 1,
        charge: Some(115),
        reclaimable: 90,
        peak: Some(200),
        ..Counters::default()
    };
    let read = |counters, whole_charge, without_file_cache, peak| {
        let mut now = Reading::default();
        let peak =
            overlay(&mut now, &counters, Gauge::Cgroup { whole_charge, without_file_cache, peak });
        (now.memory, now.virtual_memory, peak)
    };
    assert_eq!(read(counters, true, false, true), (115, 0, 200));
    assert_eq!(read(counters, true, true, false), (25, 0, 0));
    assert_eq!(read(counters, false, false, false), (10, 111, 0));
    assert_eq!(read(Counters { charge: None, ..counters }, true, false, true), (10, 111, 200));
}
