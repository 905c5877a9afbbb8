//! Accounting for each job, from the controller's record and from what its scripts wrote.

use std::collections::BTreeMap;

use super::audit::story;
use super::fault::{Fault, Incident, Reach};
use super::harm::{Amnesia, Harm};
use super::jobs::{CANCELS_ITSELF, Submission};
use super::site::{ENDINGS, EVENTS, NODES};
use crate::*;

type Verdict = Result<&'static str, &'static str>;

#[derive(Debug, Default)]
struct Account<'a> {
    /// A killed controller can give an id out twice. An sbatch that missed its answer has none.
    submitted: Vec<&'a str>,
    endings: Vec<&'a str>,
    events: Vec<&'a str>,
    /// One of its nodes could not launch it, perhaps after another had.
    is_given_back: bool,
}

/// Prints the outcomes and the stories of the first faulty jobs. Returns whether there are none.
pub fn balances(submissions: &[Submission], harm: &Harm) -> bool {
    let (endings, events) = (read(ENDINGS), read(EVENTS));
    let mut accounts = BTreeMap::<u32, Account>::new();
    for Submission { job, time } in submissions {
        accounts.entry(*job).or_default().submitted.push(time);
    }
    for (job, ending) in by_job(&endings) {
        accounts.entry(job).or_default().endings.push(ending);
    }
    for (job, event) in by_job(&events) {
        accounts.entry(job).or_default().events.push(event);
    }
    let given_back = r"job \K\d+(?= could not be launched and cannot be requeued)";
    for job in root(&format!("grep -ohP '{given_back}' {LOGS}/n?.log || true")).lines() {
        accounts.entry(job.parse().expect("a job's id")).or_default().is_given_back = true;
    }
    let (mut wrong, mut outcomes) = (Vec::new(), BTreeMap::<_, u32>::new());
    for (job, account) in &accounts {
        let mut verdict = account.judge(*job, &account.met(*job, &harm.incidents));
        if verdict.is_err() && harm.amnesias.iter().any(|amnesia| account.spans(amnesia)) {
            verdict = account.judge_nodes_alone(usize::MAX);
        }
        *outcomes.entry(verdict.unwrap_or_else(|fault| fault)).or_default() += 1;
        if let (Err(fault), ..5) = (verdict, wrong.len()) {
            wrong.push(format!("job {job}: {fault}: {account:?}\n{}", story(&job.to_string())));
        }
    }
    println!("{} job ids: {outcomes:?}", accounts.len());
    wrong.iter().for_each(|story| println!("{story}\n"));
    wrong.is_empty()
}

fn by_job(text: &str) -> impl Iterator<Item = (u32, &str)> {
    let lines = text.lines().filter_map(|line| line.trim_start_matches("JobId=").split_once(' '));
    lines.map(|(job, rest)| (job.parse().expect("a job's id"), rest))
}

impl Account<'_> {
    /// The faults that reached the job while it had nodes.
    fn met(&self, job: u32, incidents: &[Incident]) -> Vec<Fault> {
        let runs = self
            .endings
            .iter()
            .map(|ending| ["StartTime", "EndTime", "NodeList"].map(|key| field(ending, key)));
        let mut faults = Vec::new();
        for [start, end, nodes] in runs {
            let reached = |incident: &&Incident| {
                let is_target = incident.targets.contains(&job);
                let meanwhile = start <= incident.ended && incident.began <= end;
                match incident.fault.reach() {
                    Reach::Nobody => false,
                    Reach::Targets => is_target,
                    // No job has over two nodes, so its list names each one's digit.
                    Reach::Node => meanwhile && nodes.contains(&incident.node[1..]),
                    Reach::Cluster => meanwhile,
                }
            };
            faults.extend(incidents.iter().filter(reached).map(|incident| incident.fault));
        }
        faults
    }

    fn judge(&self, job: u32, met: &[Fault]) -> Verdict {
        // The controller requeues a job whose launch got no answer, and notes that too.
        let is_requeue = |ending: &&&str| field(ending, "JobState") == "NODE_FAIL";
        let requeues = self.endings.iter().rev().skip(1).filter(is_requeue).count();
        let ([ending], [] | [_]) = (&self.endings[requeues..], &self.submitted[..]) else {
            return Err("it did not end exactly once");
        };
        let starts = self.events.iter().filter(|event| event.ends_with("start")).count();
        if starts > requeues + 1 {
            return Err("it ran twice");
        }
        self.judge_nodes_alone(requeues + 1)?;
        let got_to = |point: &str| self.events.iter().any(|event| event.ends_with(point));
        let (name, state) = (field(ending, "Name"), field(ending, "JobState"));
        let as_meant = match name.as_str() {
            CANCELS_ITSELF => got_to("start") && state == "CANCELLED",
            code => got_to("end") && field(ending, "ExitCode") == format!("{code}:0"),
        };
        let could_not_fork = || {
            got_to("start")
                && field(ending, "ExitCode") == "2:0"
                && read(format!("errors/{job}")).contains("Cannot fork")
        };
        match () {
            () if as_meant && requeues == 0 && !got_to("failed") => Ok("ended as meant"),
            () if met.is_empty() => {
                Err("it suffered, though no fault that it met may cost anything")
            }
            () if as_meant && starts > 1 => Ok("started again, as its launch's answer was lost"),
            () if as_meant && got_to("failed") => Ok("ended as meant, with a failed step"),
            () if as_meant => Ok("requeued, as its launch got no answer"),
            () if state == "COMPLETED" => Err("it passed without having run"),
            () if !got_to("start") => Ok("failed to launch"),
            () if self.is_given_back && state == "CANCELLED" => Ok("failed to launch"),
            () if met.contains(&Fault::KillStepd) => Ok("lost a slurmstepd"),
            () if met.contains(&Fault::TakePids) && could_not_fork() => {
                Ok("its script could not fork")
            }
            () => Err("it lost its result"),
        }
    }

    /// What holds whatever the controller forgets: each run on a node has one prolog, at most one
    /// start of the script, and then an epilog.
    fn judge_nodes_alone(&self, most_runs: usize) -> Verdict {
        for node in NODES {
            let events = self.events.iter().filter_map(|event| event.strip_prefix(node));
            let events: Vec<_> = events.map(str::trim).filter(|event| *event != "failed").collect();
            if events.iter().filter(|event| **event == "epilog").count() > most_runs {
                return Err("an epilog ran twice");
            }
            let mut last = "epilog";
            for event in events {
                match (std::mem::replace(&mut last, event), event) {
                    ("epilog", "prolog") | ("prolog", "start") | ("start", "end") => {}
                    (_, "epilog") => {}
                    _ => return Err("its scripts ran out of order"),
                }
            }
            if last != "epilog" {
                return Err("a prolog had no epilog");
            }
        }
        Ok("forgotten by a killed controller")
    }

    /// Whether it was under way between a controller's last save and its death.
    fn spans(&self, amnesia: &Amnesia) -> bool {
        let submitted = self.submitted.first().map(|&time| time.to_owned());
        let first = |key| self.endings.first().map(|ending| field(ending, key));
        submitted.or_else(|| first("SubmitTime")).is_none_or(|time| time <= amnesia.killed)
            && first("EndTime").is_none_or(|time| time >= amnesia.saved)
    }
}
