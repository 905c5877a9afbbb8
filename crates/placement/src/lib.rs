//! The CPUs and memory of this node, and which of them a task gets. No I/O.
//!
//! [`Topology`] is what the node registers. [`Allocation`] gives the CPUs that a step is confined to, and
//! [`bind_batch`] and [`bind_step`] those of each task.

mod allocation;
mod binding;
mod cpu_frequency;
mod geometry;
mod id_set;
mod reserved;
#[cfg(test)]
mod testing;
mod topology;

pub use allocation::{Allocation, own_cores};
pub use binding::{BindingError, bind_batch, bind_step, unbound};
pub use cpu_frequency::{CpuFrequencyOffer, ForbiddenGovernor, USERSPACE, cpu_frequency_request};
pub use geometry::{Counting, Geometry, GeometryWarning, SocketKind, choose_geometry};
pub use id_set::{IdSet, NotAList};
pub use reserved::{Reserved, SpecOrder};
pub use topology::{Machine, NumaNode, Topology};
