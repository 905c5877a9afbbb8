//! TaskProlog and TaskEpilog, and srun's options of the same names.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(output_shapes_the_task),
    test!(the_sites_scripts_enclose_the_users),
    test!(a_failure_stops_the_task_and_spares_the_node),
    test!(failures_are_told_in_the_releases_words).on(Debian::ALL),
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

fn failures_are_told_in_the_releases_words() {
    let _cluster = Cluster::new(1).start();
    script("killed", "printf bye; kill -9 $$");
    script("failing", "exit 4");
    write("plain", "");
    let said = |option: &str| {
        let stderr = run(&format!("srun {option} true")).stderr;
        let own = stderr.lines().filter(|line| !line.starts_with("srun: "));
        own.filter_map(|line| Some(line.split_once("error: ")?.1)).collect::<Vec<_>>().join("\n")
    };
    let article = if release() >= Release(24, 11) { "a " } else { "" };
    let failure = "\n--task-prolog failed status=1";
    let abnormal = "user task_prolog did not exit normally. reason:";
    let unrun = format!("\n{abnormal} Run command failed - configuration error{failure}");
    assert_eq!(said("--task-prolog=$PWD/killed"), format!("{abnormal} bye{failure}"));
    assert_eq!(
        said("--task-prolog=failing"),
        format!(
            "run_command: user task_prolog is not {article}fully qualified pathname (failing){unrun}"
        )
    );
    assert_eq!(
        said("--task-prolog=/none"),
        format!(
            "run_command: user task_prolog can not be executed (/none) No such file or directory{unrun}"
        )
    );

    let (exec, unrun, code) = match release() {
        Release(22, 5) => ("", -1, 1024),
        _ => ("execve(/home/alice/plain): Permission denied\n", 127, 4),
    };
    let denial = "Could not run user task_epilog [/home/alice/plain]: access denied";
    assert_eq!(said("--task-epilog=$PWD/killed"), "TaskEpilog failed status=9");
    assert_eq!(said("--task-epilog=$PWD/failing"), format!("TaskEpilog failed status={code}"));
    assert_eq!(
        said("--task-epilog=$PWD/plain"),
        format!("{exec}{denial}\nTaskEpilog failed status={unrun}")
    );
}
