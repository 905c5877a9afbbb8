//! What the commands that report to a person print: aligned tables, coloured only on a terminal.
//!
//! Every text is escaped on its way in, so none can start a line or drive the terminal.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use slurmd_log::printable;

use crate::base::{Fatal, OrFatal};

const GAP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Good,
    Warning,
    Bad,
}

#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl Tone {
    pub fn cell(self, text: impl ToString) -> Cell {
        Cell { text: printable(&text.to_string()), tone: self }
    }

    fn code(self) -> Option<u8> {
        match self {
            Self::Plain => None,
            Self::Heading => Some(1),
            Self::Good => Some(32),
            Self::Warning => Some(33),
            Self::Bad => Some(31),
        }
    }
}

impl Cell {
    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

/// Collects the output, to print it in one piece.
pub struct Output {
    colour: bool,
    text: String,
}

impl Output {
    pub fn for_stdout() -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { colour: io::stdout().is_terminal() && !refused, text: String::new() }
    }

    pub fn line(&mut self, tone: Tone, text: impl ToString) {
        self.table(&[vec![tone.cell(text)]]);
    }

    /// Each column is as wide as its widest cell. A row's last cell may run on.
    pub fn table(&mut self, rows: &[Vec<Cell>]) {
        let columns = rows.iter().map(Vec::len).max().unwrap_or_default();
        let width = |column: usize| {
            let followed = rows.iter().filter(|row| column + 1 < row.len());
            followed.map(|row| row[column].width()).max().unwrap_or_default()
        };
        let widths: Vec<_> = (0..columns).map(width).collect();
        for row in rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                match cell.tone.code().filter(|_| self.colour && !cell.text.is_empty()) {
                    Some(code) => line += &format!("\x1b[{code}m{}\x1b[0m", cell.text),
                    None => line += &cell.text,
                }
                line += &" ".repeat(width.saturating_sub(cell.width()) + GAP);
            }
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }

    pub fn print(self) -> Result<(), Fatal> {
        print(&self.text)
    }
}

pub fn print_json(document: &impl Serialize) -> Result<(), Fatal> {
    print(&(serde_json::to_string_pretty(document).or_fatal("cannot write JSON")? + "\n"))
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<(), Fatal> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.or_fatal("cannot write to standard output"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(colour: bool) -> String {
        let mut output = Output { colour, text: String::new() };
        output.table(&[
            vec![Tone::Heading.cell("JOB"), Tone::Heading.cell("WHY")],
            vec![Tone::Bad.cell("é2345"), Tone::Plain.cell("a\n\x1b[2J")],
            vec![Tone::Plain.cell(7), Tone::Good.cell("")],
        ]);
        output.text
    }

    #[test]
    fn columns_align_and_texts_are_escaped() {
        assert_eq!(shown(false), "JOB    WHY\né2345  a\\n\\u{1b}[2J\n7\n");
    }

    #[test]
    fn colour_takes_no_room() {
        let stripped = ["\x1b[0m", "\x1b[1m", "\x1b[31m"]
            .iter()
            .fold(shown(true), |text, code| text.replace(code, ""));
        assert_ne!(shown(true), shown(false));
        assert_eq!(stripped, shown(false));
    }
}
