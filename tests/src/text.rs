//! Assertions on text that show the text when they fail.

use regex_lite::Regex;

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// `pattern` is a regular expression in which `^` and `$` match at each line.
#[track_caller]
pub fn assert_matches(text: &str, pattern: &str) {
    let regex = Regex::new(&format!("(?m){pattern}")).expect("a valid pattern");
    assert!(regex.is_match(text), "expected /{pattern}/ in:\n{text}");
}

/// For the output of tasks that run side by side.
pub fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}
