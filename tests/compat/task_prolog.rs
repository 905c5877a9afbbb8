//! TaskProlog and TaskEpilog, and srun's options of the same names.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(output_shapes_the_task),
    test!(the_sites_scripts_enclose_the_users),
    test!(a_failure_stops_the_task_and_spares_the_node),
];

fn output_shapes_the_task() {
    let prolog = script(
        "/etc/slurm/task",
        "echo 'export A=one two'; echo 'export  C =x=y  '; echo unset B; echo print hello $SLURM_PROCID
         echo anything else is ignored",
    );
    let _cluster = Cluster::new(1).set("TaskProlog", prolog).start();
    script("show", r#"echo "[$A] [${B-unset}] [$C]""#);
    let expected = "hello 0\n[one two] [unset] [x=y  ]\n";
    assert_eq!(run("B=2 srun ./show").stdout, expected);
    let job = Job::from_id(&out("B=2 sbatch --parsable show"));
    assert_eq!(job.wait_state("COMPLETED").output(), expected);
}

fn the_sites_scripts_enclose_the_users() {
    let note = |path: &'static str| {
        let name = path.rsplit('/').next().unwrap_or(path);
        let line = "$(id -un) $SLURM_SCRIPT_CONTEXT ${SEEN-nothing}";
        script(path, &format!("echo {name} {line} >>~/trace$SLURM_PROCID; echo export SEEN={name}"))
    };
    let cluster = Cluster::new(2)
        .set("TaskProlog", note("/etc/slurm/site-before"))
        .set("TaskEpilog", note("/etc/slurm/site-after"))
        .start();
    out(&format!(
        "srun -N2 -n3 --task-prolog={} --task-epilog={} sh -c 'echo task $SEEN >>trace$SLURM_PROCID'",
        note("/home/alice/user-before"),
        note("/home/alice/user-after")
    ));
    cluster.wait_idle();
    for rank in 0..3 {
        assert_eq!(
            read(format!("trace{rank}")),
            "site-before alice prolog_task nothing\n\
             user-before alice prolog_task site-before\n\
             task user-before\n\
             user-after alice epilog_task nothing\n\
             site-after alice epilog_task nothing\n"
        );
    }
}

fn a_failure_stops_the_task_and_spares_the_node() {
    let prolog = script("/etc/slurm/task", "exit ${SITE_STATUS:-0}");
    let cluster = Cluster::new(1).set("TaskProlog", prolog).start();
    assert_contains(
        &run("SITE_STATUS=3 srun touch ran").exits(3).stderr,
        "TaskProlog failed status=3",
    );
    let failing = script("/home/alice/failing", "exit 4");
    let said = run(&format!("srun --task-prolog={failing} touch ran")).exits(4).stderr;
    assert_contains(&said, "--task-prolog failed status=4");
    assert!(!exists("ran"));
    assert_eq!(out(&format!("srun --task-epilog={failing} echo fine")), "fine");
    cluster.wait_idle();
}
