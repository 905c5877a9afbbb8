//! Unless a test says otherwise, the values are what stock 22.05, 24.11 and 26.05 gave.

use std::collections::BTreeMap;

use slurmd_wire::{AcceleratorBindFlags, JobGres, LaunchFlags, LaunchTasks, PrologGres, Version};

use super::{Given, Site, allowed, launch};
use crate::{Change, Inventory, Plan};

const GPUS: &str = "gpu,nic|gpu:5,nic:2|Name=gpu File=/dev/nvidia[0-2] Cores=1;\
    Name=gpu File=/dev/nvidia[3-4] Cores=0;Name=nic File=/dev/ib7 Cores=0;Name=nic File=/dev/ib9 Cores=1";
const SHARDS: &str = "gpu,shard|gpu:3,shard:12|Name=gpu File=/dev/nvidia[0-2]";
const MPS: &str = "gpu,mps|gpu:2,mps:600|Name=gpu File=/dev/nvidia[0-1];\
    Name=mps Count=200 File=/dev/nvidia0;Name=mps Count=400 File=/dev/nvidia1";
const FOUR: Given = ("gpu", &[(0, 1), (1, 1), (2, 1), (4, 1)]);

fn inventory(release: Version, constrained: bool, case: &str) -> Inventory {
    let site = Site::new(release).constrained(constrained);
    site.device("dev/ib7", "tty");
    site.device("dev/ib9", "ptmx");
    site.inventory(case)
}

/// The values of `names` after `changes`, where each was `old` before.
fn values(changes: impl IntoIterator<Item = Change>, names: &str) -> String {
    let changed: BTreeMap<_, _> = changes.into_iter().collect();
    let value = |name| changed.get(name).map_or("old", |value| value.as_deref().unwrap_or("-"));
    names.split(' ').map(value).collect::<Vec<_>>().join(" ")
}

/// Each task's `names`, and the files that it may open.
fn seen(plan: &Plan, names: &str) -> String {
    let tasks = plan.tasks.iter().map(|task| {
        let own = task.environment.iter().map(|(name, value)| (*name, Some(value.clone())));
        let rules = task.devices.as_ref().or(plan.step_devices.as_ref());
        let open = allowed(rules.unwrap_or(&plan.job_devices));
        format!("{} [{open}]", values(plan.environment.iter().cloned().chain(own), names))
    });
    tasks.collect::<Vec<_>>().join(" / ")
}

/// Two tasks, on CPUs 0 and 1.
fn two_tasks(release: Version, constrained: bool, step: &LaunchTasks) -> Plan {
    inventory(release, constrained, GPUS).plan_step(step, &[vec![0], vec![1]])
}

fn gpus_seen(release: Version, constrained: bool, step: &LaunchTasks) -> String {
    seen(&two_tasks(release, constrained, step), "CUDA_VISIBLE_DEVICES SLURM_STEP_GPUS")
}

#[test]
fn bindings_choose_devices_and_number_them_from_zero_under_a_cgroup() {
    for (rule, constrained, expected) in [
        ("closest", true, "0 4 [4] / 0,1,2 0,1,2 [012]"),
        ("per_task:1", true, "0 4 [4] / 0 0 [0]"),
        ("per_task:2", true, "0,1 0,4 [04] / 0,1 1,2 [12]"),
        ("single:1", true, "0 4 [4] / 0 0 [0]"),
        ("map_gpu:2,1", true, "0 2 [2] / 0 1 [1]"),
        ("map_gpu:3*2", true, "0 4 [4] / 0 4 [4]"),
        ("map:0,9", true, "0 0 [0] / 0 0 [0]"),
        ("mask_gpu:0x6,0x9", true, "0,1 1,2 [12] / 0,1 0,4 [04]"),
        ("closest", false, "4 4 [4] / 0,1,2 0,1,2 [012]"),
        ("none", false, "0,1,2,4 0,1,2,4 [0124] / 0,1,2,4 0,1,2,4 [0124]"),
        ("per_task:3", false, "0,1,4 0,1,4 [014] / 2 2 [2]"),
        ("map_gpu:3*2", false, "0 0 [0] / 0 0 [0]"),
        ("mask:0x6,0x9", false, "1,2 1,2 [12] / 0 0 [0]"),
    ] {
        let step = launch(&[FOUR], &format!("gres/gpu:{rule}"));
        for release in [Version::V24_11, Version::V26_05] {
            assert_eq!(gpus_seen(release, constrained, &step), expected, "{rule}");
        }
    }
    for (rule, expected) in
        [("gpu:per_task:2", "0,1 0,1 [01] / 2,4 2,4 [24]"), ("gpu:single:1", "4 4 [4] / 1 1 [1]")]
    {
        assert_eq!(gpus_seen(Version::V22_05, false, &launch(&[FOUR], rule)), expected);
    }
}

