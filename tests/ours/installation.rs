//! What slurmd learns from the Slurm that is installed.

use slurmd_tests::*;

use crate::cgroups::unified_cluster;
use crate::check::findings;

pub const TESTS: &[Test] = &[
    test!(each_path_is_shown_with_its_source).on(Debian::ALL),
    test!(a_newer_slurm_warns_and_none_is_no_fault).on(&[Debian::Trixie]),
    test!(a_slurmd_under_a_prefix_reads_that_configuration),
    test!(a_hung_prefix_holds_up_neither_version_nor_start),
    test!(nodes_that_share_cgroups_spare_each_other),
    test!(nodes_that_share_a_unified_tree_spare_each_other),
];

const REMOVE_SLURM: &str = "rm /usr/lib/*/slurm-wlm/{auth_*,cgroup_v2}.so";

fn each_path_is_shown_with_its_source() {
    Cluster::new(1).start_controller();
    let installed = out("sinfo -V | cut -d' ' -f2");
    assert_matches(&out("slurmd --version"), &format!(r"^slurmd-rs {installed} \(slurmd-rs \d"));
    let found = findings("slurmd -N n1", 0);
    for line in [
        &format!("Slurm {installed} is installed, from /usr/lib/.*/auth_munge.so"),
        "its default configuration is /etc/slurm/slurm.conf, from .*/libslurmfull.so",
        "it is a multiple-slurmd build",
        "PluginDir is /usr/lib/[^:]*/slurm-wlm:",
        "munged's socket is /run/munge/munge.socket.2, from .*/libmunge.so.2",
    ] {
        assert_matches(&found, &format!("^ok installation: {line}"));
    }
    let keys = "PluginDir=/own\nAuthInfo=socket=/own/socket";
    write("/etc/slurm/own.conf", &format!("{}{keys}\n", read(CONF)));
    let found = findings("SLURMD_LIBPMIX=/own/pmix slurmd -N n1 -f /etc/slurm/own.conf", 1);
    assert_contains(&found, "PluginDir is /own: from /etc/slurm/own.conf:");
    assert_contains(&found, "munged's socket is /own/socket, from /etc/slurm/own.conf:");
    assert_contains(&found, "libpmix is /own/pmix, from SLURMD_LIBPMIX");
}

fn a_newer_slurm_warns_and_none_is_no_fault() {
    Cluster::new(1).start_controller();
    compile("newer", "const unsigned plugin_version = 0x280501;", "-shared -fPIC");
    root(&format!("{REMOVE_SLURM}; install -D newer /opt/slurm/lib64/slurm/auth_munge.so"));
    assert_contains(&out("slurmd -V"), "slurmd-rs 40.05.1 ");
    assert_matches(&findings("slurmd -N n1", 0), "^warning installation: Slurm 40.05.1 .* newer");
    root("rm -r /opt/slurm");
    assert_matches(&out("slurmd -V"), r"^slurmd-rs 2\d\.\d\d\.0 ");
    assert_matches(&findings("slurmd -N n1", 0), "^ok installation: no Slurm is found");
}

fn a_slurmd_under_a_prefix_reads_that_configuration() {
    Cluster::new(1).start_controller();
    root(
        "mkdir -p /apps/sbin; cp -L /usr/sbin/slurm{,step}d /apps/sbin; cp -r /etc/slurm /apps/etc",
    );
    let found = findings("/apps/sbin/slurmd -N n1", 0);
    assert_matches(&found, r"^ok config: /apps/etc/slurm.conf:\d+ describes");
    let found = findings(&format!("SLURM_CONF={CONF} /apps/sbin/slurmd -N n1"), 0);
    assert_matches(&found, &format!(r"^ok config: {CONF}:\d+ describes"));
}

fn a_hung_prefix_holds_up_neither_version_nor_start() {
    let cluster = Cluster::new(1);
    cluster.start_controller();
    root("mkdir /apps; ln -s /deaf/slurm.conf /apps/slurm.conf");
    let _deaf = DeafMount::new("/deaf");
    assert_matches(&out("SLURM_CONF=/apps/slurm.conf slurmd -V"), r"^slurmd-rs 2\d\.\d\d\.0 ");
    write("/etc/slurm/own.conf", &format!("{}PluginDir=/deaf/slurm\n", read(CONF)));
    cluster.start_node("n1", "-f /etc/slurm/own.conf");
    cluster.wait_idle();
    assert_contains(&cluster.log("n1"), "the search for the installed Slurm does not answer");
    assert_eq!(out("srun echo up"), "up");
}

fn nodes_that_share_cgroups_spare_each_other() {
    share(confined(Cluster::new(2), ""));
}

fn nodes_that_share_a_unified_tree_spare_each_other() {
    share(unified_cluster(2).0);
}

fn share(cluster: Cluster) {
    cluster.start_controller();
    // As in a build without --enable-multiple-slurmd.
    root("sed -i 's/%s_%s[.]scope/%s-%s.scope/' /usr/lib/*/slurm-wlm/cgroup_v2.so");
    let home = |node: &str| out(&format!("srun -w {node} grep -m1 job_ /proc/self/cgroup"));
    cluster.nodes().iter().for_each(|node| cluster.start_node(node, ""));
    cluster.wait_idle();
    assert_matches(&home("n1"), "/slurm(stepd.scope)?/");
    let job = Job::submit("-w n1", "echo up; await go");
    job.wait_output("up");
    // The first keeps its home while its slurmd is away.
    cluster.nodes().iter().for_each(|node| cluster.stop_node(node, Signal::TERM));
    cluster.nodes().iter().rev().for_each(|node| cluster.start_node(node, ""));
    assert_matches(&home("n2"), "/(slurm_n2|n2_slurmstepd.scope)/");
    assert_contains(&cluster.log("n2"), "is n1's, so this node uses");
    write("go", "");
    job.wait_state("COMPLETED");
    assert_matches(&home("n1"), "/slurm(stepd.scope)?/");
}
