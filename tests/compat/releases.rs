//! Each of Debian's Slurm releases, and clusters that mix them.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(batch_srun_prolog_and_cancel).on(Debian::ALL),
    test!(a_node_that_never_registered_holds_up_no_other).on(Debian::ALL),
    test!(sha3_hashes).on(&[Debian::Trixie, Debian::Testing]),
    test!(the_controller_is_upgraded_under_running_jobs)
        .on(&[Debian::Trixie])
        .with(&[Debian::Testing]),
    test!(older_clients_use_a_newer_cluster).on(&[Debian::Testing]).with(&[Debian::Trixie]),
];

fn batch_srun_prolog_and_cancel() {
    let cluster = basics::start(Cluster::new(2));
    basics::check(&cluster);
    // Under a controller newer than any that they know, our nodes speak their newest version.
    let known = release().min(Release::NEWEST_KNOWN);
    assert_matches(&cluster.field("n1", "Version"), &format!(r"^({known}|{})\.\d", release()));
}

/// The controller addresses a group at the version of its oldest member, and takes a node that
/// it has never heard from for the oldest release that it supports.
fn a_node_that_never_registered_holds_up_no_other() {
    // A round of pings takes the controller ten seconds while a node is away.
    let cluster = Cluster::new(4).set("TreeWidth", "2").set("SlurmdTimeout", "21");
    cluster.start_controller();
    let live = ["n1", "n2", "n3"];
    for node in live {
        cluster.start_node(node, "");
    }
    until_eq(|| out("sinfo -h -t idle -r -o %N"), "n[1-3]");
    // A controller without state has to ask the whole group to register.
    cluster.stop_controller(Signal::TERM);
    root("rm -r /var/lib/slurm/slurmctld/*");
    cluster.start_controller();
    until_eq(|| out("sinfo -h -t idle -r -o %N"), "n[1-3]");
    // By the time that it gives one node up, only pings have kept the others.
    cluster.stop_node("n3", Signal::KILL);
    until_eq(|| cluster.state("n3"), "down*");
    assert_eq!([cluster.state("n1"), cluster.state("n2")], ["idle"; 2]);
    assert_eq!(out("srun -N2 echo fine"), "fine\nfine");
}

fn sha3_hashes() {
    basics::check(&basics::start(Cluster::new(2).set("HashPlugin", "hash/sha3")));
}

fn the_controller_is_upgraded_under_running_jobs() {
    let newer = release_of(Debian::Testing);
    needs_to_accept(newer, release());
    let cluster = Cluster::new(2).start();
    let pids = ["n1", "n2"].map(|node| cluster.pid(node));
    let batch =
        Job::submit("-N2", "srun sh -c 'echo up; await go; exit 4'; echo step gave $?; exit 3");
    batch.wait_output("up\nup");
    let step = spawn("srun -N2 sh -c 'echo up; await go; echo down; exit 5'");
    until_eq(|| step.stdout(), "up\nup\n");

    cluster.stop_controller(Signal::TERM);
    cluster.start_controller_of(Debian::Testing);
    let new = |command: &str| sh(command).on(Debian::Testing);
    assert_matches(&new("scontrol show config").out(), &format!("^SLURM_VERSION += {newer}"));
    // The old srun: stock nodes serve none that is newer than they are.
    assert_eq!(out("srun -N2 echo beside"), "beside\nbeside");

    write("go", "");
    assert_eq!(step.wait().exits(5).stdout, "up\nup\ndown\ndown\n");
    assert_eq!(batch.wait_state("FAILED").field("ExitCode"), "3:0");
    assert_eq!(batch.field("DerivedExitCode"), "4:0");
    assert_contains(&batch.output(), "step gave 4");
    assert_eq!(Job(2).wait_state("FAILED").field("ExitCode"), "5:0");
    cluster.wait_idle();

    new("sbatch --wait -N2 -o after --wrap 'srun echo after; exit 6'").run().exits(6);
    assert_eq!(read("after"), "after\nafter\n");
    cluster.wait_idle();
    assert_eq!(["n1", "n2"].map(|node| cluster.pid(node)), pids);
}

fn older_clients_use_a_newer_cluster() {
    needs_to_accept(release(), release_of(Debian::Trixie));
    let cluster = basics::start(Cluster::new(3).set("TreeWidth", "1"));
    let old = |command: &str| sh(command).on(Debian::Trixie);
    assert_contains(&old("srun -V").out(), "24.11");
    assert_eq!(sorted_lines(&old("echo in | srun -N3 -l cat").out()), ["0: in", "1: in", "2: in"]);
    old("salloc -N2 srun sh -c 'exit 3'").run().exits(3);
    old("sbatch --wait -N2 -o batch --wrap 'srun echo fine'").out();
    assert_eq!(read("batch"), "fine\nfine\n");
    assert_contains(&old("SLURMD_NODENAME=n1 scontrol show slurmd").out(), "Slurmd PID");
    cluster.wait_idle();
}
