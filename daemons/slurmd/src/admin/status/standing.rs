//! Where a job stands and what keeps it there, read from its machine and the node gate.

use slurmd_link::{EndingStage, Identity, PrologState, Report, Role};

use super::report::{Awaited, JobStage, Step, StepStage, Time, Wait};
use crate::job::Job;
use crate::node::Node;

/// Such as `0`, `batch` or `epilog`.
pub fn step_name(work: &Identity) -> String {
    work.to_string().split_once('.').unwrap_or_default().1.into()
}

/// Unknown for a step that was taken up from stock and has not answered yet.
pub fn owner(job: &Job) -> Option<u32> {
    let owed = job.record().epilog_owed.as_ref().map(|owed| owed.uid);
    job.works().map(|work| work.identity.uid).chain(owed).find(|uid| *uid != u32::MAX)
}

pub fn stage(node: &Node, job: &Job) -> JobStage {
    let record = job.record();
    let gave_up = record.owed.iter().any(|report| matches!(report, Report::LaunchFailed { .. }));
    // The record does not keep a suspension across a restart.
    let was_suspended = || {
        node.timelines.borrow().get(record.job).is_some_and(|old| old.stage == JobStage::Suspended)
    };
    match record.ending.as_ref().map(|ending| ending.stage) {
        Some(EndingStage::Ordered | EndingStage::Signalled { .. }) => JobStage::Ending,
        Some(EndingStage::Epilog) => JobStage::Epilog,
        Some(EndingStage::Over { .. }) if !record.owed.is_empty() => JobStage::Reporting,
        Some(EndingStage::Over { .. }) => JobStage::Ended,
        None if !job.has_live_run() && !job.has_works() => JobStage::Ended,
        None if gave_up || record.prolog == PrologState::Failed => JobStage::Failed,
        None if record.hold.is_some() => JobStage::Held,
        None if job.is_in_prolog() => JobStage::Prolog,
        None if job.is_suspended().unwrap_or_else(was_suspended) => JobStage::Suspended,
        None => JobStage::Running,
    }
}

/// `steps` is what its slurmstepds have said. Other jobs are named only if `privileged`.
pub fn wait(node: &Node, job: &Job, steps: &[Step], privileged: bool) -> Option<Wait> {
    let jobs = node.jobs.borrow();
    let (record, gate) = (job.record(), &jobs.gate);
    let reboot = || Wait::new(Awaited::Reboot, "the node to reboot or change its features");
    let controller = |to: &str| Wait::new(Awaited::Controller, format!("the controller to {to}"));
    let script = |role: Role, name: &str| {
        let work = job.works().find(|work| work.identity.role == role)?;
        let own = steps.iter().find(|step| step.step == name).and_then(|step| step.wait.clone());
        Some(match work.started {
            true => own.unwrap_or_else(|| Wait::new(Awaited::Script, format!("its {name}"))),
            false if gate.closed => reboot(),
            false => Wait::new(Awaited::OtherJobs, "other jobs' scripts, under PrologFlags=Serial"),
        })
    };
    let stuck = steps.iter().find_map(|step| step.wait.as_ref().filter(|w| w.is(Awaited::Stepd)));
    Some(match stage(node, job) {
        _ if stuck.is_some() => return stuck.cloned(),
        JobStage::Held if record.hold.is_some_and(|hold| hold.asking) => {
            controller("say which jobs are still alive")
        }
        JobStage::Held if gate.closed => reboot(),
        JobStage::Held if privileged => {
            let leaving: Vec<_> = gate.departing().map(|job| job.to_string()).collect();
            let text = format!("the scripts of jobs that are leaving: {}", leaving.join(", "));
            Wait::new(Awaited::OtherJobs, text)
        }
        JobStage::Held => Wait::new(Awaited::OtherJobs, "the scripts of jobs that are leaving"),
        JobStage::Prolog => script(Role::Prolog, "prolog")
            .unwrap_or_else(|| Wait::new(Awaited::Steps, "its extern step to start")),
        JobStage::Failed => controller("requeue or cancel the job"),
        JobStage::Ending => steps_to_end(job, steps)?,
        JobStage::Epilog => script(Role::Epilog, "epilog")?,
        JobStage::Reporting => controller("take the report of the job's end"),
        _ if !record.owed.is_empty() => controller("take the report of the prolog's end"),
        _ => return None,
    })
}

fn steps_to_end(job: &Job, steps: &[Step]) -> Option<Wait> {
    let alive = || steps.iter().filter(|step| step.stage != StepStage::Held);
    if let Some(wait) = alive().find_map(|step| step.wait.clone()) {
        return Some(wait);
    }
    let steps = match alive().count() {
        0 => return None,
        1 => format!("step {}", alive().next()?.step),
        count => format!("{count} steps"),
    };
    let deadline = match job.record().ending.as_ref()?.stage {
        EndingStage::Signalled { kill_at } if Time(kill_at) > Time::now() => {
            format!("; SIGKILL follows in {} s", Time(kill_at).since(Time::now()).as_secs() + 1)
        }
        _ => String::new(),
    };
    Some(Wait::new(Awaited::Steps, format!("{steps} to end{deadline}")))
}
