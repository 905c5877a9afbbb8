//! Readers and files that are slow, or that fail.

use slurmd_tests::*;

use crate::stopped_srun::{lines_written, unread_files, wait_blocked};

pub const TESTS: &[Test] = &[
    test!(slow_readers_get_everything_at_a_normal_end),
    test!(a_slow_srun_gets_everything_after_a_cancel).on(Debian::ALL),
    test!(a_slow_srun_gets_everything_after_a_cancel_of_its_step),
    test!(a_slow_sattach_gets_everything_after_a_cancel).on(Debian::ALL),
    test!(an_srun_that_never_reads_holds_up_no_cancel),
    test!(an_srun_that_is_killed_while_it_reads_leaves_no_file),
    test!(labelled_output_outlasts_a_stall_and_its_step),
    test!(a_failed_write_is_told_to_the_user_and_the_log).on(Debian::ALL),
];

/// Takes one line, and the rest only once the file `read` exists.
const PAUSING: &str = "(read -r line; echo $line; await read; cat)";
/// More than all the buffers on the way to a reader.
const FLOOD: &str = "seq -f %0999g 1000000";

fn is_counted_up(output: &str) -> bool {
    output.lines().zip(1..).all(|(line, number)| line.parse() == Ok(number))
}

/// Each pause is longer than it takes to give up on a client that is stopped.
fn slow_readers_get_everything_at_a_normal_end() {
    let cluster = Cluster::new(1).start();
    let task = "echo up; await go; seq -f %0999g 20000";
    let srun = spawn(&format!("srun sh -c '{task}' | (read -r line; echo up; await srun; cat)"));
    until_eq(|| srun.stdout(), "up\n");
    let sattach = spawn(&format!("sattach 1.0 | {PAUSING}"));
    until_eq(|| sattach.stdout(), "up\n");
    write("go", "");
    out("sleep 3; touch srun; sleep 13; touch read");
    for client in [srun, sattach] {
        let Finished { stdout, stderr, .. } = client.wait().exits(0);
        assert_eq!((&*stderr, stdout.lines().count()), ("", 20_001));
        assert!(is_counted_up(&stdout["up\n".len()..]));
    }
    cluster.wait_no_steps();
    assert_eq!(unread_files(), "");
}

/// srun itself reads on only for KillWait and two seconds.
fn slow_srun_gets_everything(kill: &str, status: i32) {
    let cluster = Cluster::new(1).set("KillWait", "100").start();
    out("salloc --no-shell");
    let srun = spawn(&format!("srun --jobid=1 {FLOOD} | {PAUSING}"));
    wait_blocked("seq", 1);
    let written = lines_written(&processes("seq")[0]);
    out(kill);
    until_contains(|| cluster.log("n1"), "done with step");
    write("read", "");
    let Finished { stdout, stderr, .. } = srun.wait().exits(status);
    assert!(stdout.len() / 1000 >= written, "{} bytes of {written} lines", stdout.len());
    assert!(is_counted_up(&stdout[..stdout.len() / 1000 * 1000]));
    assert_eq!(stderr.contains("*** STEP 1.0 ON n1 CANCELLED"), status == 143);
    // Being asked whether it runs must not show.
    assert_eq!(stderr.matches("srun: error").count(), 1, "{stderr}");
    cluster.wait_no_steps();
    assert_eq!(unread_files(), "");
}

fn a_slow_srun_gets_everything_after_a_cancel() {
    slow_srun_gets_everything("scancel 1", 143);
}

fn a_slow_srun_gets_everything_after_a_cancel_of_its_step() {
    slow_srun_gets_everything("scancel --signal=KILL 1.0", 137);
}

