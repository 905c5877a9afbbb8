//! `srun --multi-prog`: a file that gives each range of tasks its own command.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// The words of the first line that covers `task`. `None` if there is none, or a quote is left open.
pub(crate) fn command_of(file: &[u8], task: u32) -> Option<Vec<OsString>> {
    let mut lines = file.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    while let Some(first) = lines.next() {
        let mut line = first.trim_ascii_start().to_vec();
        while line.ends_with(b"\\")
            && let Some(next) = lines.next()
        {
            line.pop();
            line.extend(next);
        }
        let mut parts = line.splitn(2, u8::is_ascii_whitespace);
        if let (Some(ranges), Some(command)) = (parts.next(), parts.next())
            && !ranges.starts_with(b"#")
            && let Some(offset) = offset_in(&String::from_utf8_lossy(ranges), task)
        {
            return split_words(command, task, offset);
        }
    }
    None
}

/// How many tasks come before `task` in a list such as `4-6,1`.
fn offset_in(ranges: &str, task: u32) -> Option<u32> {
    if ranges == "*" {
        return Some(task);
    }
    let mut before = 0u32;
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (Ok(low), Ok(high)) = (low.parse::<u32>(), high.parse::<u32>()) else { continue };
        if (low..=high).contains(&task) {
            return before.checked_add(task - low);
        }
        before = before.saturating_add(high.saturating_add(1).saturating_sub(low));
    }
    None
}

fn split_words(command: &[u8], task: u32, offset: u32) -> Option<Vec<OsString>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut bytes = command.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            b'%' => match bytes.next() {
                Some(b't') => word.extend(task.to_string().bytes()),
                Some(b'o') => word.extend(offset.to_string().bytes()),
                _ => {}
            },
            b'\'' => loop {
                match bytes.next()? {
                    b'\'' => break,
                    quoted => word.push(quoted),
                }
            },
            _ => word.push(byte),
        }
    }
    Some(words.into_iter().chain(word).map(OsString::from_vec).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &[u8] = b"# c\n0 /rec a%t 'b %t' d\\ e\n2-3,1 /rec %o\\\n  more\n5 'open\n* rest";

    #[test]
    fn the_first_matching_line_gives_the_command() {
        assert_eq!(command_of(FILE, 0).unwrap(), ["/rec", "a0", "b %t", "d e"]);
        assert_eq!(command_of(FILE, 1).unwrap(), ["/rec", "2", "more"]);
        assert_eq!(command_of(FILE, 3).unwrap(), ["/rec", "1", "more"]);
        assert_eq!(command_of(FILE, 4).unwrap(), ["rest"]);
    }

    #[test]
    fn a_missing_or_broken_line_gives_none() {
        assert_eq!(command_of(FILE, 5), None);
        assert_eq!(command_of(b"0-1 a", 2), None);
    }
}
