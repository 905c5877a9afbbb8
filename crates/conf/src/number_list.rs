//! The lists of CPUs or cores in `CpuSpecList` and gres.conf's `Cores`.

use std::fmt;

/// Read as the controller reads it, which is far more loosely than the kernel reads its lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumberList {
    text: String,
    /// Each is a first and a last number, and the step between them.
    runs: Vec<(u32, u32, u32)>,
    /// Of all that are written, even in a range that holds none.
    highest: Option<u32>,
}

impl NumberList {
    /// Either one `FIRST-END:STEP`, which stops before `END`, or numbers and ranges between commas.
    /// Among those, only digits and `-` count, and a missing number is 0.
    pub fn parse(text: &str) -> Option<Self> {
        let runs: Vec<_> = match text.split_once(':') {
            Some((range, step)) => stepped(range, step)?.into_iter().collect(),
            None if text.is_empty() || text.starts_with(',') => Vec::new(),
            None => text.split(',').map(range).collect::<Option<_>>()?,
        };
        let highest = runs.iter().map(|&(first, last, _)| first.max(last)).max();
        Some(Self { text: text.to_owned(), runs, highest })
    }

    pub fn is_below(&self, count: usize) -> bool {
        self.highest.is_none_or(|highest| (highest as usize) < count)
    }

    /// In the order of the text, with its repeats.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        let numbers =
            |&(first, last, step): &(u32, u32, u32)| (first..=last).step_by(step as usize);
        self.runs.iter().flat_map(numbers).map(|number| number as usize)
    }
}

/// As written.
impl fmt::Display for NumberList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn range(item: &str) -> Option<(u32, u32, u32)> {
    let mut ends = item.rsplit('-').map(|end| {
        let digits: String = end.chars().filter(char::is_ascii_digit).collect();
        if digits.is_empty() { Some(0) } else { digits.parse().ok() }
    });
    let last = ends.next()??;
    Some((ends.next().unwrap_or(Some(last))?, last, 1))
}

/// The inner `None` is a range that holds no number.
fn stepped(range: &str, step: &str) -> Option<Option<(u32, u32, u32)>> {
    let (first, end) = range.split_once('-')?;
    let [first, end, step] = [first, end, step].map(|text| text.trim_start().parse::<u32>().ok());
    let (first, step) = (first?, step.filter(|step| *step > 0)?);
    let span = end?.checked_sub(first)?;
    Some(span.checked_sub(1).map(|span| (first, first + span / step * step, step)))
}
