//! Clusters and programs for the tests of PMIx.

use crate::{Cluster, Daemons, append, compile, out, root};

/// Starts the controller, and `n1`, `n2` and so on from these daemons. Stock's PMIx server and Open
/// MPI need each node to have a host name and temporary directories of its own.
#[track_caller]
pub fn start(cluster: Cluster, daemons: &[Daemons]) -> Cluster {
    // Only the backfill scheduler starts a heterogeneous job.
    let cluster = cluster
        .set("SchedulerParameters", "batch_sched_delay=0,sched_min_interval=0,bf_interval=1");
    // Nodes that are named as their hosts would all use the same cgroups.
    let cluster = cluster.set("ProctrackType", "proctrack/linuxproc");
    cluster.start_controller();
    for (node, daemons) in cluster.nodes().iter().zip(daemons) {
        let directory = daemons.directory();
        append("/etc/hosts", &format!("127.0.0.1 {node}\n"));
        root(&format!(
            "cd /; setsid -f unshare --mount --uts sh -ec 'hostname {node}
                mount -t tmpfs tmp /tmp; mount -t tmpfs shm /dev/shm
                exec {directory}/slurmd -d {directory}/slurmstepd -D -N {node}' &>> /var/log/slurm/{node}.stderr"
        ));
    }
    let headers = "-isystem /usr/lib/$(gcc -print-multiarch)/pmix2/include";
    compile("ranks", include_str!("../programs/pmix_ranks.c"), &format!("{headers} -lpmix"));
    cluster.wait_idle();
    cluster
}

/// Builds `allreduce`, and has Open MPI use the loopback network, which is all that there is.
#[track_caller]
pub fn build_allreduce() {
    compile("allreduce", include_str!("../programs/open_mpi_sum.c"), "-fPIC -l:libmpi.so.40");
    out("mkdir -p .openmpi .prte
        printf 'pml=ob1\\nbtl=self,sm,tcp\\nbtl_tcp_if_include=lo\\nmpi_yield_when_idle=1\\n' > .openmpi/mca-params.conf");
}

/// Runs a command that starts `ranks` with one `sum` among its orders, and checks every rank's.
#[track_caller]
pub fn assert_sums(ranks: usize, command: &str) {
    let sum = format!("sum {}", ranks * (ranks - 1) * 5);
    assert_eq!(out(command).lines().collect::<Vec<_>>(), vec![sum; ranks], "{command}");
}
