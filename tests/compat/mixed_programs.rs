//! Steps whose tasks differ: `--multi-prog` and heterogeneous jobs. A step spans a stock node and
//! a tested one, each way round.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[test!(each_rank_gets_its_own_program_and_streams).on(Debian::ALL)];

fn each_rank_gets_its_own_program_and_streams() {
    let cluster = Cluster::new(2).set("SchedulerParameters", "bf_interval=1,batch_sched_delay=0");
    cluster.start_controller();
    cluster.start_node_from("n1", Daemons::Stock);
    cluster.start_node_from("n2", Daemons::Tested);
    cluster.wait_idle();
    multi_prog();
    // The backfill scheduler starts these, so one allocation serves all the steps.
    let job = Job::submit("-N1 -n3 -w n1 : -N1 -n3 -w n2", "echo up; await go");
    job.wait_output("up");
    for groups in [[0, 1], [1, 0]] {
        heterogeneous_step(job, groups);
    }
    write("go", "");
    cluster.wait_idle();

    let job = Job::submit(
        "-N1 -w n2 : -N1 -n2 -w n1",
        "echo $SLURM_HET_SIZE $SLURM_JOB_NODELIST_HET_GROUP_1
         srun -l echo a : echo b | sort
         srun sh -c 'echo up; exec sleep 1000' : sh -c 'echo up; exec sleep 1000'",
    );
    assert_eq!(job.wait_output("up\nup\nup"), "2 n1\n0: a\n1: b\n2: b\nup\nup\nup\n");
    out(&format!("scancel {job}"));
    cluster.wait_idle();
    cluster.wait_no_steps();
    assert_eq!(processes("sleep 1000"), []);
}

fn multi_prog() {
    write("multi", "# ranks\n3,0 echo 'lead %t' %o\n1-2 sh -c 'echo $SLURMD_NODENAME $0' %t:%o\n");
    assert_eq!(
        sorted_lines(&out("srun -N2 --ntasks-per-node=2 -l --multi-prog multi more")),
        ["0: lead %t 1 more", "1: n1 1:0", "2: n2 2:1", "3: lead %t 0 more"]
    );
    write("multi", "0 true\n* /no/such\n");
    let said = run("srun -N2 -n2 --multi-prog multi").exits(2).stderr;
    assert_contains(&said, "execve(): /no/such: No such file or directory");
}

/// One task in the first of the job's `groups` and two in the other. srun ranks them by group.
fn heterogeneous_step(job: Job, groups: [u32; 2]) {
    let step = |options: &str, program: &str| {
        let [one, two] = groups.map(|group| format!("--het-group={group} {options}"));
        format!("srun --jobid={job} -n1 {one} {program} : -n2 {two} {program}")
    };
    let on_n1 = if groups[0] == 0 { 1 } else { 2 };
    let ranks = |line: &dyn Fn(u32, u32) -> String| -> Vec<_> {
        (0..3).map(|rank| line(rank, u32::from(rank >= on_n1))).collect()
    };
    script("rank", "echo $SLURM_PROCID $SLURM_NODEID $SLURM_NTASKS $SLURM_JOB_ID; cat");
    let shown = sorted_lines(&out(&format!("echo in | {}", step("-l", "./rank"))));
    let (numbers, input): (Vec<_>, Vec<_>) =
        shown.into_iter().partition(|line| !line.ends_with("in"));
    assert_eq!(numbers, ranks(&|rank, node| format!("{rank}: {rank} {node} 3 {job}")));
    assert!(!input.is_empty());

    out(&format!("rm -f *.file; {}", step("-l -o %n.%j.file", "printenv SLURM_PROCID")));
    assert_eq!(sorted_lines(&out("cat *.file")), ranks(&|rank, _| format!("{rank}: {rank}")));

    script(
        "signalled",
        "trap 'echo got $SLURM_PROCID' USR1; echo up; until [ -e stop ]; do sleep 0.1; done; true",
    );
    let running = spawn(&format!("exec {}", step("", "./signalled")));
    until_eq(|| running.stdout(), "up\nup\nup\n");
    // srun passes over a node that has yet to report its launch.
    until("each task has the signal", || {
        kill(running.pid(), Signal::USR1);
        (0..3).all(|rank| running.stdout().contains(&format!("got {rank}")))
    });
    write("stop", "");
    running.wait().exits(0);
    out("rm stop");
}
