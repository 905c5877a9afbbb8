//! File name patterns of `--input`, `--output` and `--error`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use slurmd_release::Release;

use crate::ids::format_sluid;

const MAX_WIDTH: usize = 10;
/// Linux opens no path of this length, so expansion can stop there. `%x` could make gigabytes.
const PATH_MAX: usize = 4096;

/// What the letters of a pattern stand for.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub release: Release,
    pub directory: &'a [u8],
    pub job: u32,
    /// `None` for the batch script.
    pub step: Option<u32>,
    pub sluid: u64,
    pub array_job: u32,
    /// Outside an array this is Slurm's "no value", which stock prints as a number.
    pub array_task: u32,
    pub restarts: u32,
    pub job_name: &'a [u8],
    pub user: &'a str,
    pub host: &'a str,
    pub node: u32,
    pub task: u32,
}

impl Fields<'_> {
    /// The absolute path that `pattern` names. Any backslash turns expansion off.
    pub fn expand(&self, pattern: &[u8]) -> PathBuf {
        let mut path = Vec::new();
        if !pattern.starts_with(b"/") {
            path.extend(self.directory);
            if !path.ends_with(b"/") {
                path.push(b'/');
            }
        }
        if pattern.contains(&b'\\') {
            self.unescape(pattern, &mut path);
        } else {
            self.substitute(pattern, &mut path);
        }
        OsString::from_vec(path).into()
    }

    fn unescape(&self, pattern: &[u8], path: &mut Vec<u8>) {
        let mut bytes = pattern.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            if byte != b'\\'
                || (!self.release.uniform_file_names && bytes.next_if_eq(&b'\\').is_some())
            {
                path.push(byte);
            }
        }
    }

    fn substitute(&self, pattern: &[u8], path: &mut Vec<u8>) {
        let mut bytes = pattern.iter().copied().peekable();
        while let Some(byte) = bytes.next().filter(|_| path.len() < PATH_MAX) {
            if byte != b'%' || bytes.next_if_eq(&b'%').is_some() {
                path.push(byte);
                continue;
            }
            let digits: Vec<u8> =
                std::iter::from_fn(|| bytes.next_if(u8::is_ascii_digit)).collect();
            let width = digits
                .iter()
                .fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(MAX_WIDTH));
            if let Some(value) = bytes.peek().and_then(|&letter| self.value(letter, width)) {
                bytes.next();
                path.extend(value);
            } else if self.release.uniform_file_names {
                if bytes.peek().is_some() || !digits.is_empty() {
                    path.push(b'%');
                    path.extend(digits.into_iter().chain(bytes.next()));
                }
            } else if self.step.is_none() {
                path.push(*digits.last().unwrap_or(&b'%'));
            } else {
                path.push(b'%');
                path.extend(digits);
            }
        }
    }

    fn value(&self, letter: u8, width: usize) -> Option<Vec<u8>> {
        let padded = |number: u32| format!("{number:0width$}");
        let uniform = self.release.uniform_file_names;
        let text = match (letter, self.step) {
            (b't', _) => padded(self.task),
            (b'n', _) => padded(self.node),
            (b'N', _) => self.host.to_owned(),
            (b'u', _) => self.user.to_owned(),
            // srun has replaced the other letters, so what looks like one was escaped.
            (_, Some(_)) if !uniform => return None,
            (b'A', _) => padded(self.array_job),
            (b'a', _) => padded(self.array_task),
            (b'b', _) if self.release.array_digit_in_file_names => padded(self.array_task % 10),
            (b'J', Some(step)) => format!("{}.{step}", padded(self.job)),
            (b'J' | b'j', _) => padded(self.job),
            (b's', Some(step)) => padded(step),
            (b's', None) => "batch".to_owned(),
            (b'r', _) if uniform => padded(self.restarts),
            (b'S', _) if uniform => format_sluid(self.sluid),
            (b'x', _) => return Some(self.job_name.to_vec()),
            _ => return None,
        };
        Some(text.into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::release;

    fn expand(name: &str, step: Option<u32>, pattern: &str) -> String {
        let fields = Fields {
            release: release(name),
            directory: b"/w%j",
            job: 7,
            step,
            sluid: 33,
            array_job: 6,
            array_task: 13,
            restarts: 2,
            job_name: b"run",
            user: "alice",
            host: "n1",
            node: 1,
            task: 4,
        };
        fields.expand(pattern.as_bytes()).to_str().unwrap().to_owned()
    }

    #[test]
    fn expansion_stops_where_no_path_can_be_opened() {
        let path = expand("26.05", Some(0), &"%x".repeat(100_000));
        assert!((PATH_MAX..PATH_MAX + 3).contains(&path.len()), "{}", path.len());
    }

    #[test]
    fn a_batch_job_knows_every_letter_of_its_release() {
        let pattern = "%A_%3a_%b_%j_%J_%N_%n_%s_%t_%u_%x_%%_%20j_%q_%4q_%r_%S";
        let common = "7_7_n1_1_batch_4_alice_run_%_0000000007_%q";
        assert_eq!(expand("24.05", None, pattern), format!("/w%j/6_013_%b_{common}_4q_%r_%S"));
        assert_eq!(expand("24.11", None, pattern), format!("/w%j/6_013_3_{common}_4q_%r_%S"));
        assert_eq!(
            expand("25.11", None, pattern),
            format!("/w%j/6_013_3_{common}_%4q_2_s0000000000011")
        );
    }

    #[test]
    fn a_step_expands_what_srun_left() {
        assert_eq!(expand("24.11", Some(3), "/%3t%n_%2N_%%t_%j_%4q"), "/0041_n1_%t_%j_%4q");
        assert_eq!(expand("26.05", Some(3), "/%3t%n_%J_%2s"), "/0041_7.3_03");
    }

    #[test]
    fn a_backslash_turns_expansion_off() {
        assert_eq!(expand("24.11", None, r"e\_%j\\x"), r"/w%j/e_%j\x");
        assert_eq!(expand("26.05", None, r"e\_%j\\x"), "/w%j/e_%jx");
    }

    #[test]
    fn a_pattern_may_break_off() {
        assert_eq!(expand("24.11", None, "/e%5%j%"), "/e57%");
        assert_eq!(expand("26.05", None, "/e%5%j%"), "/e%5%j");
        assert_eq!(expand("26.05", None, "/%99999999999999999999999t%7"), "/0000000004%7");
    }
}
