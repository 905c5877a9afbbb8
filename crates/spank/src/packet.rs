//! What passes between a daemon and its plugins' process. slurmd may be another build than the
//! slurmstepd that hosts its plugins, so these numbers keep their meanings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::environment::Change;

/// Room for the longest variable.
pub(crate) const LONGEST_NOTE: usize = 132 << 10;
/// Three numbers.
pub(crate) const REQUEST_LENGTH: usize = 12;
const NONE: u32 = u32::MAX;

/// Each gets one answer, as does the start of the process. `task` is a place on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Ends the plugins, and then the process.
    Exit,
    /// Comes with the standard error of the first task.
    UserInit,
    /// Comes with the task's descriptors. The answer is its pid, and the task waits.
    Fork {
        task: u32,
        leader: Option<u32>,
    },
    /// Lets the tasks run.
    Release,
    TaskExit {
        task: u32,
        status: u32,
    },
}

impl Request {
    pub fn encode(self) -> Vec<u8> {
        let numbers = match self {
            Self::Exit => [1, 0, 0],
            Self::UserInit => [2, 0, 0],
            Self::Fork { task, leader } => [3, task, leader.unwrap_or(NONE)],
            Self::Release => [4, 0, 0],
            Self::TaskExit { task, status } => [5, task, status],
        };
        numbers.map(u32::to_ne_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let number =
            |place: usize| Some(u32::from_ne_bytes(*bytes.get(place * 4..)?.first_chunk()?));
        let (task, other) = (number(1)?, number(2)?);
        Some(match number(0)? {
            1 => Self::Exit,
            2 => Self::UserInit,
            3 => Self::Fork { task, leader: Some(other).filter(|leader| *leader != NONE) },
            4 => Self::Release,
            5 => Self::TaskExit { task, status: other },
            _ => return None,
        })
    }
}

/// A required plugin has said no, or could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    /// As Slurm numbers its errors.
    pub code: i32,
    pub text: String,
}

impl From<std::io::Error> for Refusal {
    fn from(cause: std::io::Error) -> Self {
        Self { code: -1, text: format!("spank: {cause}") }
    }
}

/// From the plugins' process: a tag, a number and a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Done {
        value: u32,
        remark: String,
    },
    Refused(Refusal),
    /// Whom to blame for a crash or a hang from here on.
    Entering {
        plugin: Option<usize>,
        place: String,
    },
    Changed(Change),
    /// The symbols that the plugin names and the node lacks.
    Lacks {
        plugin: usize,
        text: String,
    },
}

impl Note {
    pub fn encode(&self) -> Vec<u8> {
        let packet =
            |tag, number: u32, text: &[u8]| [&[tag][..], &number.to_ne_bytes(), text].concat();
        match self {
            Self::Done { value, remark } => packet(1, *value, remark.as_bytes()),
            Self::Refused(Refusal { code, text }) => {
                packet(2, code.cast_unsigned(), text.as_bytes())
            }
            Self::Entering { plugin, place } => {
                let plugin = plugin.and_then(|plugin| plugin.try_into().ok());
                packet(3, plugin.unwrap_or(NONE), place.as_bytes())
            }
            Self::Changed((name, value)) => {
                let value = value.iter().flat_map(|value| [b"=", value.as_bytes()]);
                packet(4, 0, &Vec::from_iter([name.as_bytes()].into_iter().chain(value)).concat())
            }
            Self::Lacks { plugin, text } => {
                packet(5, u32::try_from(*plugin).unwrap_or(NONE), text.as_bytes())
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[tag, number @ ..], rest) = bytes.split_first_chunk::<5>()?;
        let (number, text) = (u32::from_ne_bytes(number), String::from_utf8_lossy(rest).into());
        Some(match tag {
            1 => Self::Done { value: number, remark: text },
            2 => Self::Refused(Refusal { code: number.cast_signed(), text }),
            3 => {
                Self::Entering { plugin: (number != NONE).then_some(number as usize), place: text }
            }
            4 => {
                let mut parts = rest.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
                Self::Changed((parts.next()?.into(), parts.next().map(Into::into)))
            }
            5 => Self::Lacks { plugin: number as usize, text },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_slurmd_exchanges_with_another_build_is_frozen() {
        let packet = |tag: u8, number: i32| [&[tag][..], &number.to_ne_bytes(), b"x"].concat();
        let notes = [
            (Note::Done { value: 5, remark: "x".into() }, packet(1, 5)),
            (Note::Refused(Refusal { code: -1, text: "x".into() }), packet(2, -1)),
            (Note::Entering { plugin: Some(2), place: "x".into() }, packet(3, 2)),
            (Note::Lacks { plugin: 1, text: "x".into() }, packet(5, 1)),
        ];
        for (note, bytes) in notes {
            assert_eq!((note.encode(), Note::decode(&bytes)), (bytes, Some(note)));
        }
        assert_eq!(Request::Exit.encode(), [1_u32, 0, 0].map(u32::to_ne_bytes).concat());
    }

    #[test]
    fn an_empty_variable_is_not_a_removed_one() {
        for value in [None, Some(""), Some("a=b")] {
            let note = Note::Changed(("NAME".into(), value.map(Into::into)));
            assert_eq!(Note::decode(&note.encode()), Some(note));
        }
    }
}
