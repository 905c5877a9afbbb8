//! What the PMI-2 servers of a step and its srun say to each other. It is alike in every release.

use crate::codec::{Codec, Layout, layout};
use crate::{AuthBlock, Problem, Result, Text};

/// Between nodes it is the data of a [`ForwardData`](crate::ForwardData). To srun it goes over
/// a connection of its own, after its 32-bit length, and so does any answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TreeMessage {
    FenceIn(FenceIn),
    FenceOut(FenceOut),
    /// Answered with a [`SpawnResult`] that says only whether srun has set about it.
    Spawn(Spawn),
    Spawned(SpawnResult),
    /// A name and its port. Answered with a `u32`, 0 for success.
    Publish(Pair),
    /// Answered like `Publish`.
    Unpublish(Text),
    /// Answered with an `Option<Text>`.
    Lookup(Text),
    RingIn {
        node_id: u32,
        span: RingSpan,
    },
    RingOut(RingSpan),
}

impl Default for TreeMessage {
    fn default() -> Self {
        Self::FenceIn(FenceIn::default())
    }
}

impl Layout for TreeMessage {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let kinds = [
            Self::FenceIn(FenceIn::default()),
            Self::FenceOut(FenceOut::default()),
            Self::Spawn(Spawn::default()),
            Self::Spawned(SpawnResult::default()),
            Self::Publish(Pair::default()),
            Self::Unpublish(Text::default()),
            Self::Lookup(Text::default()),
            Self::RingIn { node_id: 0, span: RingSpan::default() },
            Self::RingOut(RingSpan::default()),
        ];
        let own = std::mem::discriminant(self);
        let own = kinds.iter().position(|kind| std::mem::discriminant(kind) == own);
        let number = c.count16(own.unwrap_or_default())?;
        if c.is_reading() {
            let kind = kinds.into_iter().nth(number);
            *self = kind.ok_or_else(|| c.error(Problem::Invalid("no such PMI-2 message")))?;
        }
        match self {
            Self::FenceIn(fence) => c.value(fence),
            Self::FenceOut(fence) => c.value(fence),
            Self::Spawn(spawn) => c.value(spawn),
            Self::Spawned(result) => c.value(result),
            Self::Publish(pair) => c.value(pair),
            Self::Unpublish(name) | Self::Lookup(name) => c.value(name),
            Self::RingIn { node_id, span } => c.value(node_id).and_then(|()| c.value(span)),
            Self::RingOut(span) => c.value(span),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pair {
    pub key: Text,
    pub value: Text,
}
layout!(Pair: key, value);

/// All tasks on a node and on those below it have entered a fence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FenceIn {
    pub node_id: u32,
    pub node_name: String,
    /// This node and all below it.
    pub node_count: u32,
    /// Fences are numbered from 1.
    pub sequence: u32,
    pub pairs: Vec<Pair>,
}
layout!(FenceIn: node_id, node_name, node_count, sequence, pairs => Codec::pairs_to_the_end);

/// srun ends a fence, with what every task has put since the last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FenceOut {
    pub sequence: u32,
    pub pairs: Vec<Pair>,
}
layout!(FenceOut: sequence, pairs => Codec::pairs_to_the_end);

/// Going up, a run of the ring: its length, and the values at its own ends. Coming down: the
/// position of its first task, and the values of its neighbours.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RingSpan {
    pub count: u32,
    pub left: Text,
    pub right: Text,
}

impl Layout for RingSpan {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        crate::codec::fields!(c, self; count, left, right);
        // Stock sends the unused part of its buffer too.
        c.rest(&mut Vec::new())
    }
}

/// Asks srun to start a further step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spawn {
    /// A token with no payload, for the job's user.
    pub auth: AuthBlock,
    /// Where srun sends the result.
    pub node_name: String,
    /// What the new step's key-value space starts with.
    pub presets: Vec<Pair>,
    pub programs: Vec<SpawnProgram>,
}

impl Layout for Spawn {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let plugin_id = c.pass(self.auth.plugin_id)?;
        let token = c.pass(Text::from(self.auth.token().unwrap_or_default()))?;
        self.auth = AuthBlock::new(plugin_id, &token);
        // srun chooses the sequence number.
        c.pass(0u32)?;
        c.value(&mut self.node_name)?;
        let programs = c.count32(self.programs.len())?;
        c.value(&mut self.presets)?;
        c.items_with(&mut self.programs, programs, Codec::value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpawnProgram {
    pub program: Text,
    pub tasks: u32,
    pub arguments: Vec<Text>,
    pub info: Vec<Pair>,
}
layout!(SpawnProgram: program, tasks, arguments, info);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpawnResult {
    pub sequence: u32,
    /// 0 for success.
    pub code: u32,
    /// The new step's srun.
    pub port: u16,
    pub job: Option<Text>,
    pub task_codes: Vec<u32>,
}
layout!(SpawnResult: sequence, code, port, job, task_codes);

impl Codec<'_> {
    fn pairs_to_the_end(&mut self, pairs: &mut Vec<Pair>) -> Result<()> {
        pairs.iter_mut().try_for_each(|pair| self.value(pair))?;
        while !self.left().is_empty() {
            self.make_room::<Pair>(1)?;
            pairs.push(self.pass(Pair::default())?);
        }
        Ok(())
    }
}
