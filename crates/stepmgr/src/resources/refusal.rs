//! Why a step does not get what it asks for.

use std::fmt;

use slurmd_wire::ReturnCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: ReturnCode,
    /// What srun prints besides the code's own wording.
    pub text: Option<&'static str>,
    pub shortage: Option<Shortage>,
}

/// What a step lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shortage {
    Nodes,
    Cpus,
    Memory,
    Gres,
    Ports,
}

impl Refusal {
    /// Whether the step fits the job, and need only wait for other steps to end.
    pub fn is_busy(&self) -> bool {
        [ReturnCode::NODES_BUSY, ReturnCode::PORTS_BUSY].contains(&self.code)
    }

    pub(super) fn new(code: ReturnCode, text: &'static str) -> Self {
        Self { code, text: Some(text), shortage: None }
    }

    pub(super) fn saying(self, text: &'static str) -> Self {
        Self { text: Some(text), ..self }
    }

    /// The same shortage, once it is known to pass.
    pub(super) fn into_busy(self) -> Self {
        let shortage = self.shortage.unwrap_or(Shortage::Cpus);
        let code = match shortage {
            Shortage::Ports => ReturnCode::PORTS_BUSY,
            _ => ReturnCode::NODES_BUSY,
        };
        Self { code, text: None, shortage: Some(shortage) }
    }
}

impl From<ReturnCode> for Refusal {
    fn from(code: ReturnCode) -> Self {
        Self { code, text: None, shortage: None }
    }
}

impl Shortage {
    /// The refusal of a step that lacks this even in an idle job.
    pub(super) fn refusal(self) -> Refusal {
        self.refusal_as(match self {
            Self::Nodes => ReturnCode::REQUESTED_NODE_CONFIG_UNAVAILABLE,
            Self::Cpus => ReturnCode::TOO_MANY_REQUESTED_CPUS,
            Self::Memory => ReturnCode::INVALID_TASK_MEMORY,
            Self::Gres => ReturnCode::INVALID_GRES,
            Self::Ports => ReturnCode::PORTS_INVALID,
        })
    }

    /// Where stock has another code for it. One that misleads gets a text that names the cause.
    pub(super) fn refusal_as(self, code: ReturnCode) -> Refusal {
        Refusal { code, text: None, shortage: Some(self) }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nodes => "nodes",
            Self::Cpus => "CPUs",
            Self::Memory => "memory",
            Self::Gres => "generic resources",
            Self::Ports => "reserved ports",
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.text, self.shortage) {
            (Some(text), _) => f.write_str(text),
            (None, Some(shortage)) if self.is_busy() => write!(f, "waiting for {shortage}"),
            (None, Some(shortage)) => write!(f, "the job has not enough {shortage}"),
            (None, None) => self.code.fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}
