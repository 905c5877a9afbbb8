//! Keeping other people's text from forging a line or driving a terminal.

use std::fmt::{self, Write};

/// A user's path or notice can be megabytes long.
const LONGEST: usize = 16 << 10;
const CUT: &str = "...";

/// The text on one line, with escapes such as `\n` for whatever a terminal or a viewer would act on.
pub fn printable(text: &str) -> String {
    let mut line = OneLine::default();
    let _ = line.write_str(text);
    line.text
}

/// The same, cut to `most` characters.
pub fn abridged(text: &str, most: usize) -> String {
    let mut line = printable(text);
    if let Some((end, _)) = line.char_indices().nth(most) {
        line.replace_range(end.., CUT);
    }
    line
}

#[derive(Default)]
pub struct OneLine {
    pub text: String,
    cut: bool,
}

/// Besides control characters, those that separate lines or change the direction of writing.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Write for OneLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.text.len() >= LONGEST {
                if !std::mem::replace(&mut self.cut, true) {
                    self.text += CUT;
                }
                break;
            } else if is_active(character) {
                self.text.extend(character.escape_default())
            } else {
                self.text.push(character)
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_start_a_line_or_an_escape() {
        assert_eq!(printable("é\n[forged] \x1b[2J"), r"é\n[forged] \u{1b}[2J");
        assert_eq!(printable("\r\u{9b}\u{2028}\u{202e}"), r"\r\u{9b}\u{2028}\u{202e}");
    }

    #[test]
    fn a_long_text_is_cut() {
        assert_eq!([abridged("éé", 2), abridged("ééé", 2)], ["éé", "éé..."]);
        assert_eq!(printable(&"x".repeat(LONGEST)).len(), LONGEST);
        assert_eq!(printable(&"x".repeat(1 << 20)), "x".repeat(LONGEST) + CUT);
    }
}
