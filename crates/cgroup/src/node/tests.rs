use std::fs;

use slurmd_release::Release;
use slurmd_wire::Version;
use tempfile::TempDir;

use super::*;

pub fn configure(slurm_conf: &str, cgroup_conf: &str) -> (Config, CgroupConf) {
    let text = format!("ClusterName=c\nSlurmctldHost=ctl\nTaskPlugin=task/cgroup\n{slurm_conf}\n");
    let config = Config::parse(text, "/etc/slurm.conf").unwrap().config;
    let conf = CgroupConf::parse(cgroup_conf, &config).unwrap().0;
    (config, conf)
}

/// Paths that end in a slash are directories, and others empty files.
fn tree(paths: &[&str]) -> TempDir {
    let mount = TempDir::new().unwrap();
    for path in paths {
        let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
        fs::create_dir_all(mount.path().join(directory)).unwrap();
        if !file.is_empty() {
            fs::write(mount.path().join(path), "").unwrap();
        }
    }
    mount
}

async fn prepare(
    mount: &TempDir,
    settings: (&str, &str),
    hostname: &str,
    running: &[StepId],
) -> Result<NodeCgroups, String> {
    prepare_as(mount, settings, ("n1", hostname, None), running).await
}

async fn prepare_as(
    mount: &TempDir,
    (slurm_conf, cgroup_conf): (&str, &str),
    (node, hostname, multiple_slurmd): (&str, &str, Option<bool>),
    running: &[StepId],
) -> Result<NodeCgroups, String> {
    let mount = mount.path().to_str().unwrap();
    let text = format!("CgroupMountpoint={mount}\nIgnoreSystemd=yes\n{cgroup_conf}");
    let (config, conf) = configure(slurm_conf, &text);
    let host = Host {
        node,
        hostname,
        multiple_slurmd,
        configured_memory_mib: 100,
        detected_memory_mib: 200,
        running,
    };
    let node = NodeCgroups::prepare(&config, conf, host, || panic!("a keeper")).await;
    node.map_err(|error| error.to_string().replace(mount, "/cg"))
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let (v1, v2) = (["freezer/tasks", "memory/tasks"], ["cgroup.controllers"]);
    let untracked = "ProctrackType=proctrack/linuxproc";
    let cases: [(&[&str], _, _); 6] = [
        (
            &[],
            ("", ""),
            "ProctrackType=proctrack/cgroup cannot be applied: no cgroup file system is mounted at /cg",
        ),
        (&v1, ("", "CgroupPlugin=disabled"), "cgroup.conf has CgroupPlugin=disabled"),
        (&v1, ("", "CgroupPlugin=cgroup/v2"), "CgroupPlugin is cgroup/v2, but /cg is version 1"),
        (
            &v1,
            ("", "ConstrainCores=yes"),
            "ConstrainCores cannot be applied: the cpuset controller is not mounted at /cg/cpuset",
        ),
        (
            &v1,
            ("", "ConstrainSwapSpace=yes"),
            "ConstrainSwapSpace cannot be applied: the kernel does not count swap",
        ),
        (
            &v2,
            (untracked, "ConstrainRAMSpace=yes"),
            "the memory controller is not delegated to /cg/system.slice/slurmstepd.scope",
        ),
    ];
    for (files, settings, expected) in cases {
        let error = prepare(&tree(files), settings, "n1", &[]).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let unused = prepare(&tree(&[]), (untracked, "CgroupPlugin=disabled"), "n1", &[]).await;
    assert_eq!(unused.unwrap().plan(Allocation::default()), None);
}

#[tokio::test]
async fn the_home_has_the_node_s_name_where_it_differs_or_running_steps_use_it() {
    let step = [StepId::new(7, 0)];
    let (plain, named) =
        ("freezer/slurm/uid_1/job_7/step_0/", "freezer/slurm_n1/uid_1/job_7/step_0/");
    let cases: [(_, &[_], &[_], _); 6] = [
        ("n1", &[], &[], "slurm"),
        ("n1", &[named], &[], "slurm"),
        ("n1", &[named], &step, "slurm_n1"),
        ("host", &[plain], &[], "slurm_n1"),
        ("host", &[plain], &step, "slurm"),
        ("host", &[plain, named], &step, "slurm_n1"),
    ];
    for (hostname, groups, running, expected) in cases {
        let mount = tree(&[groups, &["freezer/tasks"]].concat());
        let node = prepare(&mount, ("", ""), hostname, running).await.unwrap();
        let expected = CgroupHome::V1 { mount: mount.path().into(), name: expected.into() };
        assert_eq!(node.home(), Some(&expected), "{hostname} {groups:?}");
    }
}

#[tokio::test]
async fn the_build_names_the_home_unless_running_steps_have_one() {
    let step = [StepId::new(7, 0)];
    let (plain, named) =
        ("freezer/slurm/uid_1/job_7/step_0/", "freezer/slurm_n1/uid_1/job_7/step_0/");
    let cases: [(_, _, &[_], &[_], _); 4] = [
        (true, "n1", &[plain], &[], "slurm_n1"),
        (true, "n1", &[plain], &step, "slurm"),
        (false, "n1", &[named], &[], "slurm"),
        (false, "host", &[named], &step, "slurm_n1"),
    ];
    for (multiple, hostname, groups, running, expected) in cases {
        let mount = tree(&[groups, &["freezer/tasks"]].concat());
        let node = prepare_as(&mount, ("", ""), ("n1", hostname, Some(multiple)), running).await;
        let expected = CgroupHome::V1 { mount: mount.path().into(), name: expected.into() };
        assert_eq!(node.unwrap().home(), Some(&expected), "{multiple} {hostname} {groups:?}");
    }
}

#[tokio::test]
async fn an_unmarked_home_with_another_node_s_step_is_not_swept() {
    let (own, other) = ("freezer/slurm/uid_1/job_7/step_0/", "freezer/slurm/uid_1/job_8/step_0");
    let mount = tree(&["freezer/tasks", own, &format!("{other}/")]);
    fs::write(mount.path().join(other).join("cgroup.events"), "populated 1\n").unwrap();
    for (running, expected) in [(&[StepId::new(7, 0)][..], "slurm"), (&[], "slurm_n1")] {
        let node = prepare_as(&mount, ("", ""), ("n1", "n1", Some(false)), running).await.unwrap();
        let expected = CgroupHome::V1 { mount: mount.path().into(), name: expected.into() };
        assert_eq!(node.home(), Some(&expected));
        assert!(node.sweep(running).await.is_empty());
        assert!(mount.path().join(other).exists());
    }
}

#[tokio::test]
async fn from_26_05_a_new_job_is_named_by_its_sluid() {
    let scope = "system.slice/slurmstepd.scope";
    let mount = tree(&["cgroup.controllers", &format!("{scope}/job_8/")]);
    let mut node = prepare(&mount, ("ProctrackType=proctrack/pgid", ""), "n1", &[]).await.unwrap();
    node.home =
        Some(CgroupHome::V2 { scope: mount.path().join(scope).into(), controllers: vec![] });
    let directory = |node: &NodeCgroups, job, version| {
        let release = Release::new(version);
        let id = StepId { sluid: 33, ..StepId::new(job, 0) };
        node.plan(Allocation { id, release, ..Allocation::default() }).unwrap().job
    };
    assert_eq!(directory(&node, 7, Version::V25_11), "job_7");
    assert_eq!(directory(&node, 7, Version::V26_05), "s0000000000011");
    assert_eq!(directory(&node, 8, Version::V26_05), "job_8");
    node.conf.job_id_paths = true;
    assert_eq!(directory(&node, 7, Version::V26_05), "job_7");
}

#[tokio::test]
async fn a_sweep_spares_running_steps_and_what_is_not_a_job() {
    let kept = [
        "freezer/slurm/uid_1/job_7/step_0/",
        "freezer/slurm/system/",
        "freezer/slurm_n2/uid_1/job_9/",
    ];
    let dead = [
        "freezer/slurm/uid_1/job_7/step_1/",
        "freezer/slurm/uid_2/",
        "freezer/slurm/uid_2/job_8/step_0/a/",
    ];
    let mount = tree(&[&kept[..], &dead, &["freezer/tasks"]].concat());
    let running = [StepId::new(7, 0)];
    let node = prepare(&mount, ("", ""), "n1", &running).await.unwrap();
    assert!(node.sweep(&running).await.is_empty());
    assert_eq!(kept.map(|path| mount.path().join(path).exists()), [true; 3]);
    assert_eq!(dead.map(|path| mount.path().join(path).exists()), [false; 3]);
}

#[tokio::test]
async fn a_removed_home_is_made_again() {
    let scope = "system.slice/slurmstepd.scope";
    let (offered, delegated) =
        (format!("{scope}/cgroup.controllers"), format!("{scope}/cgroup.subtree_control"));
    let ensure = async |node: &NodeCgroups| node.ensure_home(|| panic!("a keeper")).await;

    let mount = tree(&["freezer/tasks"]);
    let node = prepare(&mount, ("", ""), "n1", &[]).await.unwrap();
    fs::remove_dir_all(mount.path().join("freezer/slurm")).unwrap();
    ensure(&node).await.unwrap();
    assert!(mount.path().join("freezer/slurm").is_dir());

    let mount = tree(&["cgroup.controllers", &offered]);
    let offer_memory = || fs::write(mount.path().join(&offered), "memory").unwrap();
    offer_memory();
    let settings = ("ProctrackType=proctrack/linuxproc", "ConstrainRAMSpace=yes");
    let node = prepare(&mount, settings, "n1", &[]).await.unwrap();
    fs::remove_dir_all(mount.path().join(scope)).unwrap();
    // A half-made scope does not count as made.
    for _ in 0..2 {
        let error = ensure(&node).await.unwrap_err().to_string();
        assert!(error.contains("the memory controller is not delegated"), "{error}");
    }
    offer_memory();
    ensure(&node).await.unwrap();
    assert_eq!(fs::read_to_string(mount.path().join(delegated)).unwrap(), "+memory");
    assert!(mount.path().join(scope).join("system").is_dir());
}
