//! Runs a case's job to its end, in the sandbox.

use std::time::{Duration, SystemTime};

use regex_lite::Regex;

use super::aftermath::{Output, TIMED_OUT};
use super::case::Case;
use super::factors::{Action, Effect, Launcher};
use super::stage::Stage;
use super::{ASIDE, Facts, aftermath, records};
use crate::wait::within;
use crate::{CONF, Running, Signal, Terminal, exists, kill, processes, read, sh, write};

const PATIENCE: Duration = Duration::from_secs(30);
/// The controller looks at time limits only twice a minute.
const PATIENCE_WHEN_SLOW: Duration = Duration::from_secs(80);

/// Whether the job got as far as its ending. If not, the case has tried little.
pub const CAME_UP: (&str, &str) = ("job", "came up");

/// Starts the name of a fact about something that never happened.
pub const IN_VAIN: &str = "waited in vain for ";

/// The starts of the names of facts that depend on which signal ends a task.
const KILL_FACTS: [&str; 8] = [
    "heard ",
    "exit status",
    "line srun gave",
    "ExitCode",
    "DerivedExitCode",
    "S_TASK_EXIT_STATUS",
    "$SLURM_JOB_EXIT_CODE",
    "$SLURM_JOB_DERIVED_EC",
];

enum Client {
    Plain(Running),
    OnTerminal(Terminal),
}

struct Play {
    stage: Stage,
    client: Client,
    patience: Duration,
    facts: Facts,
}

pub fn observe(case: &Case) -> Facts {
    let stage = Stage::set(case);
    let shell = sh(&stage.submit).user("root");
    let client = if stage.is_on_terminal {
        Client::OnTerminal(Terminal::open(shell, 31, 97))
    } else {
        Client::Plain(shell.spawn())
    };
    let patience = if case.is_slow() { PATIENCE_WHEN_SLOW } else { PATIENCE };
    let mut play = Play { stage, client, patience, facts: Facts::new() };
    let actions: Vec<Action> = case
        .effects()
        .filter_map(|effect| if let Effect::Then(action) = effect { Some(action) } else { None })
        .collect();
    if !actions.is_empty() {
        play.wait("the tasks", |play| all_are_up() || play.is_over());
        play.note(CAME_UP.0, CAME_UP.1, if all_are_up() { "yes" } else { "no" });
    }
    if all_are_up() {
        aftermath::note_running(&mut play.facts);
        actions.into_iter().for_each(|action| play.act(action));
    }
    play.wait("the end", Play::is_over);
    let kills_race = case.effects().any(|effect| matches!(effect, Effect::KillsRace));
    let srun_races = kills_race || case.effects().any(|effect| matches!(effect, Effect::SrunRaces));
    let has_one_task = read("/records/up").lines().count() == 1;
    let mut facts = play.finish(Output { srun_races, has_one_task });
    settle_races(&mut facts, kills_race);
    for effect in case.effects() {
        match effect {
            Effect::Chance(left) => facts.retain(|(_, name), _| !name.ends_with(left)),
            Effect::Launch(Launcher::NoAllocate) => facts = with_usual_ids(&facts),
            _ => {}
        }
    }
    facts
}

/// Without a controller, srun makes up the ids of its job and step. The job's may be unknown to a probe, or
/// be printed as a negative number.
fn with_usual_ids(facts: &Facts) -> Facts {
    let up = read("/records/up");
    let Some(step) = up.split(' ').nth(5) else { return facts.clone() };
    let job = Regex::new(r"42949\d{5}|(job |[-.])(\?|-\d+)").expect("a valid pattern");
    let usual = |text: &str| job.replace_all(text, "${1}1").replace(step, "0");
    facts.iter().map(|((place, name), value)| ((usual(place), usual(name)), usual(value))).collect()
}

/// Takes out what is left to chance, given how the job has ended.
fn settle_races(facts: &mut Facts, kills_race: bool) {
    let said = |words: &str| facts.keys().any(|(_, name)| name.ends_with(words));
    // The other nodes of a step that one has refused get as far as they happen to.
    if said("Unable to layout tasks on given cpus") || said("Unable to satisfy cpu bind request") {
        facts.insert((CAME_UP.0.into(), CAME_UP.1.into()), "no".into());
    } else if said(TIMED_OUT) && !kills_race {
        facts.insert(("job".into(), format!("{IN_VAIN}srun to get the exits")), "yes".into());
    }
    if kills_race && !read("/records/up").starts_with("batch") {
        let depends = |name: &str| KILL_FACTS.iter().any(|start| name.starts_with(start));
        facts.retain(|(_, name), _| !depends(name) && !name.ends_with(TIMED_OUT));
    }
}

/// Each task notes how many there are.
fn all_are_up() -> bool {
    let up = read("/records/up");
    let counts = up.lines().filter_map(|line| line.rsplit('\t').next()?.parse().ok());
    counts.max().is_some_and(|count: usize| up.lines().count() >= count)
}

