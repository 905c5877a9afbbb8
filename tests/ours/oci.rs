//! Containers keep their exit codes, leave nothing, and work with the other features.

use serde_json::json;
use slurmd_tests::oci::{self, BOX, CRUN, Launch, PACKAGES, RUNC, assert_nothing_left};
use slurmd_tests::spank::{self, PREPARER};
use slurmd_tests::trace::stepd_of;
use slurmd_tests::*;

use crate::check::findings;

const TRIXIE: &[Debian] = &[Debian::Trixie];

pub const TESTS: &[Test] = &[
    test!(crun_runs).installing(PACKAGES),
    test!(crun_creates_and_starts).installing(PACKAGES),
    test!(runc_runs).installing(PACKAGES),
    test!(runc_creates_and_starts).installing(PACKAGES),
    test!(containers_work_with_the_other_features).on(TRIXIE).installing(PACKAGES),
    test!(containers_nest_in_a_job_s_own_namespaces).on(&[Debian::Testing]).installing(PACKAGES),
    test!(a_container_outlives_a_switch_either_way).on(TRIXIE).installing(PACKAGES),
    test!(pmix_needs_no_writable_image).on(TRIXIE).installing(PACKAGES),
    test!(a_hung_hook_does_not_hold_the_node).installing(PACKAGES),
    test!(root_does_nothing_that_the_user_chooses).on(Debian::ALL),
    test!(a_faulty_oci_conf_fails_only_containers),
];

fn crun_runs() {
    lives_and_ends(Cluster::new(1), CRUN, Launch::Run);
}

fn crun_creates_and_starts() {
    lives_and_ends(Cluster::new(1).without_cgroups(), CRUN, Launch::CreateAndStart);
}

fn runc_runs() {
    lives_and_ends(Cluster::new(1).without_cgroups(), RUNC, Launch::Run);
}

fn runc_creates_and_starts() {
    lives_and_ends(Cluster::new(1), RUNC, Launch::CreateAndStart);
}

fn containers_nest_in_a_job_s_own_namespaces() {
    let cluster = own_namespaces(Cluster::new(1), "CLONE_NEWPID, CLONE_NEWUSER", "");
    lives_and_ends(cluster, CRUN, Launch::CreateAndStart);
}

fn lives_and_ends(cluster: Cluster, runtime: &str, launch: Launch) {
    oci::make_bundle();
    oci::configure(runtime, launch, "");
    let cluster = cluster.set("KillWait", "1").start();
    let done = run(&format!(
        "echo in | srun -n2 {BOX} sh -c 'echo $(cat /marker -) $SLURM_PROCID; exit 5'"
    ));
    assert_eq!(sorted_lines(&done.exits(5).stdout), ["boxed in 0", "boxed in 1"]);
    run(&format!("srun {BOX} /no/such/program")).fails();
    assert_contains(
        &out(&format!(
            "srun --mpi=pmi2 {BOX} bash -c 'echo cmd=init pmi_version=1 pmi_subversion=1 >&$PMI_FD; head -n1 <&$PMI_FD'"
        )),
        "rc=0",
    );
    let on_terminal = format!("srun --pty {BOX} sh -c 'echo on $(stty size); read a; exit $a'");
    let mut terminal = Terminal::open(sh(&on_terminal), 31, 97);
    terminal.wait_for("on ");
    terminal.type_in("6\n");
    assert_eq!(terminal.wait(), 6);

    let upgraded = Job::submit(
        BOX,
        "trap 'echo heard' USR1; echo up; until [ -e go ]; do sleep 0.1; done; exit 7",
    );
    let [cancelled, orphaned] = [(); 2].map(|()| Job::submit(BOX, "echo up; sleep 300"));
    for job in [upgraded, cancelled, orphaned] {
        job.wait_output("up");
    }
    install(Daemons::Tested);
    cluster.stop_node("n1", Signal::TERM);
    cluster.start_node("n1", "");
    out(&format!("scancel {cancelled}; scancel -b -s USR1 {upgraded}"));
    kill(stepd_of(&format!("{orphaned}.batch")), Signal::KILL);
    upgraded.wait_output("heard");
    write("go", "");
    assert_eq!(upgraded.wait_state("FAILED").field("ExitCode"), "7:0");
    assert_nothing_left(&cluster);
}

