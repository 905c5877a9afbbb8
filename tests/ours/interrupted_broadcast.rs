//! However an sbcast is cut short, it leaves no partial file and no process.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(when_sbcast_is_killed_and_its_job_ends),
    test!(when_slurmd_is_killed),
    test!(when_slurmd_is_upgraded),
    test!(when_the_writer_is_killed),
    test!(when_its_parent_is_killed),
    test!(when_the_writer_is_killed_inside_private_folders),
    test!(when_the_disk_is_full),
    test!(when_libraries_were_to_follow),
    test!(a_later_file_of_that_name_stays),
    test!(force_keeps_links_owners_and_mounts),
];

const FOLDER: &str = "/tmp/in";
const WRITER: &str = "slurmd-bcast";

/// `big` takes sbcast minutes in small blocks.
fn start(cluster: Cluster) -> Cluster {
    let cluster = cluster.start();
    out(&format!("mkdir {FOLDER}; truncate -s 100M big; echo new >small"));
    cluster
}

fn allocate() -> Job {
    let job = Job::submit("", "echo up; sleep 600");
    job.wait_output("up");
    job
}

/// Starts an sbcast, and kills it once it has written something. Returns the writer.
fn cut_short(job: Job, arguments: &str) -> Process {
    until_eq(|| processes(WRITER), []);
    let sbcast = spawn(&format!("exec sbcast -j{job} --compress=none -s 512 {arguments}"));
    let writer = retry(|| processes(WRITER).pop().ok_or("no writer".into()));
    let has_data = format!("find -L /proc/{}/fd -type f -size +1024c", writer.pid);
    until("it has written some blocks", || !sh(&has_data).user("root").run().stdout.is_empty());
    processes("sbcast").iter().for_each(|sbcast| kill(sbcast.pid, Signal::KILL));
    sbcast.wait().fails();
    writer
}

fn stop(writer: &Process) {
    kill(writer.pid, Signal::STOP);
    until_eq(|| Process::get(writer.pid).map(|writer| writer.state), Some('T'));
}

#[track_caller]
fn wait_writer_gone(writer: &Process) {
    until_eq(|| [writer.pid, writer.parent].map(Process::get), [None, None]);
}

/// Each name in the folder, with its size.
fn listing() -> String {
    root(&format!("find {FOLDER} -mindepth 1 -printf '%P %s\\n' | sort"))
}

/// Interrupts a new file, and then one that was to replace another.
fn leaves_nothing(interrupt: impl Fn(&Cluster, Job, &Process)) {
    let cluster = start(Cluster::new(1));
    out(&format!("echo old >{FOLDER}/old"));
    for name in ["new", "old"] {
        let job = allocate();
        let writer = cut_short(job, &format!("-f big {FOLDER}/{name}"));
        let parent = Process::get(writer.parent).expect("a parent");
        assert_eq!(
            (&*parent.name, parent.args),
            ("slurmstepd", format!("slurmstepd: [{job}.bcast]"))
        );
        assert_eq!(root(&format!("ps -o user= {}", parent.pid)), "root");
        interrupt(&cluster, job, &writer);
        wait_writer_gone(&writer);
        until_eq(listing, "old 4");
        out(&format!("scancel {job}"));
        cluster.wait_idle();
        cluster.wait_no_steps();
    }
    assert_eq!(read(format!("{FOLDER}/old")), "old\n");
}

fn when_sbcast_is_killed_and_its_job_ends() {
    leaves_nothing(|_, job, _| drop(out(&format!("scancel {job}"))));
}

/// Only the writer can clean up then, even one that is stopped, or hit by `pkill slurmd` too.
fn when_slurmd_is_killed() {
    leaves_nothing(|cluster, _, writer| {
        stop(writer);
        kill(writer.pid, Signal::TERM);
        cluster.stop_node("n1", Signal::KILL);
        wait_writer_gone(writer);
        cluster.start_node("n1", "");
    });
}

fn when_slurmd_is_upgraded() {
    leaves_nothing(|cluster, _, _| {
        install(Daemons::Tested);
        kill(cluster.pid("n1"), Signal::HUP);
    });
}

