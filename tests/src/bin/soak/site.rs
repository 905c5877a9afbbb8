//! A cluster whose nodes each have a network link and a spool disk of their own.

use slurmd_tests::*;

pub const NODES: [&str; 2] = ["n1", "n2"];
/// One line for each start and end of a script: `<job> <node> <what>`.
pub const EVENTS: &str = "/var/log/events";
/// The controller's record of ended jobs.
pub const ENDINGS: &str = "/var/lib/slurm/slurmctld/ended";

const NETWORK: &str = "
    ip link add switch type bridge
    ip address add 10.9.0.254/24 dev switch
    ip link set switch up
    echo 10.9.0.254 ctl >/etc/hosts
    for n in 1 2; do
        ip netns add n$n
        ip link add to-n$n type veth peer name eth0 netns n$n
        ip link set to-n$n master switch up
        ip -n n$n address add 10.9.0.$n/24 dev eth0
        ip -n n$n link set eth0 up
        ip -n n$n link set lo up
        mount --mkdir -t tmpfs -o size=32m,mode=755 spool /var/lib/slurm/n$n
    done";

pub struct Site(pub Cluster);

impl Site {
    pub fn start() -> Self {
        root(&format!("set -e; {NETWORK}; install -m 666 /dev/null {EVENTS}"));
        script("/usr/bin/note", &format!("echo $SLURM_JOB_ID $SLURMD_NODENAME $1 >>{EVENTS}"));
        let cluster = confined(Cluster::new(2), "ConstrainRAMSpace=yes")
            .node_keys("CPUs=8 NodeAddr=10.9.0.[1-2]")
            .set("SlurmctldHost", "ctl(10.9.0.254)")
            .set("JobAcctGatherType", "jobacct_gather/cgroup")
            .set("PrologFlags", "Contain")
            .set("Prolog", script("/opt/prolog", "exec /usr/bin/note prolog"))
            .set("Epilog", script("/opt/epilog", "exec /usr/bin/note epilog"))
            .set("JobRequeue", "0")
            .set("MinJobAge", "10")
            .set("JobCompType", "jobcomp/filetxt")
            .set("JobCompLoc", ENDINGS);
        cluster.start_controller();
        let site = Self(cluster);
        NODES.into_iter().for_each(|node| site.start_node(node));
        site.0.wait_idle();
        site
    }

    pub fn start_node(&self, node: &str) {
        root(&format!("nsenter --net=/run/netns/{node} slurmd -N {node}"));
    }
}