fn a_container_outlives_a_switch_either_way() {
    oci::make_bundle();
    oci::configure(CRUN, Launch::Run, "");
    let cluster = Cluster::new(1);
    cluster.start_controller();
    let jobs = [Daemons::Stock, Daemons::Tested].map(|daemons| {
        install(daemons);
        cluster.start_node("n1", "");
        let job = Job::submit(BOX, "echo up; until [ -e go ]; do sleep 0.1; done; exit 7");
        job.wait_output("up");
        cluster.stop_node("n1", Signal::TERM);
        job
    });
    install(Daemons::Stock);
    cluster.start_node("n1", "");
    write("go", "");
    for job in jobs {
        assert_eq!(job.wait_state("FAILED").field("ExitCode"), "7:0");
    }
    assert_nothing_left(&cluster);
}

fn pmix_needs_no_writable_image() {
    use_debians_glibc();
    oci::make_bundle();
    oci::configure(CRUN, Launch::Run, "");
    let cluster = Cluster::new(1).start();
    // The runtime makes the usual mount points.
    out(&format!("srun {BOX} true"));
    root("chown -hR root /home/alice/box/rootfs");
    let command = format!("srun --mpi=pmix {BOX} sh -c 'test -d $PMIX_SERVER_TMPDIR; echo $?'");
    assert_eq!(out(&command), "1");
    root("mkdir -p /home/alice/box/rootfs/var/lib/slurm/n1");
    assert_eq!(out(&command), "0");
    assert_nothing_left(&cluster);
}

fn a_hung_hook_does_not_hold_the_node() {
    oci::make_bundle();
    let hook = json!([{"path": "/usr/bin/sleep", "args": ["sleep", "300"]}]);
    oci::edit_bundle(|it| it["hooks"] = json!({"poststop": hook}));
    oci::configure(CRUN, Launch::CreateAndStart, "");
    let cluster = Cluster::new(1).set("KillWait", "1").set("UnkillableStepTimeout", "3").start();
    let [ended, cancelled] =
        ["exit 3", "sleep 300"].map(|end| Job::submit(BOX, &format!("echo up; {end}")));
    cancelled.wait_output("up");
    out(&format!("scancel {cancelled}"));
    assert_eq!(ended.wait_state("FAILED").field("ExitCode"), "3:0");
    cluster.wait_idle();
    until_eq(|| processes("sleep"), []);
    assert_eq!(root("find /var/lib/slurm -name 'oci-job*'"), "");
    assert_contains(&cluster.log("n1"), "a container may be left");
}

