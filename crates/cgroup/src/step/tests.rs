use std::fs;

use slurmd_link::{CgroupTracking, Cpuset, Cpusets, DeviceGrant, DeviceNumber, MemoryGrant};
use slurmd_release::Release;
use slurmd_wire::{StepId, Version};
use tempfile::TempDir;

use super::*;
use crate::memory::tests::RULES;

struct Tree(TempDir);

impl Tree {
    fn new(files: &[(&str, &str)]) -> Self {
        let tree = Self(TempDir::new().unwrap());
        files.iter().for_each(|(path, text)| tree.write(path, text));
        tree
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.path().join(path)).unwrap_or_default()
    }

    fn v1(&self) -> Cgroups {
        let home = CgroupHome::V1 { mount: self.0.path().into(), name: "slurm".into() };
        plan(home, "uid_1/job_7")
    }

    fn v2(&self) -> Cgroups {
        let controllers = vec!["cpuset".into(), "memory".into()];
        plan(CgroupHome::V2 { scope: self.0.path().into(), controllers }, "job_7")
    }
}

fn plan(home: CgroupHome, job: &str) -> Cgroups {
    let cpuset = |cpus: &str| Cpuset { cpus: cpus.into(), memory_nodes: None };
    Cgroups {
        home,
        job: job.into(),
        step: "step_0".into(),
        tasks: vec![4, 5],
        tracking: Some(CgroupTracking::SignalTasks),
        measured: false,
        cpusets: Some(Cpusets { job: cpuset("2-3"), step: cpuset("3") }),
        memory: Some(MemoryGrant {
            job_mib: 200,
            step_mib: 100,
            rules: RULES,
            oom_kills_step: false,
        }),
        task_cpusets: true,
        devices: None,
    }
}

#[test]
fn v1_gets_its_limits_in_each_hierarchy() {
    let roots = [("cpuset/cpuset.cpus", "0-7"), ("cpuset/cpuset.mems", "0-1")];
    let tree = Tree::new(&roots);
    ["freezer/tasks", "memory/tasks", "devices/tasks"].iter().for_each(|path| tree.write(path, ""));
    let gpu = |minor| vec![DeviceNumber { block: false, major: 195, minor }];
    let devices = DeviceGrant {
        denied_to_job: gpu(0),
        denied_to_step: gpu(0),
        denied_to_tasks: vec![vec![], gpu(1)],
    };
    let step = StepCgroups::new(Cgroups { devices: Some(devices), ..tree.v1() });
    step.create().unwrap();
    enter(&step.entrances(Member::Task(1)).unwrap()).unwrap();
    for (controller, file, expected) in [
        ("cpuset", "../cpuset.cpus", "0-7"),
        ("cpuset", "cpuset.cpus", "2-3"),
        ("cpuset", "step_0/cpuset.cpus", "3"),
        ("cpuset", "step_0/cpuset.mems", "0-1"),
        ("memory", "memory.limit_in_bytes", "209715200"),
        ("memory", "step_0/memory.memsw.limit_in_bytes", "104857600"),
        ("memory", "step_0/task_5/tasks", "0"),
        ("freezer", "step_0/tasks", "0"),
        ("devices", "devices.deny", "c 195:0 rwm"),
        ("devices", "step_0/task_4/devices.deny", ""),
        ("devices", "step_0/task_5/devices.deny", "c 195:1 rwm"),
    ] {
        assert_eq!(
            tree.read(&format!("{controller}/slurm/uid_1/job_7/{file}")),
            expected,
            "{file}"
        );
    }
}

#[test]
fn v2_limits_the_user_s_group_and_can_lower_but_not_raise() {
    let tree = Tree::new(&[]);
    let step = StepCgroups::new(tree.v2());
    step.create().unwrap();
    assert_eq!(tree.read("job_7/step_0/user/cgroup.subtree_control"), "+cpuset +memory");
    assert_eq!(tree.read("job_7/step_0/slurm/cgroup.procs"), "0");
    assert_eq!(tree.read("job_7/step_0/user/memory.swap.max"), "0");
    let limits = || {
        let limit = |group| tree.read(&format!("{group}/memory.max")).parse::<u64>().unwrap() >> 20;
        ["job_7", "job_7/step_0/user"].map(limit)
    };
    assert_eq!(limits(), [200, 100]);
    step.lower_memory(150).unwrap();
    assert_eq!(limits(), [150, 100]);
    step.lower_memory(50).unwrap();
    assert!(step.lower_memory(51).is_err() && step.lower_memory(0).is_err());
    assert_eq!(limits(), [50, 50]);
}

#[test]
fn cpus_that_v2_would_replace_fail_the_launch() {
    let tree = Tree::new(&[("job_7/cpuset.cpus.effective", "0-1,4")]);
    let error = StepCgroups::new(tree.v2()).create().unwrap_err().to_string();
    assert!(error.ends_with("should have CPUs 2-3, but the kernel offers only 0-1,4"), "{error}");
}

#[test]
fn kills_are_summed_over_tasks_and_told_in_the_release_s_words() {
    let tree = Tree::new(&[]);
    let (step, id) = (StepCgroups::new(tree.v1()), StepId::new(7, 0));
    assert_eq!(step.oom_notice(id, Release::default()), None);
    for task in [4, 5] {
        let path = format!("memory/slurm/uid_1/job_7/step_0/task_{task}/memory.oom_control");
        tree.write(&path, "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n");
    }
    assert_eq!(step.oom_kills_in(1), 1);
    let notice = |version| step.oom_notice(id, Release::new(version)).unwrap();
    assert!(
        notice(Version::V22_05).starts_with("Detected 2 oom-kill event(s) in StepId=7.0. Some")
    );
    assert!(notice(Version::V23_02).starts_with("Detected 2 oom_kill events in StepId=7.0. Some"));
}

#[test]
fn pids_that_mean_another_process_are_not_adopted() {
    let tree = Tree::new(&[("job_7/step_0/user/cgroup.procs", "")]);
    let step = StepCgroups::new(tree.v2());
    assert!([0, 1, std::process::id()].iter().all(|pid| step.adopt(*pid).is_err()));
    step.adopt(u32::MAX).unwrap();
    assert_eq!(step.pids(), [u32::MAX]);
}