#[test]
fn single_fills_one_device_after_another() {
    let step = launch(&[("gpu", &[(0, 1), (1, 1)])], "gres/gpu:single:2");
    let plan = inventory(Version::V24_11, false, GPUS).plan_step(&step, &vec![vec![1]; 5]);
    assert_eq!(seen(&plan, "CUDA_VISIBLE_DEVICES"), "0 [0] / 0 [0] / 1 [1] / 1 [1] / 0 [0]");
    assert_eq!(plan.tasks.iter().position(|task| !task.errors.is_empty()), Some(4));
}

#[test]
fn a_binding_fails_in_the_release_s_words() {
    let (old, new) = (Version::V23_02, Version::V23_11);
    let (gpu, shards): (Given, Given) = (("gpu", &[(0, 1), (1, 1)]), ("shard", &[(1, 4)]));
    for (release, case, given, rule, expected) in [
        (old, GPUS, gpu, "gpu:map_gpu:9", "Invalid --gpu-bind= value specified."),
        (old, GPUS, gpu, "gpu:per_task:1", "Not enough gpus to bind for gpus per task"),
        (new, GPUS, gpu, "gres/gpu:per_task:1", "Not enough gres to bind 1 per task"),
        (new, SHARDS, shards, "gres/shard:per_task:2", "Not enough shared gres to bind 2 per task"),
        (new, GPUS, gpu, "gres/gpu:single:1", "_get_single_usable_gres Can't find free slot for "),
    ] {
        let step = launch(&[given], rule);
        let plan = inventory(release, false, case).plan_step(&step, &vec![vec![]; 3]);
        assert!(plan.tasks[2].errors[0].starts_with(expected), "{:?}", plan.tasks[2].errors);
    }
}

#[test]
fn tasks_are_told_of_failed_and_verbose_bindings() {
    let plan = two_tasks(Version::V24_11, false, &launch(&[FOUR], "gres/gpu:map_gpu:0,9"));
    let fallback = "Bind request gres/gpu:map_gpu:0,9 does not specify any devices within the \
        allocation for task 1. Binding to the first device in the allocation instead.";
    assert_eq!(plan.tasks[0].errors, [""; 0]);
    assert_eq!(plan.tasks[1].errors, ["Invalid map or mask value specified.", fallback]);
    let mut step = launch(&[FOUR], "gres/gpu:verbose,per_task:2");
    for (constrained, sharing, expected) in [
        (false, false, "0x11; bit_alloc=0x17; local_inx=0; global_list=0,4; local_list=0,4"),
        (true, false, "0x3; bit_alloc=0x17; local_inx=4; global_list=0,4; local_list=0,1"),
        (true, true, "0x9; bit_alloc=0xF; local_inx=0; global_list=0,4; local_list=0,3"),
    ] {
        step.flags.set(LaunchFlags::GRES_ALLOW_TASK_SHARING, sharing);
        let plan = two_tasks(Version::V24_11, constrained, &step);
        assert_eq!(plan.tasks[0].reports, [format!("gpu-bind: usable_gres={expected}")]);
    }
}

#[test]
fn task_sharing_leaves_the_steps_devices_open() {
    let mut step = launch(&[FOUR], "gres/gpu:per_task:2");
    step.flags = LaunchFlags::GRES_ALLOW_TASK_SHARING;
    assert_eq!(gpus_seen(Version::V24_11, true, &step), "0,3 0,4 [0124] / 1,2 1,2 [0124]");
    // Stock says 0,3 here too, and GPU 3 is another job's.
    assert_eq!(gpus_seen(Version::V24_11, false, &step), "0,4 0,4 [0124] / 1,2 1,2 [0124]");
}

/// Stock lists too few or too many devices here, or none.
#[test]
fn a_task_is_told_exactly_the_devices_that_it_can_open() {
    let told = |step| seen(&two_tasks(Version::V24_11, true, &step), "CUDA_VISIBLE_DEVICES");
    assert_eq!(told(launch(&[FOUR], "gres/gpu:none")), "0,1,2,3 [0124] / 0,1,2,3 [0124]");
    assert_eq!(told(launch(&[FOUR], "gres/gpu:per_task:3")), "0,1,2 [014] / 0 [2]");
    assert_eq!(told(launch(&[FOUR], "gres/nic:closest")), "0,1,2,3 [0124] / 0,1,2,3 [0124]");
    let flags = AcceleratorBindFlags::CLOSEST_GPU;
    let step = LaunchTasks { accelerator_bind_flags: flags, ..launch(&[FOUR], "") };
    assert_eq!(told(step), "0 [4] / 0,1,2 [012]");
}

#[test]
fn adapters_go_by_the_number_of_their_file() {
    let names = "OMPI_MCA_btl_openib_if_include SLURM_STEP_NICS";
    for (rule, constrained, expected) in [
        ("", false, "mlx4_7,mlx4_9 mlx4_7,mlx4_9 [] / mlx4_7,mlx4_9 mlx4_7,mlx4_9 []"),
        ("", true, "mlx4_0,mlx4_1 mlx4_7,mlx4_9 [] / mlx4_0,mlx4_1 mlx4_7,mlx4_9 []"),
        ("gres/nic:closest", false, "mlx4_7 mlx4_7 [] / mlx4_9 mlx4_9 []"),
        ("gres/nic:closest", true, "mlx4_0 mlx4_7 [] / mlx4_0 mlx4_9 []"),
    ] {
        let step = launch(&[("nic", &[(0, 1), (1, 1)])], rule);
        assert_eq!(seen(&two_tasks(Version::V24_11, constrained, &step), names), expected);
    }
}

