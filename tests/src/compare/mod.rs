//! Runs generated cases on stock nodes and on ours, and finds every difference.
//!
//! `factors` and `spellings` say what there is to try, and `pairs` picks from it. In a sandbox, `stage`
//! and `play` run one case, which `records` and `aftermath` turn into facts. Outside, a `trial` compares
//! the two sides, a `survey` holds many trials against the `known` list, and `report` shrinks the rest.

mod aftermath;
mod case;
mod factors;
mod known;
mod pairs;
mod play;
mod probe;
mod records;
mod report;
mod shrink;
mod spellings;
mod stage;
mod survey;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

pub use self::case::Case;
pub use self::known::{Entry, KNOWN};
pub use self::pairs::Pairs;
pub use self::report::print;
pub use self::shrink::shrink;
pub use self::survey::Survey;
pub use self::trial::{Bench, inside};
use crate::{Debian, Release};

/// By place, such as `task n1 job 1 step 0 rank 1`, and name, such as `$HOME` or `fd 1`.
pub type Facts = BTreeMap<(String, String), String>;

/// Starts the name of a fact that means nothing unless both sides have it.
const ORDER: &str = "order of ";

/// The Debians whose Slurm we know. A later release does things that we cannot know of.
pub fn debians(bench: &Bench) -> Vec<Debian> {
    let known = |debian: &Debian| bench.release(*debian) <= Release::NEWEST_KNOWN;
    Debian::ALL.iter().copied().filter(known).collect()
}

/// `count` jobs, dealt out to the Debians in turn.
pub fn jobs(bench: &Bench, count: usize, seed: u64) -> Vec<Case> {
    let (mut random, debians) = (Rng::with_seed(seed), debians(bench));
    let mut pairs: Vec<Pairs> =
        debians.iter().map(|&each| Pairs::new(bench.release(each))).collect();
    let turns = (0..debians.len()).cycle().take(count);
    turns.map(|turn| Case::of_levels(debians[turn], &pairs[turn].next(&mut random))).collect()
}

/// Configurations that have every spelling between them.
pub fn configurations(bench: &Bench, seed: u64) -> Vec<Case> {
    let mut random = Rng::with_seed(seed);
    let of_one = |debian| {
        let lists = spellings::cases(bench.release(debian), &mut random);
        lists.into_iter().map(move |names| Case::of_spellings(debian, &names))
    };
    debians(bench).into_iter().flat_map(of_one).collect()
}

/// The cases that show each known difference.
pub fn examples(bench: &Bench) -> Vec<Case> {
    let all: BTreeSet<Case> = KNOWN.entries().flat_map(Entry::examples).collect();
    all.into_iter().filter(|case| debians(bench).contains(&case.debian)).collect()
}

/// Prints what fails a run that had the [`examples`] among its cases, and says whether nothing does.
pub fn verdict(bench: &Bench, survey: &Survey) -> bool {
    let mut stale = survey.stale();
    stale.retain(|(entry, _)| entry.examples().all(|case| debians(bench).contains(&case.debian)));
    for (entry, rule) in &stale {
        println!("No longer differs: {}, in {}", entry.subject, rule.pattern());
    }
    let is_spelt_wrongly = survey.void.keys().any(|case| !case.spellings().is_empty());
    stale.is_empty() && !is_spelt_wrongly && survey.is_clean()
}

/// For each Debian, how many pairs of levels the cases have tried on stock, and how many there are.
pub fn coverage(bench: &Bench, cases: &[Case], survey: &Survey) -> Vec<(Release, u32, u32)> {
    let of_one = |debian| {
        let mut pairs = Pairs::new(bench.release(debian));
        let has_run =
            |case: &&Case| !survey.void.contains_key(case) && !survey.broken.contains_key(case);
        for case in cases.iter().filter(|case| case.debian == debian).filter(has_run) {
            pairs.cover(&case.levels());
        }
        (bench.release(debian), pairs.covered(), pairs.possible)
    };
    debians(bench).into_iter().map(of_one).collect()
}