fn when_the_writer_is_killed() {
    leaves_nothing(|_, _, writer| kill(writer.pid, Signal::KILL));
}

fn when_its_parent_is_killed() {
    leaves_nothing(|_, _, writer| kill(writer.parent, Signal::KILL));
}

fn when_the_writer_is_killed_inside_private_folders() {
    start(private_mounts(Cluster::new(1), ""));
    let job = allocate();
    let writer = cut_short(job, "big /tmp/copy");
    let private = || out(&format!("srun --jobid={job} --overlap ls -A /tmp"));
    assert_eq!(private(), "copy");
    kill(writer.pid, Signal::KILL);
    until_eq(private, "");
}

fn when_the_disk_is_full() {
    start(Cluster::new(1));
    root(&format!("mount -t tmpfs -o size=1m small {FOLDER}"));
    out(&format!("echo old >{FOLDER}/old"));
    let sbcast = format!("sbcast -j{} -f --compress=none -s 64k", allocate());
    for name in ["new", "old"] {
        let full = run(&format!("{sbcast} big {FOLDER}/{name}")).fails();
        assert_contains(&full.stderr, "No space left");
        assert_eq!(listing(), "old 4");
    }
    // As under stock, the old and the new need not fit side by side.
    for _ in 0..2 {
        out(&format!("head -c 700k /dev/urandom >most; {sbcast} most {FOLDER}/old"));
        out(&format!("cmp most {FOLDER}/old"));
    }
}

/// The old program and its libraries stay a pair.
fn when_libraries_were_to_follow() {
    start(Cluster::new(1).set("BcastExclude", "none"));
    let job = allocate();
    out(&format!("sbcast -j{job} --send-libs /bin/true {FOLDER}/program"));
    let before = listing();
    assert_contains(&before, "program_libs/libc.so");
    out("cp /bin/true large; truncate -s 100M large");
    for name in ["program", "other"] {
        let job = allocate();
        let writer = cut_short(job, &format!("-f --send-libs large {FOLDER}/{name}"));
        out(&format!("scancel {job}"));
        wait_writer_gone(&writer);
        assert_eq!(listing(), before);
    }
}

/// A transfer whose sbcast has gone is given up only later.
fn a_later_file_of_that_name_stays() {
    start(Cluster::new(1));
    for again in ["sbcast -j$job -f", "cp"] {
        let job = allocate();
        let writer = cut_short(job, &format!("big {FOLDER}/copy"));
        // A block may still have been on its way, and would lengthen what cp has written.
        stop(&writer);
        out(&format!("job={job}; {again} small {FOLDER}/copy"));
        kill(writer.pid, Signal::KILL);
        out(&format!("scancel {job}"));
        job.wait_state("CANCELLED");
        until_eq(|| processes("slurmstepd"), []);
        assert_eq!(listing(), "copy 4");
        out(&format!("rm {FOLDER}/copy"));
    }
}

fn force_keeps_links_owners_and_mounts() {
    start(Cluster::new(1));
    let job = allocate();
    out(&format!(
        "cd {FOLDER}; for name in target linked source mounted; do echo older >$name; done
        ln -s target symbolic; ln linked hard"
    ));
    root(&format!("cd {FOLDER}; echo older >roots; chmod 666 roots; mount --bind source mounted"));
    for (name, same) in
        [("symbolic", "target"), ("hard", "linked"), ("mounted", "source"), ("roots", "roots")]
    {
        out(&format!("sbcast -j{job} -f small {FOLDER}/{name}; cmp small {FOLDER}/{same}"));
    }
    assert_eq!(out(&format!("stat -c %U {FOLDER}/roots")), "root");

    // Such a file is overwritten in place, so all that can be done is to empty it.
    let writer = cut_short(job, &format!("-f big {FOLDER}/hard"));
    out(&format!("scancel {job}"));
    wait_writer_gone(&writer);
    assert_eq!(listing(), "hard 0\nlinked 0\nmounted 4\nroots 4\nsource 4\nsymbolic 6\ntarget 4");
}
