//! The one list of differences from stock that are known, from `known.toml`.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::case::Case;
use super::factors::Condition;
use super::trial::Difference;
use crate::Debian;

pub static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    toml::from_str(include_str!("known.toml")).unwrap_or_else(|error| panic!("known.toml: {error}"))
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Known {
    deliberate: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub subject: String,
    pub here: String,
    pub why: String,
    /// Cases that show each rule between them.
    examples: Vec<String>,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Conditions on the case, and the Debians that it is for.
    #[serde(default)]
    when: String,
    place: Option<Whole>,
    name: Whole,
    stock: Option<Whole>,
    ours: Option<Whole>,
    /// For a line that comes more often here than on stock.
    #[serde(default)]
    more_often: bool,
    /// It takes a race, so no example is sure to show it.
    #[serde(default)]
    pub at_times: bool,
}

/// A pattern for a whole text.
#[derive(Debug)]
struct Whole(Regex);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pattern = String::deserialize(deserializer)?;
        Regex::new(&format!("^(?s:{pattern})$")).map(Self).map_err(D::Error::custom)
    }
}

impl Known {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.deliberate.iter()
    }

    /// The rules that are for this case, with their entries.
    pub fn rules_for(&self, case: &Case) -> Vec<(&Entry, &Rule)> {
        let all =
            self.entries().flat_map(|entry| entry.rules.iter().map(move |rule| (entry, rule)));
        all.filter(|(_, rule)| rule.is_for(case)).collect()
    }
}

impl Entry {
    pub fn examples(&self) -> impl Iterator<Item = Case> {
        let parse = |text: &String| text.parse().unwrap_or_else(|error| panic!("{text}: {error}"));
        self.examples.iter().map(parse)
    }

    /// As it stands in docs/compatibility.md.
    pub fn row(&self) -> String {
        format!("| {} | {} | {} |", self.subject, self.here, self.why)
    }
}

impl Rule {
    fn is_for(&self, case: &Case) -> bool {
        self.when.split_whitespace().all(|word| match Condition::parse(word) {
            Some(condition) => case.meets(condition),
            None if word.starts_with("spelling=") => case.words.iter().any(|own| own == word),
            None => word.split('|').any(|suite| {
                assert!(Debian::ALL.iter().any(|each| each.suite() == suite), "bad: {word}");
                suite == case.debian.suite()
            }),
        })
    }

    pub fn explains(&self, difference: &Difference) -> bool {
        let fits =
            |pattern: &Option<Whole>, text| pattern.as_ref().is_none_or(|p| p.0.is_match(text));
        let count = |text: &str| text.parse::<usize>().unwrap_or(0);
        fits(&self.place, &difference.place)
            && self.name.0.is_match(&difference.name)
            && fits(&self.stock, &difference.stock)
            && fits(&self.ours, &difference.ours)
            && (!self.more_often || count(&difference.ours) > count(&difference.stock))
    }

    /// Tells it from the other rules of its entry.
    pub fn pattern(&self) -> &str {
        self.name.0.as_str()
    }
}
