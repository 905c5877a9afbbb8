//! The text that a task and its server exchange, in PMI-1 and in PMI-2.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use slurmd_wire::Text;
use slurmd_wire::pmi2::Pair;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// What six digits can count. PMI-1 names no limit, and gets the same.
pub const LONGEST_COMMAND: usize = 999_999;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `cmd=name key=value` and a newline. Every task starts in it.
    One,
    /// Six characters of length, then `cmd=name;key=value;`.
    Two,
}

/// Its first field names it.
#[derive(Clone, Debug, Default)]
pub struct Command {
    pub fields: Vec<Pair>,
    pub length: usize,
}

impl Command {
    pub fn name(&self) -> &str {
        self.fields.first().and_then(|field| field.value.to_str()).unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<&Text> {
        self.fields.iter().find(|field| field.key == key).map(|field| &field.value)
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.get(key)?.to_str()?.parse().ok()
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case(b"true"))
    }

    pub fn pair(&self, key: &str, value: &str) -> Option<Pair> {
        Some(Pair { key: self.get(key)?.clone(), value: self.get(value)?.clone() })
    }

    /// A word without `=`, such as the rest of an abort's message, is no field.
    fn push(&mut self, word: &[u8]) {
        if let Some(equals) = word.iter().position(|byte| *byte == b'=') {
            let (key, value) = word.split_at(equals);
            self.fields.push(Pair { key: key.into(), value: value[1..].into() });
        }
    }
}

impl Dialect {
    /// Fails with `UnexpectedEof` when the task has gone, and `InvalidData` for what is no command.
    pub async fn read(self, task: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Command> {
        let mut command = Command::default();
        if self == Self::Two {
            let mut digits = [0; 6];
            task.read_exact(&mut digits).await?;
            let length = str::from_utf8(digits.trim_ascii()).ok().and_then(|n| n.parse().ok());
            command.length = length.ok_or_else(|| invalid("a command lacks its length"))?;
            let mut text = vec![0; command.length];
            task.read_exact(&mut text).await?;
            split_at_semicolons(&text).for_each(|word| command.push(word));
            return Ok(command);
        }
        let first = read_line(task, &mut command.length).await?;
        if !first.starts_with(b"mcmd=") {
            first.split(|byte| *byte == b' ').for_each(|word| command.push(word));
            return Ok(command);
        }
        // A field to a line, so that values may hold spaces.
        let mut line = first;
        while line != b"endcmd" {
            command.push(&line);
            line = read_line(task, &mut command.length).await?;
        }
        Ok(command)
    }

    pub fn reply(self, name: &str) -> Reply {
        Reply { dialect: self, text: Vec::new() }.with("cmd", name)
    }
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

async fn read_line(
    task: &mut (impl AsyncBufRead + Unpin),
    used: &mut usize,
) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    *used += task.take((LONGEST_COMMAND - *used) as u64).read_until(b'\n', &mut line).await?;
    match line.pop() {
        Some(b'\n') => Ok(line),
        _ if *used == LONGEST_COMMAND => Err(invalid("a command is too long")),
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}

/// Two semicolons stand for one. They are kept as they are, since values only go back to tasks.
fn split_at_semicolons(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut end = 0;
        loop {
            match text.get(end..)? {
                [b';', b';', ..] => end += 2,
                [b';', rest @ ..] => return Some(&std::mem::replace(&mut text, rest)[..end]),
                _ => end += 1,
            }
        }
    })
}

#[must_use]
pub struct Reply {
    dialect: Dialect,
    text: Vec<u8>,
}

impl Reply {
    pub fn with(self, key: &str, value: impl Display) -> Self {
        self.with_text(key, value.to_string().as_bytes())
    }

    pub fn with_text(mut self, key: &str, value: &[u8]) -> Self {
        let separator: &[u8] = if self.dialect == Dialect::One { b" " } else { b";" };
        self.text.extend([key.as_bytes(), b"=", value, separator].concat());
        self
    }

    pub fn with_some(self, key: &str, value: Option<&Text>) -> Self {
        match value {
            Some(value) => self.with_text(key, value),
            None => self,
        }
    }

    pub fn success(self) -> Self {
        self.with("rc", 0)
    }

    pub fn failure(self, code: i32, reason: &str) -> Self {
        match self.dialect {
            Dialect::One => self.with("rc", code).with("msg", reason.replace([' ', '\n'], "_")),
            Dialect::Two => self.with("rc", code).with("errmsg", reason.replace(';', ",")),
        }
    }

    pub fn into_bytes(mut self) -> io::Result<Vec<u8>> {
        if self.dialect == Dialect::One {
            self.text.pop();
            self.text.push(b'\n');
            return Ok(self.text);
        }
        if self.text.len() > LONGEST_COMMAND {
            return Err(invalid("an answer is too long"));
        }
        Ok([format!("{:<6}", self.text.len()).into_bytes(), self.text].concat())
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn read(dialect: Dialect, mut bytes: &[u8]) -> io::Result<Command> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(dialect.read(&mut bytes))
    }

    fn fields(dialect: Dialect, text: &str) -> String {
        let fields = read(dialect, text.as_bytes()).unwrap().fields;
        fields.iter().map(|Pair { key, value }| format!("{key}:{value}|")).collect()
    }

    #[test]
    fn commands_are_split_into_fields() {
        assert_eq!(fields(Dialect::One, "cmd=put key=a value=b=c\nx"), "cmd:put|key:a|value:b=c|");
        assert_eq!(fields(Dialect::One, "mcmd=spawn\narg1=a b\nendcmd\n"), "mcmd:spawn|arg1:a b|");
        assert_eq!(fields(Dialect::Two, "20    cmd=x;a=;b=c;;d e;f=rest"), "cmd:x|a:|b:c;;d e|");
    }

    #[test]
    fn a_task_that_has_gone_is_told_from_one_that_talks_nonsense() {
        let kind = |dialect, bytes: &[u8]| read(dialect, bytes).unwrap_err().kind();
        assert_eq!(kind(Dialect::One, b"cmd=put"), ErrorKind::UnexpectedEof);
        assert_eq!(kind(Dialect::Two, b"9     cmd"), ErrorKind::UnexpectedEof);
        assert_eq!(kind(Dialect::Two, b"cmd=init pmi_version=2"), ErrorKind::InvalidData);
        assert_eq!(kind(Dialect::One, &vec![b'x'; 2 << 20]), ErrorKind::InvalidData);
        let endless = [b"mcmd=spawn".as_slice(), &vec![b'\n'; 2 << 20]].concat();
        assert_eq!(kind(Dialect::One, &endless), ErrorKind::InvalidData);
    }

    #[test]
    fn replies_are_framed() {
        let reply = |dialect: Dialect| dialect.reply("x").failure(1, "a b;c").into_bytes().unwrap();
        assert_eq!(reply(Dialect::One), b"cmd=x rc=1 msg=a_b;c\n");
        assert_eq!(reply(Dialect::Two), b"24    cmd=x;rc=1;errmsg=a b,c;");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_command_keeps_no_more_than_was_sent(text in "(mcmd=|[0-9]{1,2} {4,5})?([;= \na]|endcmd){0,60}") {
            for command in [Dialect::One, Dialect::Two].iter().flat_map(|d| read(*d, text.as_bytes())) {
                let kept: usize = command.fields.iter().map(|f| f.key.len() + f.value.len()).sum();
                prop_assert!(kept <= command.length && command.length <= text.len());
            }
        }
    }
}
