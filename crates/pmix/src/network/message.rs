//! Stock's messages between the PMIx servers of a step. They are the same in every release.

use crate::{Process, Status};

const MAGIC: u32 = 0xcafe_ca11;
pub const HEADER_LEN: usize = 21;
const LONGEST_NAMESPACE: usize = 255;
/// Of a fence. Each takes several times its size in memory, outside the job's limit.
const MOST_MEMBERS: u32 = 1 << 22;

const UP: u32 = 1;
const DOWN: u32 = 2;
const FETCH: u32 = 3;
const GREETING: u32 = 4;
const RING: u32 = 5;
/// A stock built with `--enable-developer` has one kind more.
const DEVELOPERS_RING: u32 = 6;

const TREE_FENCE: u32 = 0;
const RING_FENCE: u32 = 1;
const QUESTION: u8 = 1;
const ANSWER: u8 = 2;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is cut short")]
    Short,
    #[error("its {0} is wrong")]
    Wrong(&'static str),
    #[error("it offers a direct connection that is not TCP; set PMIxDirectConnUCX=no in mpi.conf")]
    NotTcp,
    #[error("its fence has more than {MOST_MEMBERS} members")]
    TooManyMembers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The sender's place among the job's nodes.
    pub sender: u32,
    /// Counts the fences of one group, or the sender's fetches.
    pub sequence: u32,
    /// Where the sender listens for a direct connection.
    pub port: Option<u16>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// Opens a direct connection with a token. Through slurmd it is empty.
    Greeting(Vec<u8>),
    Fence {
        leg: Leg,
        members: Vec<Process>,
        data: Vec<u8>,
    },
    Question(Process),
    Answer {
        owner: Process,
        status: Status,
        data: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    Up,
    Down,
    /// `origin` and `from` are places in the ring, and `hops` counts the nodes between them.
    Ring {
        origin: u32,
        from: u32,
        hops: u32,
    },
}

/// The order of the header's bytes. The rest of a message has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Network,
    Native,
}

pub struct Header {
    kind: u32,
    sequence: u32,
    sender: u32,
    pub body_len: u32,
    has_port: bool,
}

impl Header {
    /// The magic number tells the byte order.
    pub fn decode(bytes: &[u8; HEADER_LEN]) -> Result<Self, Malformed> {
        let mut input = Input(bytes);
        let number = match u32::from_be_bytes(input.array()?) {
            MAGIC => u32::from_be_bytes,
            magic if magic.swap_bytes() == MAGIC => u32::from_le_bytes,
            _ => return Err(Malformed::Wrong("magic number")),
        };
        let mut next = || input.array().map(number);
        let (kind, sequence, sender, body_len) = (next()?, next()?, next()?, next()?);
        Ok(Self { kind, sequence, sender, body_len, has_port: input.array()? != [0] })
    }

    pub fn with_body(self, bytes: &[u8]) -> Result<Message, Malformed> {
        if bytes.len() != self.body_len as usize {
            return Err(Malformed::Wrong("length"));
        }
        let mut input = Input(bytes);
        let port = self.has_port.then(|| input.blob()?.try_into().map_err(|_| Malformed::NotTcp));
        let port = port.transpose()?.map(u16::from_ne_bytes);
        let body = match self.kind {
            GREETING => Body::Greeting(input.0.to_vec()),
            UP => input.fence(Some(Leg::Up))?,
            DOWN => input.fence(Some(Leg::Down))?,
            RING | DEVELOPERS_RING => input.fence(None)?,
            FETCH => input.fetch()?,
            _ => return Err(Malformed::Wrong("kind")),
        };
        Ok(Message { sender: self.sender, sequence: self.sequence, port, body })
    }
}

