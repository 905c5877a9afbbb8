//! `Key=Value` pairs, and the kinds of value that Slurm's files share.

use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::hostlist::HostList;

/// Splits the first pair off `rest`, giving `None` at the end of the line.
pub(crate) fn next_pair<'a>(
    rest: &mut &'a str,
    at: &Location,
) -> Result<Option<(&'a str, &'a str)>, Error> {
    let text = rest.trim_start();
    if text.is_empty() {
        return Ok(None);
    }
    let is_key = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    let (key, after) = text.split_at(text.find(|c| !is_key(c)).unwrap_or(text.len()));
    let after = after.trim_start();
    // Slurm takes `+=` and its kin as a plain assignment.
    let after = after.strip_prefix(['+', '-', '*', '/']).unwrap_or(after);
    let Some(after) = after.strip_prefix('=').filter(|_| !key.is_empty()) else {
        return Err(at.error(format!("expected Key=Value, found `{}`", excerpt(text))));
    };
    let after = after.trim_start();
    let quoted = after.strip_prefix('"').and_then(|inside| inside.split_once('"'));
    let (value, tail) = match quoted {
        Some((value, tail)) if tail.chars().next().is_none_or(char::is_whitespace) => (value, tail),
        _ if after.is_empty() => return Err(at.error(format!("{} has no value", excerpt(key)))),
        _ => after.split_once(char::is_whitespace).unwrap_or((after, "")),
    };
    *rest = tail;
    Ok(Some((key, value)))
}

/// One `Key=Value` as it was written, under the key's usual spelling.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub key: &'static str,
    pub value: String,
    pub at: Location,
}

impl Setting {
    pub fn new(key: &'static str, value: &str, at: &Location) -> Result<Self, Error> {
        let setting = Self { key, value: value.to_owned(), at: at.clone() };
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(setting.error("not valid UTF-8"));
        }
        if value.matches('"').count() % 2 == 1 {
            return Err(setting.error("a quote is not closed"));
        }
        Ok(setting)
    }

    pub fn error(&self, why: impl std::fmt::Display) -> Error {
        self.at.error(format!("{}={}: {why}", self.key, excerpt(&self.value)))
    }

    pub fn warning(&self, why: impl std::fmt::Display) -> Warning {
        self.at.warning(format!("{}={}: {why}", self.key, excerpt(&self.value)))
    }

    /// The comma-separated items, which some sites quote one by one.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.value
            .split(',')
            .map(|word| word.trim_matches([' ', '\t', '"']))
            .filter(|word| !word.is_empty())
    }

    /// Slurm finds a flag anywhere in the value, so any separator will do.
    pub fn has(&self, flag: &str) -> bool {
        let mut words = self.value.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.any(|word| word.eq_ignore_ascii_case(flag))
    }

    /// The value of the item `name=value`.
    pub fn option(&self, name: &str) -> Option<&str> {
        let mut options = self.words().filter_map(|word| word.split_once('='));
        options.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn option_number(&self, name: &str) -> Result<Option<u32>, Error> {
        let bad = |_| self.error(format!("{name} needs a whole number"));
        self.option(name).map(|text| text.parse().map_err(bad)).transpose()
    }

    /// What `word`, a part of the value, stands for in `choices`.
    pub fn choose<T: Copy>(&self, word: &str, choices: &[(&str, T)]) -> Result<T, Error> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.error(format!("`{}` is not one of {}", excerpt(word), names.join(", ")))
        })
    }

    pub fn boolean(&self) -> Result<bool, Error> {
        let yes = ["yes", "true", "up", "1"].map(|word| (word, true));
        let no = ["no", "false", "down", "0"].map(|word| (word, false));
        self.choose(&self.value, &[yes, no].concat())
    }

    pub fn hosts(&self) -> Result<HostList, Error> {
        HostList::parse(&self.value).map_err(|why| self.error(why))
    }

    /// A number as Slurm reads it: `0x` is hexadecimal, a leading zero octal, a final `k` 1024,
    /// and `UNLIMITED` or `INFINITE` the type's largest.
    pub fn number<T: Number>(&self) -> Result<T, Error> {
        let text = self.value.to_ascii_lowercase();
        if text == "unlimited" || text == "infinite" {
            return Ok(T::MAX);
        }
        let (text, unit) = text.strip_suffix('k').map_or((&*text, 1), |text| (text, 1024));
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None => (text, if text.starts_with('0') { 8 } else { 10 }),
        };
        let number = u64::from_str_radix(digits, radix).ok().and_then(|n| n.checked_mul(unit));
        number.and_then(|number| T::try_from(number).ok()).ok_or_else(|| {
            let hint = if radix == 8 { " (a leading zero means octal)" } else { "" };
            self.error(format!("expected a whole number from 0 to {}{hint}", T::MAX))
        })
    }

    /// `text`, a part of the value, as a TCP port.
    pub fn port(&self, text: &str) -> Result<u16, Error> {
        let port = text.parse().ok().filter(|&port| port != 0);
        port.ok_or_else(|| self.error("a port is a number from 1 to 65535"))
    }
}

pub(crate) trait Number: TryFrom<u64> + std::fmt::Display {
    const MAX: Self;
}

impl Number for u16 {
    const MAX: Self = Self::MAX;
}

impl Number for u32 {
    const MAX: Self = Self::MAX;
}

impl Number for u64 {
    const MAX: Self = Self::MAX;
}
