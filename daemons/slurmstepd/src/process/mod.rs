//! Starting a step's processes, and finding, signalling and killing them.

mod core_dumps;
mod duty;
mod helper;
mod members;
pub mod orphans;
mod prepared;

pub use self::duty::{Duty, Place, Provision, start_helper, start_task};
pub use self::helper::{Helper, Parent};
pub use self::members::{Members, describe};
pub use self::prepared::{Phase, Prepared, PreparedProcess, start_host};
