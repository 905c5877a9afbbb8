//! What passes between a daemon and its plugins' process. slurmd may be another build than the
//! slurmstepd that hosts its plugins, so these numbers keep their meanings.

/// Room for the longest request or note.
pub(crate) const LONGEST_PACKET: usize = 132 << 10;
/// A packet of only this byte brings a descriptor for the request that follows.
pub const CARRIER: u8 = 0;
const NONE: u32 = u32::MAX;

/// The only request to the host of slurmd's context: it ends the plugins, and then the process.
pub fn exit_request() -> Vec<u8> {
    [1_u32, 0, 0].map(u32::to_ne_bytes).concat()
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
        assert_eq!(exit_request(), [1_u32, 0, 0].map(u32::to_ne_bytes).concat());
    }
}
