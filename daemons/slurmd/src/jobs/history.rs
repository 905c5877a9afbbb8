//! Putting what happens to a job into its timeline and the node's totals.
//!
//! The table of jobs is borrowed while most of this runs.

use slurmd_link::{EndingKind, Identity, Report, Role, Verdict};
use slurmd_log::printable;
use slurmd_wire::{ReturnCode, signal};

use super::report::{Entry, Happening, JobStage, Time};
use super::standing::{owner, stage, step_name};
use super::timeline::{Change, Timelines};
use crate::http::metrics::{self, Failure};
use crate::job::{Action, EndOrder, EndVerdict, Event, Job, is_script};
use crate::node::Node;

const LONGEST_TEXT: usize = 400;

/// Call once the jobs that an earlier slurmd left are in the table, and before any of them moves.
pub fn take_up(node: &Node) {
    node.timelines.replace(Timelines::load(node.spool.folder()));
    let jobs = node.jobs.borrow();
    let unended = node.timelines.borrow().unended();
    for job in unended.into_iter().filter(|job| jobs.get(*job).is_none()) {
        note(node, job, None, Happening::Ended, "the job was gone when slurmd started");
        enter(node, job, JobStage::Ended);
    }
    for job in jobs.all().filter(|job| stage(node, job) != JobStage::Ended) {
        let text =
            concat!("slurmd-rs ", env!("CARGO_PKG_VERSION"), " started, and took the job up");
        note(node, job.record().job, None, Happening::TakenUp, text);
    }
}

/// Call before the job handles the event.
pub fn event(node: &Node, job: &Job, event: &Event) {
    let id = job.record().job;
    let tell = |event, text: &str| note(node, id, None, event, text);
    match event {
        Event::PrologDue { identity, arrival, .. } => {
            set_owner(node, id, identity.uid);
            metrics::record(node, |totals| totals.count_job());
            match arrival.restarts {
                0 => tell(Happening::Arrived, "the job arrived"),
                count => tell(
                    Happening::Arrived,
                    &format!("the job arrived for run {}", u32::from(count) + 1),
                ),
            }
        }
        Event::End(order) if job.judge(order) == EndVerdict::First => {
            tell(Happening::Ordered, &format!("the job is to end{}", why(order)))
        }
        Event::Unlaunchable { code } => {
            metrics::record(node, |totals| totals.count_failure(Failure::Launch));
            tell(Happening::Failed, &format!("the job cannot start here: {}", ReturnCode(*code)))
        }
        Event::Suspended(true) => tell(Happening::Suspended, "the job is suspended"),
        Event::Suspended(false) => tell(Happening::Resumed, "the job is resumed"),
        Event::Resized { mib, .. } => {
            tell(Happening::Resized, &format!("the job's memory is lowered to {mib} MiB"))
        }
        Event::Finished { serial, .. } => {
            if let Some(step) = job.identity(*serial).filter(|work| !is_script(work.role)) {
                note_step(node, &step, Happening::Gone, "its slurmstepd is done");
            }
        }
        Event::Acknowledged(report) => {
            let what = match report {
                Report::PrologEnded { .. } => "the prolog's end",
                Report::PrologFailed => "the prolog's failure",
                Report::LaunchFailed { .. } => "the failed launch",
                Report::EpilogEnded { .. } => "the job's end",
            };
            if job.record().owed.contains(report) {
                tell(Happening::Reported, &format!("the controller knows of {what}"))
            }
        }
        _ => {}
    }
}

fn why(order: &EndOrder) -> &'static str {
    match order.ending.reason {
        _ if order.ending.kind == EndingKind::Abort => ": the controller has written it off",
        Some(signal::TIME_LIMIT) => ": its time is up",
        Some(signal::PREEMPTED) => ": it is preempted",
        Some(signal::NODE_FAIL) => ": a node has failed",
        Some(signal::REQUEUED) => ": it is requeued",
        Some(signal::FAILURE) => ": it has failed",
        _ => "",
    }
}

