//! Makes a case as small as it can be while it still shows a difference.

use super::case::Case;
use super::survey::sort_out;
use super::trial::{Bench, Difference, Trial};

/// `others` show the same kind of difference, so what they lack is likely not needed.
pub fn shrink<'a>(
    bench: &Bench,
    mut found: (Case, Difference),
    others: impl Iterator<Item = &'a Case> + Clone,
) -> (Case, Difference) {
    let attempt = |found: &mut (Case, Difference), words: &[String]| {
        let smaller = found.0.without(words);
        let lacks_spellings = smaller.words.is_empty() && !found.0.spellings().is_empty();
        let mut trial = Trial::default();
        if smaller == found.0 || lacks_spellings || trial.run(bench, &smaller, 1).is_err() {
            return;
        }
        let mut differences = sort_out(&trial, &smaller).0.into_iter().map(|(each, _)| each);
        if let Some(difference) = differences.find(|each| each.kind() == found.1.kind()) {
            *found = (smaller, difference);
        }
    };
    let mut unshared = found.0.words.clone();
    unshared.retain(|word| others.clone().any(|other| !other.words.contains(word)));
    attempt(&mut found, &unshared);
    let mut size = found.0.words.len();
    loop {
        size = size.div_ceil(3);
        for words in found.0.words.clone().chunks(size.max(1)) {
            attempt(&mut found, words);
        }
        if size <= 1 {
            return found;
        }
    }
}
