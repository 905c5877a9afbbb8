//! A cluster whose nodes each have a network link and a spool disk of their own, and share three
//! mounts and a clock.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::NEWER;
use crate::*;

pub const NODES: [&str; 8] = ["n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8"];
/// Its slurmd is never killed or upgraded, so that whatever it leaks adds up.
pub const ELDER: &str = NODES[0];
/// One line for each start and end of a script: `<job> <node> <what>`.
pub const EVENTS: &str = "/var/log/events";
/// The controller's record of ended jobs.
pub const ENDINGS: &str = "/var/lib/slurm/slurmctld/ended";

const NETWORK: &str = "
    ip link add switch type bridge
    ip address add 10.9.0.254/24 dev switch
    ip link set switch up
    echo 10.9.0.254 ctl >/etc/hosts
    for node in $nodes; do
        ip netns add $node
        ip link add to-$node type veth peer name eth0 netns $node
        ip link set to-$node master switch up
        ip -n $node address add 10.9.0.${node#n}/24 dev eth0
        ip -n $node link set eth0 up
        ip -n $node link set lo up
    done";

pub struct Site {
    pub cluster: Cluster,
    pub has_newer_controller: Cell<bool>,
    pub disks: BTreeMap<&'static str, SpoolDisk>,
    /// The cgroup of each node's daemons and jobs, where the sandbox has that controller.
    pub pids: BTreeMap<&'static str, String>,
    pub log: Share,
    pub tmp_fs: Share,
    pub plug_stack: Share,
    pub clock: Clock,
}

/// The shell command that adds a line to the events.
pub fn note(what: &str) -> String {
    format!("echo $SLURM_JOB_ID $SLURMD_NODENAME {what} >>{EVENTS}")
}

impl Site {
    pub fn start() -> Self {
        let (nodes, count) = (NODES.join(" "), NODES.len().try_into().expect("a few nodes"));
        root(&format!("set -e; nodes='{nodes}'; {NETWORK}; install -m 666 /dev/null {EVENTS}"));
        let cluster = confined(Cluster::new(count), "ConstrainRAMSpace=yes")
            .node_keys(&format!("CPUs=8 NodeAddr=10.9.0.[1-{count}]"))
            .set("SlurmctldHost", "ctl(10.9.0.254)")
            .auto_resuming()
            .set("SlurmdLogFile", "/share/log/%n.log")
            .set("TmpFS", "/share/tmp")
            .set("PlugStackConfig", "/share/spank/plugstack.conf")
            .set("JobAcctGatherType", "jobacct_gather/cgroup")
            .set("PrologFlags", "Contain")
            .set("Prolog", script("/opt/prolog", &note("prolog")))
            .set("Epilog", script("/opt/epilog", &note("epilog")))
            .set("JobRequeue", "0")
            // The controller holds a job that it could not launch for as long.
            .set("AuthInfo", "cred_expire=15")
            .set("MinJobAge", "10")
            .set("JobCompType", "jobcomp/filetxt")
            .set("JobCompLoc", ENDINGS)
            // Else the first nodes get nearly all jobs.
            .set("SelectTypeParameters", "CR_Core_Memory,CR_LLN");
        let site = Self {
            cluster,
            has_newer_controller: false.into(),
            disks: NODES.map(|node| (node, SpoolDisk::mount(node))).into(),
            pids: NODES.into_iter().filter_map(|node| Some((node, pids_cgroup(node)?))).collect(),
            log: Share::new(LOGS, "/share/log"),
            tmp_fs: Share::new("/export/tmp", "/share/tmp"),
            plug_stack: Share::new("/export/spank", "/share/spank"),
            clock: Clock::build(),
        };
        site.start_controller();
        NODES.into_iter().for_each(|node| site.start_node(node));
        site.cluster.wait_idle();
        site
    }

    pub fn start_node(&self, node: &str) {
        let join = self.pids.get(node).map(|group| format!("echo $$ >{group}/cgroup.procs;"));
        let (join, clock) = (join.unwrap_or_default(), Clock::PREFIX);
        root(&format!("{join} nsenter --net=/run/netns/{node} {clock} slurmd -N {node}"));
    }

    pub fn expect_answer(&self, node: &str) {
        let address = (&*node.replace('n', "10.9.0."), self.cluster.port(node));
        assert_contains(&observe::http(address, "GET /healthz HTTP/1.1\r\n\r\n"), " 204 ");
    }

    pub fn start_controller(&self) {
        match self.has_newer_controller.get() {
            true => self.cluster.start_controller_of(NEWER),
            false => self.cluster.start_controller(),
        }
    }
}
