//! A step's standard I/O connection to srun or sattach, and its terminal's size.

use crate::codec::{Codec, fields};
use crate::{Error, Problem, Result, Version};

/// The first message on a connection, from the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IoInit {
    pub version: Version,
    pub node_id: u32,
    /// How many ends of file the client must expect on each stream.
    pub stdout_streams: u32,
    pub stderr_streams: u32,
    /// The `io_key()` of the launch or reattach request, unchanged.
    pub key: Vec<u8>,
}

impl IoInit {
    /// The bytes to send: a 32-bit length, then the message.
    pub fn encode_with_length(&self) -> Vec<u8> {
        Codec::write(self.version, |c| c.measured(0, |c| self.clone().layout(c)))
    }

    /// Decodes the bytes that follow the length.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut init = Self::default();
        Codec::read(Version::NEWEST, bytes, |c| init.layout(c))
            .map_err(|error| error.within("IoInit"))?;
        Ok(init)
    }

    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; version, node_id, stdout_streams, stderr_streams, key => Codec::blob);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoKind {
    /// Input for the one task that `global_task` names.
    #[default]
    Stdin = 0,
    Stdout = 1,
    Stderr = 2,
    AllStdin = 3,
    /// Has no data, and is answered in kind.
    ConnectionTest = 4,
}

/// Comes before `length` bytes of data. A length of 0 is the end of that stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoHeader {
    pub kind: IoKind,
    pub global_task: u16,
    pub local_task: u16,
    pub length: u32,
}

impl IoHeader {
    pub const SIZE: usize = 10;
    /// The most data that may follow one header.
    pub const MAX_DATA: usize = 1024;

    pub fn encode(self) -> [u8; Self::SIZE] {
        let [k0, k1] = (self.kind as u16).to_be_bytes();
        let [g0, g1] = self.global_task.to_be_bytes();
        let [t0, t1] = self.local_task.to_be_bytes();
        let [l0, l1, l2, l3] = self.length.to_be_bytes();
        [k0, k1, g0, g1, t0, t1, l0, l1, l2, l3]
    }

    /// Refuses an unknown kind, and a length above [`MAX_DATA`](Self::MAX_DATA).
    pub fn decode(bytes: [u8; Self::SIZE]) -> Result<Self> {
        let unsupported = |field: &str, offset, value: u32| Error::Malformed {
            field: format!("IoHeader.{field}"),
            offset,
            problem: Problem::Unsupported(value.into()),
        };
        let [k0, k1, g0, g1, t0, t1, length @ ..] = bytes;
        let kind = match u16::from_be_bytes([k0, k1]) {
            0 => IoKind::Stdin,
            1 => IoKind::Stdout,
            2 => IoKind::Stderr,
            3 => IoKind::AllStdin,
            4 => IoKind::ConnectionTest,
            other => return Err(unsupported("kind", 0, other.into())),
        };
        let length = u32::from_be_bytes(length);
        if length as usize > Self::MAX_DATA {
            return Err(unsupported("length", 6, length));
        }
        let (global_task, local_task) =
            (u16::from_be_bytes([g0, g1]), u16::from_be_bytes([t0, t1]));
        Ok(Self { kind, global_task, local_task, length })
    }
}

/// What `srun --pty` sends on its second connection when its terminal is resized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WindowSize {
    pub columns: u16,
    pub rows: u16,
}

impl WindowSize {
    pub const SIZE: usize = 4;

    pub fn encode(self) -> [u8; Self::SIZE] {
        let ([c0, c1], [r0, r1]) = (self.columns.to_be_bytes(), self.rows.to_be_bytes());
        [c0, c1, r0, r1]
    }

    pub fn decode([c0, c1, r0, r1]: [u8; Self::SIZE]) -> Self {
        Self { columns: u16::from_be_bytes([c0, c1]), rows: u16::from_be_bytes([r0, r1]) }
    }
}
