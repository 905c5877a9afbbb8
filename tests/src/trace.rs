//! What ran on a node and in which order, and holding it at a chosen point.
//!
//! `stage NAME [CODE]` is a command for jobs and site scripts. In job 7 it notes `NAME:7(`, waits
//! for any [`hold`] on it, notes `NAME:7)` and exits with the code.

use std::fs::File;

use rustix::fs::{FlockOperation, flock};
use slurmd_link::{Record, Spool};

use crate::wait::retry;
use crate::{Cluster, Job, Process, Signal, processes, read, root, script, until_eq};

/// The key of the `NodeRecord` in the spool.
pub const NODE_RECORD: &str = "this";
const DIRECTORY: &str = "/run/trace";
const ENDED_JOBS: &str = "/var/lib/slurm/slurmctld/ended";
const STAGE: &str = r#"
node=${SLURMD_NODENAME:-n1} stage=$1${SLURM_JOB_ID:+:$SLURM_JOB_ID}
echo "$node $stage(" >>/run/trace/events
for hold in /run/trace/hold-{"$1","$stage","$stage@$node"}; do
    [ ! -e "$hold" ] || flock --shared "$hold" true
done
echo "$node $stage)" >>/run/trace/events
exit "${2:-0}""#;

impl Cluster {
    /// Provides `stage`, and makes the stages `prolog` and `epilog` the site's scripts.
    pub fn traced(self) -> Self {
        root(&format!("mkdir -p {DIRECTORY} && install -m 666 /dev/null {DIRECTORY}/events"));
        script("/usr/bin/stage", STAGE);
        self.set("Prolog", script("/opt/prolog", "exec /usr/bin/stage prolog"))
            .set("Epilog", script("/opt/epilog", "exec /usr/bin/stage epilog"))
            .set("JobCompType", "jobcomp/filetxt")
            .set("JobCompLoc", ENDED_JOBS)
    }
}

#[must_use]
pub struct Hold(File);

/// Keeps a stage from ending: `prolog` in all jobs, `prolog:7` in one, `prolog:7@n1` on one node.
pub fn hold(stage: &str) -> Hold {
    let file = File::create(format!("{DIRECTORY}/hold-{stage}")).expect("a traced cluster");
    flock(&file, FlockOperation::LockExclusive).expect("lock a hold");
    Hold(file)
}

impl Hold {
    pub fn release(self) {
        flock(&self.0, FlockOperation::Unlock).expect("unlock a hold");
    }
}

pub fn events(node: &str) -> Vec<String> {
    let all = read(format!("{DIRECTORY}/events"));
    all.lines()
        .filter_map(|line| Some(line.strip_prefix(node)?.strip_prefix(' ')?.into()))
        .collect()
}

pub fn events_of(node: &str, job: Job) -> Vec<String> {
    let mut found = events(node);
    found.retain(|event| event.trim_end_matches(['(', ')']).ends_with(&format!(":{job}")));
    found
}

#[track_caller]
pub fn wait_event(node: &str, event: &str) {
    retry(|| match events(node) {
        seen if seen.iter().any(|seen| seen == event) => Ok(()),
        seen => Err(format!("no {event} on {node}, only {seen:?}")),
    });
}

/// The events of stages that each end before the next begins.
pub fn in_turn(stages: &str) -> Vec<String> {
    stages.split_whitespace().flat_map(|stage| [format!("{stage}("), format!("{stage})")]).collect()
}

/// Waits until exactly these stages of the job have run on the node, in turn.
#[track_caller]
pub fn expect_stages(node: &str, job: Job, stages: &str) {
    let stages: String = stages.split(' ').map(|stage| format!("{stage}:{job} ")).collect();
    until_eq(|| events_of(node, job), in_turn(&stages));
}

/// Gives what must not happen yet the time to happen.
#[track_caller]
pub fn expect_standstill(node: &str) {
    let before = events(node);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(events(node), before);
}

impl Job {
    /// Waits for the end, which must be the only one that the controller has on record.
    #[track_caller]
    pub fn ends_once(self, state: &str, exit_code: &str) {
        assert_eq!(self.wait_state(state).field("ExitCode"), exit_code, "job {self}");
        assert_eq!(self.field("Restarts"), "0", "job {self} was requeued");
        until_eq(|| read(ENDED_JOBS).matches(&format!("JobId={self} ")).count(), 1);
    }
}

/// The slurmstepd of a step such as `7.0` or `7.batch`, or of our `7.prolog`.
#[track_caller]
pub fn stepd_of(step: &str) -> i32 {
    retry(|| {
        let all = processes("slurmstepd");
        let is_forked = |stepd: &Process| all.iter().any(|other| other.pid == stepd.parent);
        let found = all.iter().find(|p| p.args.contains(&format!("[{step}]")) && !is_forked(p));
        found.map(|stepd| stepd.pid).ok_or_else(|| format!("no slurmstepd of {step}: {all:?}"))
    })
}

/// Changes a record in the spool, between a stop and a start of the node's slurmd.
#[track_caller]
pub fn edit_record<R: Record>(cluster: &Cluster, node: &str, key: &R::Key, edit: impl Fn(&mut R)) {
    cluster.stop_node(node, Signal::TERM);
    let spool = open_spool(node);
    let mut record = spool.load(key).expect("a sound record").expect("a record");
    edit(&mut record);
    spool.store(key, &record).expect("store a record");
    cluster.start_node(node, "");
}

pub(crate) fn open_spool(node: &str) -> Spool {
    Spool::open(format!("/var/lib/slurm/{node}").as_ref(), node).expect("a spool")
}

/// The directory of our slurmd's records.
pub fn spool(node: &str) -> String {
    format!("/var/lib/slurm/{node}/slurmd-rs.{node}")
}
