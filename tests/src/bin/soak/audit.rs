//! What must hold once the faults have stopped.

use std::collections::BTreeMap;

use slurmd_tests::*;

use crate::faults::{Harm, resume_if_only_full};
use crate::jobs::Kind;
use crate::site::{ENDINGS, EVENTS, NODES, Site};

/// The controller repeats an order that a node has missed after a minute.
const MINUTES_TO_SETTLE: u32 = 4;

pub fn check(site: &Site, jobs: &BTreeMap<u32, Kind>, harm: &Harm) {
    for _ in 0..MINUTES_TO_SETTLE * 60 {
        resume_if_only_full();
        if out("squeue -h").is_empty() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert_eq!(out("squeue -h -o '%i %T %N %r'"), "", "these jobs are stranded");
    site.0.wait_idle();
    account_for(jobs, harm);

    site.0.wait_no_steps();
    assert_eq!(processes("sleep"), []);
    assert_eq!(job_cgroups(), [""; 0]);
    // A job's record stays until its credentials have expired.
    let kept = "-name cred_state -o -name timeline -o -name reserve -o -name 'slurmd-rs.n?' -o -name '*.node' -o -name '*.job'";
    assert_eq!(root(&format!("find /var/lib/slurm/n? -mindepth 1 ! \\( {kept} \\)")), "");
    for node in NODES {
        let pid = site.0.pid(node);
        let resident = root(&format!("ps -o rss= {pid}"));
        let descriptors = root(&format!("ls /proc/{pid}/fd | wc -l"));
        println!("slurmd on {node} holds {resident} KiB and {descriptors} descriptors");
    }
}

fn account_for(jobs: &BTreeMap<u32, Kind>, harm: &Harm) {
    let (endings, events) = (read(ENDINGS), read(EVENTS));
    let endings = by_job(endings.lines().map(|line| line.trim_start_matches("JobId=")));
    let events = by_job(events.lines());
    let (mut wrong, mut outcomes) = (Vec::new(), BTreeMap::<_, u32>::new());
    for (job, &kind) in jobs {
        let [endings, events] = [&endings, &events].map(|all| all.get(job).map_or(&[][..], |v| v));
        match judge(kind, endings, events, harm.victims.contains(job)) {
            Ok(outcome) => *outcomes.entry(outcome).or_default() += 1,
            Err(fault) => {
                let lines =
                    root(&format!("grep -E 'soak|([Jj]ob[= ]|JobId=){job}\\b' {LOGS}/*.log"));
                wrong.push(format!("job {job}, {kind:?}: {fault}: {events:?} {endings:?}\n{lines}"))
            }
        }
    }
    println!("{outcomes:?}");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn by_job<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeMap<u32, Vec<&'a str>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (job, rest) in lines.filter_map(|line| line.split_once(' ')) {
        all.entry(job.parse().expect("a job's id")).or_default().push(rest);
    }
    all
}

fn judge(
    kind: Kind,
    endings: &[&str],
    events: &[&str],
    is_victim: bool,
) -> Result<&'static str, &'static str> {
    let [ending] = endings else { return Err("it did not end exactly once") };
    if events.iter().enumerate().any(|(place, event)| events[..place].contains(event)) {
        return Err("something ran twice");
    }
    let mut prologs = events.iter().filter_map(|event| event.strip_suffix("prolog"));
    if prologs.any(|node| !events.contains(&format!("{node}epilog").as_str())) {
        return Err("a prolog had no epilog");
    }
    let got_to = |point: &str| events.iter().any(|event| event.ends_with(point));
    let as_meant = match kind {
        Kind::CancelsItself => field(ending, "JobState") == "CANCELLED",
        _ => got_to("end") && field(ending, "ExitCode") == format!("{}:0", field(ending, "Name")),
    };
    match () {
        () if as_meant => Ok("ended as meant"),
        () if field(ending, "JobState") == "COMPLETED" => Err("it passed without having run"),
        () if !got_to("start") => Ok("failed to launch"),
        () if is_victim => Ok("lost a slurmstepd"),
        () => Err("it lost its result"),
    }
}