fn containers_work_with_the_other_features() {
    use_debians_glibc();
    oci::make_bundle();
    let hook = |file: &str| json!([{"path": "/usr/bin/touch", "args": ["touch", format!("/home/alice/{file}")]}]);
    oci::edit_bundle(|it| {
        it["hooks"] = json!({"prestart": hook("early"), "poststop": hook("late")});
        // The plugin has the last word on both.
        it["process"]["env"] =
            json!(["PATH=/usr/bin", "IMAGE=bundle", "PREPARED=no", "UNPREPARED=yes"]);
    });
    // libpmix takes a client's uid at its word.
    oci::edit_bundle(|it| {
        for (id, mappings) in [("uid", "uidMappings"), ("gid", "gidMappings")] {
            let own = it["linux"][mappings][0]["hostID"].clone();
            it["linux"][mappings][0]["containerID"] = own.clone();
            it["process"]["user"][id] = own;
        }
    });
    let more = "ContainerPath=/tmp/oci/%u\nMountSpoolDir=/spool\nDisableHooks=prestart\n";
    oci::configure(CRUN, Launch::Run, more);
    write(
        "/etc/slurm/oci.conf",
        &read("/etc/slurm/oci.conf").replace(" run ", " run --preserve-fds 1 "),
    );
    compile("pmi2", include_str!("../programs/pmi2_ranks.c"), "-lpmi2");
    let headers = "-isystem /usr/lib/$(gcc -print-multiarch)/pmix2/include";
    compile("pmix", include_str!("../programs/pmix_ranks.c"), &format!("{headers} -lpmix"));
    spank::build("preparer", PREPARER, "");
    spank::stack("required /plugins/preparer.so");
    root("install -d -m 1777 /var/private");
    script("/opt/callback", "true");
    let cluster = private_mounts(confined(Cluster::new(2), "ConstrainRAMSpace=yes"), "");
    let prolog = script("/opt/prolog", "echo export SEEN=$IMAGE");
    let cluster = cluster.managed().set("MpiDefault", "pmi2").set("TaskProlog", prolog).start();

    let job = Job::submit(
        "-N2 -n4",
        &format!(
            "PREPARED=yes srun -N1 -n1 --mpi=none {BOX} sh -c 'echo $SEEN $PREPARED $UNPREPARED $(ls /spool)'
            srun {BOX} ./pmi2 exchange
            srun --mpi=pmix {BOX} ./pmix collect sum fence 2>&1 | grep -v ^hwloc
            until [ -z \"$(ls /tmp/oci/alice)\" ]; do sleep 0.1; done
            srun -N1 -n1 --mem=50 {BOX} sh -c 'head -c 500M /dev/zero | tail'"
        ),
    );
    let output = job.wait_output("Out Of Memory");
    let start =
        "bundle yes config.json\n4 ranks (vector,(0,2,2))\n".to_owned() + &"sum 60\n".repeat(4);
    assert!(output.starts_with(&start), "{output}");
    // The runtime's mount points for PMIx.
    out("rmdir box/rootfs/tmp/oci/alice/*");
    assert_nothing_left(&cluster);
    assert_eq!((exists("/tmp/oci"), exists("early")), (false, false));
    assert_eq!(out("stat -c %U late"), "alice");
}

fn root_does_nothing_that_the_user_chooses() {
    script(
        "/opt/runtime",
        r#"printf '[%s]' $(id -un) "$@" >>/home/alice/calls; echo >>/home/alice/calls"#,
    );
    let configure = |path: &str| {
        let commands = "RunTimeRun=\"/opt/runtime %r '%Z' %@\"\nRunTimeKill=\"/opt/runtime kill %p\"\n\
            RunTimeDelete=\"/opt/runtime delete %r %t\"";
        write("/etc/slurm/oci.conf", &format!("{commands}\nContainerPath={path}\n"));
    };
    configure("/home/%u/spool");
    let cluster = Cluster::new(1).start();
    let odd = "/home/alice/a b;$(touch c)";
    out(&format!("mkdir '{odd}'; echo '{{\"root\": {{\"path\": \"fs\"}}}}' >'{odd}/config.json'"));
    out(&format!("cd '{odd}'; srun --container='{odd}' /bin/echo \"it's\" '`d`'"));
    cluster.wait_no_steps();
    assert_eq!(
        read("calls"),
        format!("[alice][{odd}/fs][{odd}][/bin/echo][it's][`d`]\n[alice][delete][{odd}/fs][0]\n")
    );
    assert_eq!(out("ls -A spool; stat -c %U spool"), "alice");

    root(&format!("install -d -m 700 /opt/closed; cp '{odd}/config.json' /opt/closed"));
    let said = run("srun --container=/opt/closed true").exits(1).stderr;
    assert_contains(
        &said,
        "cannot start the container: \"/opt/closed/config.json\": Permission denied",
    );
    out(&format!("cp -r '{odd}' /tmp/planted"));
    let said = run("srun -D /opt/closed --container=planted true").exits(1).stderr;
    assert_contains(&said, "cannot start the container: \"/opt/closed\": Permission denied");
    cluster.wait_no_steps();
    root("mkdir /opt/roots");
    out("rmdir spool; ln -s /opt/roots spool");
    let job = Job::submit(&format!("--container='{odd}'"), "true").wait_state("FAILED");
    assert_matches(&job.output(), "container setup failed: .*spool/oci-job.*Permission denied");
    assert_eq!(root("ls -A /opt/roots"), "");
    cluster.wait_idle();
}

fn a_faulty_oci_conf_fails_only_containers() {
    oci::configure("no-runtime", Launch::Run, "EnvExclude=(\n");
    let cluster = Cluster::new(1).start();
    let fault = "/etc/slurm/oci.conf:5: no regular expression";
    assert_contains(&run(&format!("srun {BOX} touch ran")).exits(1).stderr, fault);
    assert_eq!((out("srun echo fine").as_str(), exists("ran")), ("fine", false));
    assert_contains(&cluster.log("n1"), fault);
    assert_contains(&findings("slurmd -N n1", 1), &format!("problem config: {fault}"));
    oci::configure("no-runtime", Launch::Run, "");
    assert_contains(&findings("slurmd -N n1", 1), "the OCI runtime no-runtime cannot be found");
}
