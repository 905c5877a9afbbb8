use super::*;

fn cores(grant: Grant) -> Vec<usize> {
    grant.nodes[0].cores.clone()
}

#[test]
fn cores_follow_the_distribution_over_sockets() {
    let mut job = job(&[(2, 4, 1)]);
    assert_eq!(cores(job.ran("n=3 c=2")), [0, 1, 2, 3, 4, 5]);
    assert_eq!(cores(job.ran("n=2 c=2")), [0, 1, 4, 5]);
    assert_eq!(cores(job.ran("n=2 c=2 m=22")), [0, 1, 2, 3]);
    assert_eq!(cores(job.ran("c=3 m=32")), [0, 1, 4]);
    job.run("c=3");
    assert_eq!(cores(job.run("c=2")), [3, 4]);
    assert_eq!(cores(job.run("c=2 overlap")), [0, 1]);
}

#[test]
fn a_whole_step_has_its_nodes_alone() {
    let mut job = job(&[(2, 2, 2)]);
    let small = job.run("");
    assert_eq!(job.waits_for("whole"), Shortage::Cpus);
    job.release(&small);
    let whole = job.run("whole");
    assert_eq!((whole.cpu_count(), cores(whole)), (8, vec![0, 1, 2, 3]));
    assert_eq!(job.waits_for(""), Shortage::Cpus);
    assert_eq!(job.run("whole overlap").cpu_count(), 8);
}

/// Such is a job with `--core-spec` and an arbitrary distribution.
#[test]
fn a_step_gets_no_more_cores_than_the_job_s_cpus() {
    let mut records = records(&[(1, 8, 1)]);
    records.job.total_cpus = 8;
    let resources = records.job.resources.as_mut().unwrap();
    (resources.cpus, resources.usable_cpus.0) = (vec![2], vec![(2, 1)]);
    assert_eq!(cores(under(Version::V26_05, &records).run("n=2")), [0, 1]);
}

#[test]
fn a_core_is_not_split_between_steps() {
    let mut job = job(&[(1, 2, 2)]);
    assert_eq!([job.run(""), job.run("")].map(cores), [[0], [1]]);
    assert_eq!(job.waits_for(""), Shortage::Cpus);
}

#[test]
fn unused_threads_are_counted() {
    let mut job = job(&[(1, 8, 2)]);
    let shape = |grant: Grant| (grant.cpu_count(), grant.nodes[0].memory_limit, cores(grant).len());
    assert_eq!(shape(job.ran("n=3 mem-per-cpu=10")), (3, 30, 2));
    assert_eq!(shape(job.ran("n=3 mem-per-cpu=10 threads=1")), (6, 30, 3));
    assert_eq!(shape(job.ran("n=3 mem-per-cpu=10 per-core=1")), (6, 60, 3));
    assert_eq!(shape(job.ran("whole mem-per-cpu=10 threads=1")), (16, 80, 8));
    assert_eq!(job.refuses("n=9 threads=1"), ReturnCode::TOO_MANY_REQUESTED_CPUS);
    assert_eq!(job.refuses("threads=4"), ReturnCode::BAD_THREADS_PER_CORE);
}

/// Stock hands all of a node's cores to a step with as many tasks, even those of other steps.
#[test]
fn one_task_for_each_core_takes_no_other_steps_core() {
    let mut job = job(&[(1, 4, 2)]);
    assert_eq!(cores(job.ran("n=4")), [0, 1, 2, 3]);
    job.run("");
    assert_eq!(cores(job.run("n=4")), [1, 2]);
}

#[test]
fn overcommitted_tasks_share_only_their_own_cores() {
    let mut job = job(&[(1, 4, 1)]);
    job.run("");
    assert_eq!(cores(job.run("n=9 overcommit")), [1, 2, 3]);
    assert_eq!(job.waits_for("n=9 overcommit"), Shortage::Cpus);
    assert_eq!(job.waits_for("whole"), Shortage::Cpus);
}

#[test]
fn memory_is_held_only_where_it_is_asked_for() {
    let mut job = job(&[(1, 4, 1)]);
    let limit = |grant: Grant| grant.nodes[0].memory_limit;
    assert_eq!(limit(job.run("")), 400);
    assert_eq!(limit(job.run("mem=300")), 300);
    assert_eq!(job.waits_for("mem=101"), Shortage::Memory);
    assert_eq!(job.waits_for("mem-per-cpu=101"), Shortage::Memory);
    assert_eq!(limit(job.run("mem-per-cpu=400 overlap")), 400);
    assert_eq!(job.refuses("mem=401"), ReturnCode::INVALID_TASK_MEMORY);

    job.set_memory_limit(320);
    assert_eq!(job.waits_for("mem=21"), Shortage::Memory);
    assert_eq!(job.refuses("mem=321"), ReturnCode::INVALID_TASK_MEMORY);
    assert_eq!(job.refuses("mem=321 C=none"), ReturnCode::INVALID_TASK_MEMORY);
    let last = job.run("");
    let credential = job.credential(&last, Default::default(), Default::default(), 0);
    assert_eq!(
        (credential.job_memory.0, credential.step_memory.0),
        (vec![(320, 1)], vec![(320, 1)])
    );
}

#[test]
fn a_site_that_counts_no_memory_sets_no_limit() {
    let site = Site { counts_memory: false, ..site() };
    let mut job = Resources::new(&records(&[(1, 4, 1)]), &site, Release::default()).unwrap();
    assert_eq!(job.run("mem=9999").nodes[0].memory_limit, 0);
}

#[test]
fn select_linear_counts_whole_cores_under_either_bit() {
    for (version, flags) in [(Version::V25_05, 0x8010), (Version::V25_11, 0x30)] {
        let mut records = records(&[(1, 2, 2)]);
        records.job.resources.as_mut().unwrap().select_flags = flags;
        assert_eq!(under(version, &records).run("threads=1").cpu_count(), 2);
    }
}
