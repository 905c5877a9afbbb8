//! Tries many cases at once, and sorts what they find.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use anyhow::Result;

use super::case::Case;
use super::known::{Entry, KNOWN, Rule};
use super::trial::{Bench, Difference, Trial};

/// Stock has races too, so a difference counts once it has come in all these runs of each side.
const ROUNDS: [usize; 3] = [1, 2, 3];
/// A kind of difference that has counted so often is believed at first sight.
const ENOUGH_SIGHTINGS: usize = 5;
/// Cases mostly wait, and slow ones do little else.
pub const CASES_PER_CORE: usize = 3;
const SLOW_CASES_PER_CORE: usize = 4;

/// The cases that show one kind of difference, each with its first difference of that kind.
pub type Sightings = BTreeMap<String, BTreeMap<Case, Difference>>;

#[derive(Default)]
pub struct Survey {
    /// Takes a difference at first sight.
    is_quick: bool,
    pub cases: usize,
    /// Those that are neither void nor broken.
    pub ran: Vec<Case>,
    pub unexplained: Sightings,
    /// Ours did something that stock never did, but not in every run.
    pub unsteady: Sightings,
    /// For each rule of the list that was met, in how many cases.
    known: BTreeMap<usize, usize>,
    /// Those in which stock did not start or did not run the job, with what it said.
    pub void: BTreeMap<Case, String>,
    /// Those whose sandbox failed, as when a daemon panics.
    pub broken: BTreeMap<Case, String>,
}

fn key(rule: &'static Rule) -> usize {
    std::ptr::from_ref(rule).addr()
}

/// Calls `work` for each item, a few at a time.
pub fn in_parallel<T: Send>(
    per_core: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) + Sync,
) {
    let asked = std::env::var("RUST_TEST_THREADS").ok().and_then(|count| count.parse().ok());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let items = Mutex::new(items);
    let next = || items.lock().expect("no panic").next();
    std::thread::scope(|scope| {
        for _ in 0..asked.unwrap_or(cores * per_core) {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}

impl Survey {
    pub fn new(is_quick: bool) -> Self {
        Self { is_quick, ..Self::default() }
    }

    pub fn add(&mut self, bench: &Bench, cases: &[Case]) {
        let survey = Mutex::new(self);
        let work = |case: &Case| {
            let result = try_case(bench, case, &survey);
            let mut survey = survey.lock().expect("no panic");
            if let Err(error) = result {
                survey.broken.insert(case.clone(), error.to_string());
            }
            survey.cases += 1;
            if survey.cases.is_multiple_of(50) {
                eprintln!("{} cases, {} differences", survey.cases, survey.unexplained.len());
            }
        };
        let (slow, rest): (Vec<&Case>, _) = cases.iter().partition(|case| case.is_slow());
        std::thread::scope(|scope| {
            scope.spawn(|| in_parallel(SLOW_CASES_PER_CORE, slow.into_iter(), work));
            in_parallel(CASES_PER_CORE, rest.into_iter(), work);
        });
    }

    pub fn is_clean(&self) -> bool {
        self.unexplained.is_empty() && self.broken.is_empty()
    }

    pub fn cases_with(&self, rule: &'static Rule) -> usize {
        self.known.get(&key(rule)).copied().unwrap_or(0)
    }

    /// The rules of the list that explained nothing.
    pub fn unmet(&self) -> Vec<(&'static Entry, &'static Rule)> {
        let all =
            KNOWN.entries().flat_map(|entry| entry.rules.iter().map(move |rule| (entry, rule)));
        all.filter(|(_, rule)| self.cases_with(rule) == 0).collect()
    }
}

/// The differences that the list does not explain, and the rules that explain the rest.
pub fn sort_out(trial: &Trial, case: &Case) -> (Vec<(Difference, bool)>, BTreeSet<usize>) {
    let (rules, mut used) = (KNOWN.rules_for(case), BTreeSet::new());
    let mut differences = trial.differences();
    differences.retain(|(difference, _)| {
        let explaining = rules.iter().filter(|(_, rule)| rule.explains(difference));
        explaining.map(|(_, rule)| used.insert(key(rule))).count() == 0
    });
    (differences, used)
}

fn try_case(bench: &Bench, case: &Case, survey: &Mutex<&mut Survey>) -> Result<()> {
    let survey = || survey.lock().expect("no panic");
    let (mut trial, mut rounds) = (Trial::default(), ROUNDS.into_iter());
    // A later run of stock may hide what an earlier one has shown.
    let mut used = BTreeSet::new();
    let differences = loop {
        trial.run(bench, case, rounds.next().unwrap_or(1))?;
        let (differences, rules) = sort_out(&trial, case);
        used.extend(rules);
        let is_settled = |(found, is_steady): &(Difference, bool)| {
            let sightings = survey().unexplained.get(&found.kind()).map_or(0, BTreeMap::len);
            !is_steady || sightings >= ENOUGH_SIGHTINGS
        };
        if rounds.len() == 0 || survey().is_quick || differences.iter().all(is_settled) {
            break differences;
        }
    };

    let mut survey = survey();
    used.into_iter().for_each(|rule| *survey.known.entry(rule).or_default() += 1);
    for (difference, is_steady) in differences {
        let list = if is_steady { &mut survey.unexplained } else { &mut survey.unsteady };
        list.entry(difference.kind()).or_default().entry(case.clone()).or_insert(difference);
    }
    match trial.void() {
        Some(said) => drop(survey.void.insert(case.clone(), said)),
        None => {
            survey.void.remove(case);
            survey.ran.push(case.clone());
        }
    }
    Ok(())
}