#[test]
fn shards_and_mps_name_their_gpu() {
    let names = "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES SLURM_STEP_GPUS SLURM_GPUS_ON_NODE \
        SLURM_SHARDS_ON_NODE CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
    let cases: [(_, &[Given], _); 8] = [
        (SHARDS, &[], "- - - - - old []"),
        (SHARDS, &[("shard", &[(1, 3)])], "0 0 1 1 3 old [1]"),
        (SHARDS, &[("gpu", &[(1, 1)])], "0 0 1 1 old old [1]"),
        (MPS, &[], "- - - - old - []"),
        (MPS, &[("mps", &[(1, 50)])], "0 - 1 1 old 12 [1]"),
        (MPS, &[("mps", &[(1, 1)])], "0 - 1 1 old 1 [1]"),
        (MPS, &[("gpu", &[(1, 1)])], "0 0 1 1 old - [1]"),
        ("seat|seat:2|", &[("seat", &[(0, 1)])], "old old old old old old []"),
    ];
    for (case, given, expected) in cases {
        let plan = inventory(Version::V24_11, true, case).plan_step(&launch(given, ""), &[vec![]]);
        assert_eq!(seen(&plan, names), expected, "{given:?}");
    }
    let step = launch(&[("shard", &[(1, 4), (2, 4)])], "gres/shard:per_task:4");
    let plan = inventory(Version::V24_11, true, SHARDS).plan_step(&step, &[vec![0], vec![1]]);
    assert_eq!(seen(&plan, names), "0 0 1 2 8 old [1] / 0 0 2 2 8 old [2]");
}

#[test]
fn a_step_may_have_less_than_its_job() {
    let inventory = inventory(Version::V24_11, true, GPUS);
    let names = "CUDA_VISIBLE_DEVICES SLURM_JOB_GPUS SLURM_STEP_GPUS SLURM_GPUS_ON_NODE";
    let mut step = launch(&[FOUR], "");
    step.credential.content.step_gres.clear();
    let job = inventory.plan_job(&step.credential);
    assert_eq!(values(job.environment.clone(), names), "0,1,2,3 0,1,2,4 old 4");
    assert_eq!((job.job_devices.len(), allowed(&job.job_devices)), (7, "0124".into()));
    assert_eq!(seen(&inventory.plan_step(&step, &[vec![]]), names), "- old - - []");
    // These two follow the source of stock.
    step.flags = LaunchFlags::EXTERNAL_LAUNCHER;
    assert_eq!(seen(&inventory.plan_step(&step, &[vec![]]), names), "0,1,2,3 old 0,1,2,4 4 [0124]");
    step.step_id.step = slurmd_wire::StepId::INTERACTIVE;
    assert_eq!(seen(&inventory.plan_step(&step, &[vec![]]), names), "0,1,2,3 0,1,2,4 old 4 [0124]");
}

#[test]
fn scripts_get_the_nodes_own_numbers() {
    let names = "SLURM_JOB_GPUS CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK \
        GPU_DEVICE_ORDINAL CUDA_MPS_ACTIVE_THREAD_PERCENTAGE SLURM_JOB_NICS SLURM_GPUS_ON_NODE";
    let cases: [(_, &[Given], _); 3] = [
        (
            GPUS,
            &[("gpu", &[(0, 1), (4, 1)]), ("nic", &[(0, 1)])],
            "0,4 0,4 0,4 0,4 0,4 old old old",
        ),
        (SHARDS, &[("shard", &[(1, 3)])], "1 1 1 1 1 old old old"),
        (MPS, &[("mps", &[(1, 100)])], "1 1 old old old 25 old old"),
    ];
    for (case, given, expected) in cases {
        let (inventory, step) = (inventory(Version::V24_11, true, case), launch(given, ""));
        let brief =
            |JobGres { id, counts, devices, .. }| PrologGres { id, node_count: 2, counts, devices };
        let gres: Vec<_> = step.credential.job_gres.iter().cloned().map(brief).collect();
        let variables = inventory.script_environment(&gres, "n[0-1]");
        assert_eq!(variables, inventory.launch_prolog_environment(&step.credential));
        assert_eq!(values(variables.into_iter().map(|(n, v)| (n, Some(v))), names), expected);
        assert_eq!(inventory.script_environment(&gres, "n0,n2"), []);
    }
}

#[test]
fn a_nodes_only_task_is_bound_from_25_11() {
    let step = launch(&[FOUR], "gres/gpu:map_gpu:2");
    for (release, expected) in
        [(Version::V24_11, "0,1,2,4 - [0124]"), (Version::V26_05, "2 old [2]")]
    {
        let plan = inventory(release, false, GPUS).plan_step(&step, &[vec![]]);
        assert_eq!(seen(&plan, "CUDA_VISIBLE_DEVICES SLURMD_TRES_BIND"), expected);
    }
}