/// Call with what the job has decided to do next.
pub fn advanced(node: &Node, job: &Job, actions: &[Action]) {
    let id = job.record().job;
    let tell = |event, text: &str| note(node, id, None, event, text);
    if node.timelines.borrow().get(id).is_none_or(|timeline| timeline.uid.is_none()) {
        owner(job).into_iter().for_each(|uid| set_owner(node, id, uid));
    }
    for action in actions {
        match action {
            Action::Start(serial) => job.identity(*serial).iter().for_each(|work| {
                if !is_script(work.role) {
                    metrics::record(node, |totals| totals.count_step());
                }
                note_step(node, work, Happening::Started, "started")
            }),
            Action::Kill(serial) => job.identity(*serial).iter().for_each(|step| {
                let late = if step.role == Role::EXTERN { "" } else { ", since KillWait is over" };
                note_step(node, step, Happening::Killed, &format!("is killed{late}"))
            }),
            Action::Wait(departing) if departing.is_empty() => {
                tell(Happening::Held, "the job waits for a reboot or a change of features")
            }
            Action::Wait(departing) => {
                let detail = Some(format!("jobs {departing:?}"));
                let text = "the job waits for the scripts of jobs that are leaving";
                put(node, id, None, Happening::Held, text, detail)
            }
            Action::Overtake(_) => tell(Happening::Held, "the job has waited too long, and starts"),
            Action::Discard(_, refusal) => {
                tell(Happening::Failed, &format!("a launch is dropped: {refusal}"))
            }
            Action::Warn { steps, .. } if !steps.is_empty() => {
                tell(Happening::Signalled, "its steps are told to end")
            }
            _ => {}
        }
    }
    let now = if actions.contains(&Action::Forget) { JobStage::Ended } else { stage(node, job) };
    let before = node.timelines.borrow().get(id).map(|timeline| (timeline.stage, timeline.since));
    match before {
        Some((stage, _)) if stage == now => {}
        None if now == JobStage::Ended => {}
        _ => {
            if let Some((left, since)) = before {
                metrics::record(node, |totals| totals.time_stage(left, Time::now().since(since)));
            }
            if now == JobStage::Ended {
                tell(Happening::Ended, "the job has left the node");
            }
            enter(node, id, now);
        }
    }
}

/// A slurmstepd tells every slurmd that connects, so this may come twice.
pub fn concluded(node: &Node, work: &Identity, verdict: &Verdict) {
    let (step, timelines) = (step_name(work), node.timelines.borrow());
    let event = if verdict.passed { Happening::Passed } else { Happening::Failed };
    let last = timelines.get(work.job).and_then(|timeline| timeline.last_of(&step));
    if last.is_some_and(|last| last.event == event && last.text == brief(&verdict.text)) {
        return;
    }
    drop(timelines);
    if !verdict.passed && is_script(work.role) {
        let script = if work.role == Role::Prolog { Failure::Prolog } else { Failure::Epilog };
        metrics::record(node, |totals| totals.count_failure(script));
    }
    let output = verdict.output.as_ref().filter(|output| !output.is_empty());
    let detail = output.map(|output| format!("last output: {output}"));
    put(node, work.job, Some(step), event, &verdict.text, detail);
}

/// A slurmstepd of an older build leaves only the wait status.
pub fn script_ended(node: &Node, script: &Identity, status: u32, verdict: Option<Verdict>) {
    let bare = || {
        let text = if status == 0 {
            "passed".into()
        } else {
            format!("it failed with wait status {status}")
        };
        Verdict { passed: status == 0, text, output: None }
    };
    concluded(node, script, &verdict.unwrap_or_else(bare));
}

/// The node has let the work down.
pub fn mishap(node: &Node, work: &Identity, failure: Failure, text: &str) {
    metrics::record(node, |totals| totals.count_failure(failure));
    note_step(node, work, Happening::Failed, text);
}

/// Why the job's `prolog` or `epilog` failed.
pub fn failure(node: &Node, job: u32, script: &str) -> Option<String> {
    let timelines = node.timelines.borrow();
    let last = timelines.get(job)?.last_of(script)?;
    (last.event == Happening::Failed).then(|| last.text.clone())
}

fn set_owner(node: &Node, job: u32, uid: u32) {
    node.timelines.borrow_mut().change(Change { job, uid: Some(uid), ..Default::default() });
}

fn enter(node: &Node, job: u32, stage: JobStage) {
    let stage = Some((stage, Time::now()));
    node.timelines.borrow_mut().change(Change { job, stage, ..Default::default() });
}

fn note_step(node: &Node, work: &Identity, event: Happening, text: &str) {
    note(node, work.job, Some(step_name(work)), event, text);
}

fn note(node: &Node, job: u32, step: Option<String>, event: Happening, text: &str) {
    put(node, job, step, event, text, None);
}

fn put(
    node: &Node,
    job: u32,
    step: Option<String>,
    event: Happening,
    text: &str,
    detail: Option<String>,
) {
    let (text, detail) = (brief(text), detail.as_deref().map(printable));
    let entry = Some(Entry { time: Time::now(), step, event, text, detail });
    node.timelines.borrow_mut().change(Change { job, entry, ..Default::default() });
}

fn brief(text: &str) -> String {
    slurmd_log::abridged(text, LONGEST_TEXT)
}
