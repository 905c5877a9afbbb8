//! However an sbcast is cut short, it leaves no partial file and no process.

use slurmd_tests::trace::stepd_of;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(when_sbcast_is_killed_and_its_job_ends),
    test!(when_slurmd_is_killed),
    test!(when_slurmd_is_upgraded),
    test!(when_the_writer_is_killed),
    test!(when_its_parent_is_killed),
    test!(when_the_writer_is_killed_inside_private_directories),
    test!(when_the_disk_is_full),
    test!(when_libraries_were_to_follow),
    test!(a_later_file_of_that_name_stays),
    test!(force_keeps_links_owners_and_mounts),
    test!(a_second_try_needs_no_force),
    test!(a_stalled_transfer_hides_its_file_and_goes_on),
    test!(a_stalled_transfer_replaces_a_later_file_only_by_force),
    test!(the_writer_inherits_from_a_plugin).with(COMPILER),
    test!(the_writer_inherits_from_a_plugin_inside_private_mounts).with(COMPILER),
    test!(the_writer_inherits_from_pam),
];

const COMPILER: &[Debian] = &[Debian::Trixie];
const DIRECTORY: &str = "/tmp/in";
const WRITER: &str = "slurmd-bcast";

/// `big` takes sbcast minutes in small blocks.
fn start(cluster: Cluster) -> Cluster {
    let cluster = cluster.start();
    out(&format!("mkdir {DIRECTORY}; truncate -s 100M big; echo new >small"));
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
    kill(sbcast.pid(), Signal::KILL);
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

/// Each name in the directory, with its size.
fn listing() -> String {
    root(&format!("find {DIRECTORY} -mindepth 1 -printf '%P %s\\n' | sort"))
}

/// Interrupts a new file, and then one that was to replace another.
fn leaves_nothing(interrupt: impl Fn(&Cluster, Job, &Process)) {
    let cluster = start(Cluster::new(1));
    out(&format!("echo old >{DIRECTORY}/old"));
    for name in ["new", "old"] {
        let job = allocate();
        let writer = cut_short(job, &format!("-f big {DIRECTORY}/{name}"));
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
    assert_eq!(read(format!("{DIRECTORY}/old")), "old\n");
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

fn when_the_writer_is_killed_inside_private_directories() {
    start(private_mounts(Cluster::new(1), ""));
    let job = allocate();
    let writer = cut_short(job, "big /tmp/copy");
    let private = || out(&format!("srun --jobid={job} --overlap ls -A /tmp"));
    until_contains(private, ".sbcast-");
    kill(writer.pid, Signal::KILL);
    until_eq(private, "");
}

fn when_the_disk_is_full() {
    start(Cluster::new(1));
    root(&format!("mount -t tmpfs -o size=1m small {DIRECTORY}"));
    out(&format!("echo old >{DIRECTORY}/old"));
    let sbcast = format!("sbcast -j{} -f --compress=none -s 64k", allocate());
    for name in ["new", "old"] {
        let full = run(&format!("{sbcast} big {DIRECTORY}/{name}")).fails();
        assert_contains(&full.stderr, "No space left");
        assert_eq!(listing(), "old 4");
    }
    // As under stock, the old and the new need not fit side by side.
    for _ in 0..2 {
        out(&format!("head -c 700k /dev/urandom >most; {sbcast} most {DIRECTORY}/old"));
        out(&format!("cmp most {DIRECTORY}/old"));
    }
}

/// The old program and its libraries stay a pair.
fn when_libraries_were_to_follow() {
    start(Cluster::new(1).set("BcastExclude", "none"));
    let job = allocate();
    out(&format!("sbcast -j{job} --send-libs /bin/true {DIRECTORY}/program"));
    let before = listing();
    assert_contains(&before, "program_libs/libc.so");
    out("cp /bin/true large; truncate -s 100M large");
    for name in ["program", "other"] {
        let job = allocate();
        let writer = cut_short(job, &format!("-f --send-libs large {DIRECTORY}/{name}"));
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
        let writer = cut_short(job, &format!("big {DIRECTORY}/copy"));
        // A block may still have been on its way, and would lengthen what cp has written.
        stop(&writer);
        out(&format!("job={job}; {again} small {DIRECTORY}/copy"));
        kill(writer.pid, Signal::KILL);
        out(&format!("scancel {job}"));
        job.wait_state("CANCELLED");
        until_eq(|| processes("slurmstepd"), []);
        assert_eq!(listing(), "copy 4");
        out(&format!("rm {DIRECTORY}/copy"));
    }
}

fn force_keeps_links_owners_and_mounts() {
    start(Cluster::new(1));
    let job = allocate();
    out(&format!(
        "cd {DIRECTORY}; for name in target linked source mounted; do echo older >$name; done
        ln -s target symbolic; ln linked hard"
    ));
    root(&format!(
        "cd {DIRECTORY}; echo older >roots; chmod 666 roots; mount --bind source mounted"
    ));
    for (name, same) in
        [("symbolic", "target"), ("hard", "linked"), ("mounted", "source"), ("roots", "roots")]
    {
        out(&format!("sbcast -j{job} -f small {DIRECTORY}/{name}; cmp small {DIRECTORY}/{same}"));
    }
    assert_eq!(out(&format!("stat -c %U {DIRECTORY}/roots")), "root");

    // Such a file is overwritten in place, so all that can be done is to empty it.
    let writer = cut_short(job, &format!("-f big {DIRECTORY}/hard"));
    out(&format!("scancel {job}"));
    wait_writer_gone(&writer);
    assert_eq!(listing(), "hard 0\nlinked 0\nmounted 4\nroots 4\nsource 4\nsymbolic 6\ntarget 4");
}

fn a_second_try_needs_no_force() {
    let cluster = start(Cluster::new(1));
    let job = allocate();
    cut_short(job, &format!("big {DIRECTORY}/copy"));
    out(&format!("sbcast -j{job} small {DIRECTORY}/copy"));
    out(&format!("scancel {job}"));
    cluster.wait_no_steps();
    assert_eq!(listing(), "copy 4");
}

/// Stops an sbcast of `data` until its part has a hidden name, and `meanwhile` has run.
fn stall(job: Job, flags: &str, meanwhile: impl FnOnce()) -> Finished {
    let flags = format!("-j{job} {flags} --compress=none -s 512");
    let sbcast = spawn(&format!("exec sbcast {flags} data {DIRECTORY}/copy"));
    // It runs only for moments, so that it cannot finish unseen.
    until("it has written a block", || {
        kill(sbcast.pid(), Signal::CONT);
        std::thread::sleep(std::time::Duration::from_millis(20));
        kill(sbcast.pid(), Signal::STOP);
        listing().lines().any(|line| !line.ends_with(" 0"))
    });
    until_contains(|| sh(&format!("ls -A {DIRECTORY}")).out(), ".sbcast-");
    until("the part is hidden", || {
        std::fs::metadata(format!("{DIRECTORY}/copy")).map_or(0, |file| file.len()) == 0
    });
    meanwhile();
    kill(sbcast.pid(), Signal::CONT);
    sbcast.wait()
}

fn with_data() -> Job {
    start(Cluster::new(1));
    out("head -c 500k /dev/urandom >data");
    allocate()
}

fn a_stalled_transfer_hides_its_file_and_goes_on() {
    let (job, copy) = (with_data(), format!("{DIRECTORY}/copy"));
    // The second time there is an old file, as mktemp makes one.
    for (flags, has_old) in [("", false), ("-f", true)] {
        stall(job, flags, || assert_eq!(exists(&copy), has_old)).exits(0);
        assert_eq!(listing(), "copy 512000");
        out(&format!("cmp data {copy}; : >{copy}"));
    }
}

fn a_stalled_transfer_replaces_a_later_file_only_by_force() {
    let job = with_data();
    let overtake = || drop(out(&format!("sbcast -j{job} small {DIRECTORY}/copy")));
    assert_contains(&stall(job, "", overtake).fails().stderr, "File exists");
    assert_eq!(listing(), "copy 4");
    out(&format!("rm {DIRECTORY}/copy"));
    stall(job, "-f", overtake).exits(0);
    assert_eq!(listing(), "copy 512000");
}

/// Gives each step a `/tmp` of its own, as site plugins do.
const PRIVATE_TMP: &str = r#"
#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <sys/mount.h>
#include <slurm/spank.h>
SPANK_PLUGIN(NAME, 1);
int slurm_spank_init_post_opt(spank_t spank, int count, char **words)
{
    return spank_remote(spank) && (unshare(CLONE_NEWNS) || mount("none", "/", 0, MS_REC | MS_SLAVE, 0)
        || mount("private", "/tmp", "tmpfs", 0, "mode=1777")) ? -1 : 0;
}
"#;

fn with_private_tmp(cluster: Cluster) -> Cluster {
    spank::build("tmp", PRIVATE_TMP, "");
    spank::stack("required /plugins/tmp.so");
    cluster
}

/// A whole file arrives in the `/tmp` that the process `inside` sees, and an interrupted one goes.
fn expect_written_by(step: &str, job: Job, inside: i32) {
    let seen = || root(&format!("ls -A /proc/{inside}/root/tmp"));
    out(&format!("sbcast -j{job} small /tmp/whole"));
    for victim in [0, 1] {
        let writer = cut_short(job, "big /tmp/part");
        let parent = Process::get(writer.parent).expect("a parent");
        assert_eq!(parent.parent, stepd_of(&format!("{job}.{step}")));
        until("the part is hidden", || seen().contains(".sbcast-") && !seen().contains("part"));
        kill([writer.pid, parent.pid][victim], Signal::KILL);
        until_eq(seen, "whole");
    }
    assert_eq!(root("ls -A /tmp | grep 'whole\\|part\\|sbcast' || true"), "");
}

fn expect_written_by_batch_step() -> Job {
    let job = Job::submit("", "echo $$; exec sleep 600");
    expect_written_by("batch", job, job.wait_output("\n").trim().parse().expect("a pid"));
    job
}

fn the_writer_inherits_from_a_plugin() {
    start(with_private_tmp(Cluster::new(1)).set("PrologFlags", "Contain"));
    let job = expect_written_by_batch_step();
    // Without a batch step, the extern step stands for the job.
    out(&format!("scancel {job}; salloc --no-shell"));
    let extern_step = stepd_of("2.extern");
    let placeholder = || root(&format!("pgrep -n -P {extern_step} -x sleep || true")).parse();
    expect_written_by("extern", Job(2), retry(|| placeholder().map_err(|_| "no sleep".into())));
}

fn the_writer_inherits_from_a_plugin_inside_private_mounts() {
    needs_release(Release(24, 11)..);
    for entire in [false, true] {
        let keys = format!("EntireStepInNS={entire}");
        let cluster = with_private_tmp(private_mounts(Cluster::new(1), &keys)).start();
        out("truncate -s 100M big; echo new >small");
        let job = expect_written_by_batch_step();
        cut_short(job, "big /tmp/part");
        out(&format!("scancel {job}"));
        cluster.wait_idle();
        cluster.wait_no_steps();
        assert_eq!(root("find /tmp /var/scratch -name part -o -name '.sbcast-*'"), "");
        cluster.wipe();
        root("rm slurm-1.out");
    }
}

fn the_writer_inherits_from_pam() {
    write("/etc/pam.d/slurm", "auth required pam_permit.so\nsession required pam_namespace.so\n");
    write("/etc/security/namespace.conf", "/tmp /var/instances/ user:noinit root\n");
    root("mkdir -m 0 /var/instances");
    let cluster = start(Cluster::new(1).set("UsePAM", "yes"));
    let job = expect_written_by_batch_step();
    // This directory outlives the job.
    cut_short(job, "big /tmp/part");
    out(&format!("scancel {job}"));
    cluster.wait_idle();
    cluster.wait_no_steps();
    assert_eq!(root("ls -A /var/instances/alice"), "whole");
}