fn a_slow_sattach_gets_everything_after_a_cancel() {
    let cluster = Cluster::new(1).set("KillWait", "30").start();
    let trap = r#"trap 'trap "" TERM; exec 2>&-; kill -KILL $!; wait; seq 50000; echo last words; exit 0' TERM"#;
    script("task", &format!("{trap}; echo up; await go; {FLOOD} & wait"));
    out("salloc --no-shell");
    let srun = spawn("srun --jobid=1 ./task");
    until_eq(|| srun.stdout(), "up\n");
    let sattach = spawn(&format!("sattach 1.0 | {PAUSING}"));
    until_eq(|| sattach.stdout(), "up\n");
    write("go", "");
    wait_blocked("seq", 1);
    // Or the flood would take the room that is made for last words.
    kill(processes("seq")[0].pid, Signal::STOP);
    out("scancel 1");
    let printed = srun.wait().stdout;
    assert!(printed.ends_with("\n50000\nlast words\n"), "{}", &printed[printed.len() - 99..]);
    cluster.wait_idle();
    // By then it has been asked whether it runs, which must not show.
    out("sleep 4; touch read");
    let Finished { stdout, stderr, .. } = sattach.wait();
    assert!(stdout == printed, "{} of {} bytes", stdout.len(), printed.len());
    assert!(stderr.contains("CANCELLED") && stderr.lines().count() == 1, "{stderr}");
    cluster.wait_no_steps();
}

fn an_srun_that_never_reads_holds_up_no_cancel() {
    let cluster = Cluster::new(1).set("KillWait", "100").start();
    let srun = spawn(&format!("srun {FLOOD} | {PAUSING}"));
    wait_blocked("seq", 1);
    out("scancel 1");
    cluster.wait_idle();
    cluster.wait_no_steps();
    write("read", "");
    // It has heard of the exit before it would have stopped waiting for it.
    srun.wait().exits(143);
    assert_eq!(unread_files(), "");
}

fn an_srun_that_is_killed_while_it_reads_leaves_no_file() {
    let cluster = Cluster::new(1).start();
    let srun = spawn("exec srun sh -c 'echo up; sleep 600'");
    until_eq(|| srun.stdout(), "up\n");
    out(&format!("sleep 1; kill -KILL {}; scancel 1", srun.pid()));
    cluster.wait_idle();
    cluster.wait_no_steps();
    assert_eq!(unread_files(), "");
}

/// A full named pipe blocks a write as a stalled file server does.
fn labelled_output_outlasts_a_stall_and_its_step() {
    let cluster = Cluster::new(1).start();
    out("mkfifo out.0");
    let file = spawn(&format!("{PAUSING} <out.0"));
    let task = "seq 12000; echo FATAL; touch printed; exec sleep 600";
    let srun = spawn(&format!("srun -l -o out.%t sh -c '{task}'"));
    until("the task has printed", || exists("printed"));
    out("scancel 1");
    cluster.wait_idle();
    srun.wait();
    assert_contains(&cluster.log("n1"), "an output file is slow");
    write("read", "");
    let text = file.wait().exits(0).stdout;
    let (notices, lines): (Vec<_>, Vec<_>) = text.lines().partition(|it| it.contains("CANCELLED"));
    let expected = (1..=12000).map(|number| format!("0: {number}")).chain(["0: FATAL".into()]);
    assert!(lines.iter().copied().eq(expected), "it ends with {:?}", lines.last());
    assert_eq!(notices.len(), 1);
    cluster.wait_no_steps();
}

fn a_failed_write_is_told_to_the_user_and_the_log() {
    let cluster = Cluster::new(1).start();
    root("mkdir /small; mount -t tmpfs -o size=16k small /small; ln -s /dev/full full.0");
    for (options, path) in [
        ("-o /small/out.%t", "/small/out.0"),
        ("-o /small/both.%t -e /small/both.%t", "/small/both.0"),
        ("-o full.%t -e errors.%t", "full.0"),
    ] {
        let complaint = format!("{path}, so output is lost: No space left on device");
        let said = run(&format!("srun -l {options} seq 100000")).exits(0).stderr;
        assert_eq!(said.matches(&complaint).count(), 1, "{options}: {said}");
        until_contains(|| cluster.log("n1"), &complaint);
    }
}