impl Message {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (header, body) = bytes.split_first_chunk().ok_or(Malformed::Short)?;
        Header::decode(header)?.with_body(body)
    }

    pub fn encode(&self, order: ByteOrder) -> Vec<u8> {
        let mut output = Output(vec![0; HEADER_LEN]);
        if let Some(port) = self.port {
            output.blob(&port.to_ne_bytes());
        }
        let kind = match &self.body {
            Body::Greeting(token) => {
                output.0.extend(token);
                GREETING
            }
            Body::Fence { leg, members, data } => output.fence(*leg, self.sequence, members, data),
            Body::Question(owner) => output.fetch(QUESTION, owner, Status::SUCCESS, None),
            Body::Answer { owner, status, data } => {
                output.fetch(ANSWER, owner, *status, Some(data))
            }
        };
        let number = if order == ByteOrder::Native { u32::to_ne_bytes } else { u32::to_be_bytes };
        let body_len = length(output.0.len() - HEADER_LEN);
        let header = [MAGIC, kind, self.sequence, self.sender, body_len].map(number);
        output.0[..HEADER_LEN - 1].copy_from_slice(header.as_flattened());
        output.0[HEADER_LEN - 1] = self.port.is_some().into();
        output.0
    }
}

fn length(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed::Short)?;
        self.0 = rest;
        Ok(*array)
    }

    fn number(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    fn blob(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.number()? as usize;
        self.0.split_off(..len).ok_or(Malformed::Short)
    }

    fn process(&mut self) -> Result<Process, Malformed> {
        let name = self.blob()?.strip_suffix(&[0]).filter(|name| name.len() <= LONGEST_NAMESPACE);
        let name = name.and_then(|name| str::from_utf8(name).ok());
        let namespace = name.ok_or(Malformed::Wrong("namespace"))?.to_owned();
        Ok(Process { namespace, rank: self.number()? })
    }

    /// A ring's leg is in the body.
    fn fence(&mut self, leg: Option<Leg>) -> Result<Body, Malformed> {
        if self.number()? != if leg.is_some() { TREE_FENCE } else { RING_FENCE } {
            return Err(Malformed::Wrong("algorithm"));
        }
        let count = self.number()?;
        if count > MOST_MEMBERS {
            return Err(Malformed::TooManyMembers);
        }
        let members = (0..count).map(|_| self.process()).collect::<Result<_, _>>()?;
        let leg = leg.map_or_else(|| self.ring_leg(), Ok)?;
        Ok(Body::Fence { leg, members, data: self.0.to_vec() })
    }

    /// A C structure as it lies in memory. The header and the length say the rest of it again.
    fn ring_leg(&mut self) -> Result<Leg, Malformed> {
        let mut structure = Input(self.blob()?);
        let mut next = || structure.array().map(u32::from_ne_bytes);
        let (_unset, origin, _sequence, hops, from) = (next()?, next()?, next()?, next()?, next()?);
        Ok(Leg::Ring { origin, from, hops })
    }

    fn fetch(&mut self) -> Result<Body, Malformed> {
        let ([direction], owner) = (self.array()?, self.process()?);
        let (_senders_namespace, status) = (self.blob()?, Status(self.number()?.cast_signed()));
        match direction {
            QUESTION => Ok(Body::Question(owner)),
            ANSWER if status == Status::SUCCESS => {
                Ok(Body::Answer { owner, status, data: self.blob()?.to_vec() })
            }
            ANSWER => Ok(Body::Answer { owner, status, data: Vec::new() }),
            _ => Err(Malformed::Wrong("direction")),
        }
    }
}

struct Output(Vec<u8>);

impl Output {
    fn number(&mut self, number: u32) {
        self.0.extend(number.to_be_bytes());
    }

    fn blob(&mut self, bytes: &[u8]) {
        self.number(length(bytes.len()));
        self.0.extend(bytes);
    }

    fn name(&mut self, name: &str) {
        self.blob(&[name.as_bytes(), &[0]].concat());
    }

    fn process(&mut self, process: &Process) {
        self.name(&process.namespace);
        self.number(process.rank);
    }

