//! `Key=Value` pairs, and the kinds of value that Slurm's files share.

use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::hostlist::HostList;

/// As in C. A no-break space is part of a value.
pub(crate) fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

/// The whole number at the start of `text`, and the rest, as C's `atoi` sees them.
pub(crate) fn leading_number(text: &str) -> Option<(i64, &str)> {
    let text = text.trim_start_matches(is_space);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

/// Splits the first pair off `rest`, giving `None` at the end of the line.
pub(crate) fn next_pair<'a>(
    rest: &mut &'a str,
    at: &Location,
) -> Result<Option<(&'a str, &'a str)>, Error> {
    let text = rest.trim_start_matches(is_space);
    if text.is_empty() {
        return Ok(None);
    }
    let is_key = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    let (key, after) = text.split_at(text.find(|c| !is_key(c)).unwrap_or(text.len()));
    let after = after.trim_start_matches(is_space);
    // Slurm takes `+=` and its kin as a plain assignment.
    let after = after.strip_prefix(['+', '-', '*', '/']).unwrap_or(after);
    let Some(after) = after.strip_prefix('=').filter(|_| !key.is_empty()) else {
        return Err(at.error(format!("expected Key=Value, found `{}`", excerpt(text))));
    };
    let after = after.trim_start_matches(is_space);
    let quoted = after.strip_prefix('"').and_then(|inside| inside.split_once('"'));
    let (value, tail) = match quoted {
        Some((value, tail)) if tail.chars().next().is_none_or(is_space) => (value, tail),
        _ if after.is_empty() => return Err(at.error(format!("{} has no value", excerpt(key)))),
        _ => after.split_once(is_space).unwrap_or((after, "")),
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
        Ok(setting)
    }

    /// Slurm keeps such a quote as part of the value. Often a `#` has cut off its partner.
    pub fn open_quote(&self) -> Option<Warning> {
        (self.value.matches('"').count() % 2 == 1).then(|| self.warning("a quote is not closed"))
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

    /// Slurm finds most flags anywhere in the value, even inside a longer word.
    pub fn has(&self, flag: &str) -> bool {
        self.value.to_ascii_lowercase().contains(&flag.to_ascii_lowercase())
    }

    /// For the flags that count only as a whole word.
    pub fn has_word(&self, flag: &str) -> bool {
        let mut words = self.value.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.any(|word| word.eq_ignore_ascii_case(flag))
    }

    /// The value of the item `name=value`.
    pub fn option(&self, name: &str) -> Option<&str> {
        let mut options = self.words().filter_map(|word| word.split_once('='));
        options.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The number that follows `name=` anywhere in the value. Slurm reads no further than its digits.
    pub fn option_number(&self, name: &str, warnings: &mut Vec<Warning>) -> Option<u32> {
        let value = self.value.to_ascii_lowercase();
        let (_, text) = value.split_once(&format!("{name}="))?;
        let found = leading_number(text).and_then(|(n, rest)| Some((u32::try_from(n).ok()?, rest)));
        let doubt = match found {
            None => format!("{name} needs a whole number; using the default"),
            Some((number, rest)) if rest.starts_with(|c: char| c.is_alphabetic() || c == '.') => {
                format!("{name} is taken as {number}; what follows the digits is ignored")
            }
            Some((number, _)) => return Some(number),
        };
        warnings.push(self.warning(doubt));
        found.map(|(number, _)| number)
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

    /// The nodes that a sibling file's `NodeName` covers. A malformed one covers none.
    pub fn nodes_of_line(&self, warnings: &mut Vec<Warning>) -> Option<HostList> {
        self.hosts().map_err(|error| warnings.push(error.into_warning("the line is ignored"))).ok()
    }

    pub fn names_node(&self, node: &str, warnings: &mut Vec<Warning>) -> bool {
        self.nodes_of_line(warnings).is_some_and(|all| all.position(node).is_some())
    }

    /// A number as Slurm reads it: `0x` is hexadecimal, a leading zero octal, a final `k` 1024,
    /// `""` zero, and `UNLIMITED` or `INFINITE` the type's largest.
    pub fn number<T: Number>(&self) -> Result<T, Error> {
        let text = self.value.to_ascii_lowercase();
        if text == "unlimited" || text == "infinite" {
            return Ok(T::MAX);
        }
        let text = if text.is_empty() { "0" } else { text.trim_start_matches(is_space) };
        let text = text.strip_prefix('+').unwrap_or(text);
        let (text, unit) = text.strip_suffix('k').map_or((text, 1), |text| (text, 1024));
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

    /// The TCP port at the start of `text`, which is a part of the value.
    pub fn port(&self, text: &str) -> Result<u16, Error> {
        let port = leading_number(text).and_then(|(port, _)| u16::try_from(port).ok());
        let port = port.filter(|&port| port != 0);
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
