//! Every difference between Slurm's releases that users can see, by name, and stock's wording.

mod settings;
mod table;
#[cfg(test)]
mod testing;
mod wording;

pub use table::Release;
pub use wording::{ErrorPrefix, HookOwner, KillCause, debug_levels_line, task_exit_line};