    fn fence(&mut self, leg: Leg, sequence: u32, members: &[Process], data: &[u8]) -> u32 {
        self.number(if matches!(leg, Leg::Ring { .. }) { RING_FENCE } else { TREE_FENCE });
        self.number(length(members.len()));
        members.iter().for_each(|member| self.process(member));
        let kind = match leg {
            Leg::Up => UP,
            Leg::Down => DOWN,
            Leg::Ring { origin, from, hops } => {
                let mut structure =
                    [0, origin, sequence, hops, from].map(u32::to_ne_bytes).concat();
                structure.resize(structure.len().next_multiple_of(align_of::<usize>()), 0);
                structure.extend(data.len().to_ne_bytes());
                self.blob(&structure);
                RING
            }
        };
        self.0.extend(data);
        kind
    }

    fn fetch(
        &mut self,
        direction: u8,
        owner: &Process,
        status: Status,
        data: Option<&[u8]>,
    ) -> u32 {
        self.0.push(direction);
        self.process(owner);
        self.name(&owner.namespace);
        self.number(status.0.cast_unsigned());
        data.into_iter().for_each(|data| self.blob(data));
        FETCH
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn samples() -> Vec<Message> {
        let owner = Process { namespace: "slurm.pmix.7.0".into(), rank: 3 };
        let fence = |leg| Body::Fence { leg, members: vec![owner.clone(); 2], data: vec![1, 2] };
        let bodies = [
            Body::Greeting(b"token".to_vec()),
            fence(Leg::Up),
            fence(Leg::Down),
            fence(Leg::Ring { origin: 1, from: 3, hops: 2 }),
            Body::Question(owner.clone()),
            Body::Answer { owner: owner.clone(), status: Status::SUCCESS, data: vec![9] },
            Body::Answer { owner: owner.clone(), status: Status::NOT_FOUND, data: Vec::new() },
        ];
        let ports = [None, Some(4321)].into_iter().cycle();
        let message = |(body, port)| Message { sender: 5, sequence: 6, port, body };
        bodies.into_iter().zip(ports).map(message).collect()
    }

    #[test]
    fn every_message_is_read_back_in_either_byte_order() {
        for message in samples() {
            for order in [ByteOrder::Network, ByteOrder::Native] {
                assert_eq!(Message::decode(&message.encode(order)).as_ref(), Ok(&message));
            }
        }
    }

    #[test]
    fn sizes_that_the_sender_chose_are_checked() {
        let owner = Process { namespace: "n".repeat(256), rank: 0 };
        let long = Message { sender: 0, sequence: 0, port: None, body: Body::Question(owner) };
        let refusal = Message::decode(&long.encode(ByteOrder::Network));
        assert_eq!(refusal, Err(Malformed::Wrong("namespace")));

        let offer = Message { port: Some(1), body: Body::Greeting(vec![0; 100]), ..long };
        let mut bytes = offer.encode(ByteOrder::Network);
        bytes[HEADER_LEN + 3] = 64;
        assert_eq!(Message::decode(&bytes), Err(Malformed::NotTcp));

        let mut bytes = samples()[2].encode(ByteOrder::Network);
        bytes[HEADER_LEN + 4..][..4].fill(0xff);
        assert_eq!(Message::decode(&bytes), Err(Malformed::TooManyMembers));
        bytes[HEADER_LEN + 4..][..4].copy_from_slice(&MOST_MEMBERS.to_be_bytes());
        assert_eq!(Message::decode(&bytes), Err(Malformed::Short));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_message_is_refused_or_holds_no_more_than_its_bytes(
            sample in 0..7usize,
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        ) {
            let mut bytes = samples()[sample].encode(ByteOrder::Network);
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            if let Ok(message) = Message::decode(&bytes) {
                prop_assert!(message.encode(ByteOrder::Network).len() <= 2 * bytes.len());
            }
        }
    }
}
