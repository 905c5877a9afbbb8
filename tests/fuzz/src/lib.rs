//! Fuzz targets for every parser. `docs/testing.md` says how to run them.

mod fixtures;
mod samples;
mod session;
mod targets;

pub use session::Session;
pub use targets::TARGETS;

/// Parsers that share a codec or a grammar, and so a corpus.
pub struct Target {
    name: &'static str,
    /// Files and directories whose short string literals make the dictionary.
    sources: &'static [&'static str],
    /// An input's first byte picks one.
    parsers: &'static [Parser],
}

struct Parser {
    /// Panics on a finding.
    read: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Fails if a file that gives seeds or words has moved.
    pub fn assert_furnished(&self) {
        for source in self.sources {
            assert!(!samples::files(source, ".rs").is_empty(), "{source} is gone");
        }
        for (place, parser) in self.parsers.iter().enumerate() {
            assert!(!(parser.seeds)().is_empty(), "parser {place} of {} has no seeds", self.name);
        }
    }

    pub fn run(&self, input: &[u8]) {
        if let Some((&choice, rest)) = input.split_first() {
            (self.parsers[usize::from(choice) % self.parsers.len()].read)(rest);
        }
    }

    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        (0..=u8::MAX).zip(self.parsers).flat_map(|(choice, parser)| {
            (parser.seeds)().into_iter().map(move |seed| [&[choice], &seed[..]].concat())
        })
    }
}