fn tasks() -> Vec<crate::Process> {
    let is_probe = |pid| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| {
            program.starts_with("/probe") || program.to_string_lossy().contains("bcast")
        })
    };
    processes::all().into_iter().filter(|process| is_probe(process.pid)).collect()
}

fn seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

impl Play {
    fn note(&mut self, place: &str, name: &str, value: &str) {
        self.facts.insert((place.into(), name.into()), value.into());
    }

    /// What never happens is a fact like any other.
    fn wait(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        if !within(self.patience, || condition(self)) {
            self.patience = Duration::from_secs(5);
            self.note("job", &format!("{IN_VAIN}{what}"), "yes");
        }
    }

    fn status(&mut self) -> Option<i32> {
        match &mut self.client {
            Client::Plain(client) => client.status(),
            Client::OnTerminal(client) => client.status(),
        }
    }

    /// A job that is back in the queue stays there: it is held, or its node has drained.
    fn is_over(&mut self) -> bool {
        let is_quiet =
            || processes("slurmstepd").iter().all(|each| each.args.ends_with("infinity"));
        let has_ended = |job: &str| match crate::field(job, "JobState").as_str() {
            "PENDING" => !job.contains(" Restarts=0 ") || job.contains(" Priority=0 "),
            state => !["RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED"].contains(&state),
        };
        self.status().is_some()
            && is_quiet()
            && aftermath::jobs().iter().all(|job| has_ended(job))
            && is_quiet()
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Run(command) => {
                let mut running = sh(&command.replace("$JOB", "1")).user("root").spawn();
                self.wait(command, |_| running.status().is_some());
                self.note("job", command, &format!("{:?}", running.status()));
            }
            Action::Heard(signal) => self.wait(signal, |_| {
                read("/records/heard").matches(signal).count()
                    >= read("/records/up").lines().count()
            }),
            Action::Stopped(are_stopped) => self.wait("a suspension or its end", |_| {
                tasks().iter().all(|task| (task.suspension() == 'T') == are_stopped)
            }),
            Action::Rerun => {
                self.wait("the first run's end", Self::is_over);
                write("/records/up", "");
                // The new credential must be younger, in whole seconds, than the old run's end.
                let ended = seconds();
                self.wait("the next second", |_| seconds() > ended + 1);
                sh("scontrol update job=1 StartTime=now").user("root").run();
                self.wait("the second run", |_| all_are_up());
            }
            Action::RestartSlurmd => {
                self.stop_nodes();
                self.stage.start_nodes();
            }
            Action::Go => write("/records/go", ""),
        }
    }

    fn stop_nodes(&mut self) {
        let cluster = &self.stage.cluster;
        let pids: Vec<i32> = cluster.nodes().iter().map(|node| cluster.pid(node)).collect();
        pids.iter().for_each(|&pid| kill(pid, Signal::TERM));
        self.wait("slurmd's end", |_| pids.iter().all(|pid| !exists(format!("/proc/{pid}"))));
    }

    /// Stock's slurmstepd at times crashes, or misses that the kernel has killed a task.
    fn note_accidents(&mut self) {
        let succeeds = |command: &str| sh(command).user("root").run().status == 0;
        // Under RunInJob, stock 24.11 may leave the extern step's socket.
        if succeeds("ls /var/lib/slurm/n?/n?_[0-9]* | grep -v 4294967292") {
            self.note("job", &format!("{IN_VAIN}a slurmstepd to clean up"), "yes");
        }
        let was_killed = read("/probe/orders").contains("use memory")
            && all_are_up()
            && !read("/records/heard").contains("no lack of memory");
        if was_killed && !succeeds("grep -q 'Detected .* oom.kill' /var/log/slurm/n?.log") {
            self.note("job", &format!("{IN_VAIN}word of the lack of memory"), "yes");
        }
    }

    fn finish(mut self, output: Output) -> Facts {
        let status = format!("{:?}", self.status());
        self.note("client", "exit status", &status);
        let streams = match &mut self.client {
            Client::Plain(client) => vec![("stdout", client.stdout()), ("stderr", client.stderr())],
            Client::OnTerminal(client) => vec![("terminal", client.screen())],
        };
        for (stream, text) in streams {
            output.note(&mut self.facts, stream, &text);
        }
        aftermath::note_ended(&mut self.facts, output);
        self.note_accidents();
        // For `slurmd_exit`. Under RunInJob, stock 24.11 never gets there.
        if read("/etc/slurm/plugstack.conf").contains("/probe/") && !read(CONF).contains("RunInJob")
        {
            self.stop_nodes();
        }
        if self.facts.get(&(CAME_UP.0.into(), CAME_UP.1.into())).is_some_and(|up| up == "no") {
            let logs = "grep -hE 'error|fatal' /var/log/slurm/n1.log | tail -n 3";
            let said = sh(&format!("squeue -ho %T:%r; {logs}")).user("root").run().stdout;
            self.note(ASIDE, "why", &said);
        }
        records::note(&mut self.facts);
        self.facts
    }
}
