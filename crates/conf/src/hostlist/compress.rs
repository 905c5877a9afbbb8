//! Writes names in the compressed form, folding the number at the end of each.

use std::fmt;

use super::pattern::padded_len;

/// Consecutive numbers with the same padding.
struct Run {
    low: u64,
    high: u64,
    width: usize,
}

pub(super) fn write(
    names: impl Iterator<Item = String>,
    out: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut names = names.peekable();
    let mut separator = "";
    while let Some(name) = names.next() {
        out.write_str(std::mem::replace(&mut separator, ","))?;
        let Some((prefix, first)) = split_number(&name) else {
            out.write_str(&name)?;
            continue;
        };
        let mut runs = vec![first];
        while let Some((_, next)) =
            names.peek().and_then(|name| split_number(name)).filter(|(next, _)| *next == prefix)
        {
            match runs.last_mut() {
                Some(run) if run.is_followed_by(&next) => run.high = next.high,
                _ => runs.push(next),
            }
            names.next();
        }
        write_runs(prefix, &runs, out)?;
    }
    Ok(())
}

fn split_number(name: &str) -> Option<(&str, Run)> {
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = name.strip_prefix(prefix).filter(|d| d.len() <= super::HostList::MAX_NAME_LEN)?;
    let number = digits.parse().ok()?;
    Some((prefix, Run { low: number, high: number, width: digits.len() }))
}

fn write_runs(prefix: &str, runs: &[Run], out: &mut fmt::Formatter<'_>) -> fmt::Result {
    out.write_str(prefix)?;
    let bracketed = !matches!(runs, [only] if only.low == only.high);
    let mut lead = if bracketed { "[" } else { "" };
    for &Run { low, high, width } in runs {
        write!(out, "{}{low:0width$}", std::mem::replace(&mut lead, ","))?;
        if high > low {
            write!(out, "-{high:0width$}")?;
        }
    }
    out.write_str(if bracketed { "]" } else { "" })
}

impl Run {
    fn is_followed_by(&self, next: &Run) -> bool {
        self.high.checked_add(1) == Some(next.low) && padded_len(next.low, self.width) == next.width
    }
}
