//! SPANK plugins, built against the header of the sandbox's own Slurm.

use crate::{compile, out, root, write};

/// Notes every callback, with all that it can learn there, in [`TRACE`].
pub const TRACER: &str = include_str!("tracer.c");
/// Fails, crashes or hangs where [`misbehave`] says.
pub const ACTOR: &str = include_str!("actor.c");
/// Changes its processes as container plugins do.
pub const CONTAINER: &str = include_str!("container.c");
/// Sets its process up as site plugins do, and runs `/opt/callback` in `task_exit` and `exit`.
pub const PREPARER: &str = include_str!("preparer.c");
/// Asks the controller about its job, and notes the answer in [`TRACE`].
pub const ASKER: &str = include_str!("asker.c");

pub const TRACE: &str = "/run/trace";

/// Makes `/plugins/NAME.so`. `-D` flags may follow.
#[track_caller]
pub fn build(name: &str, source: &str, flags: &str) {
    out("cp -r /usr/include/slurm .");
    compile(name, source, &format!("-I. -shared -fPIC -pthread -DNAME={name} {flags}"));
    root(&format!("install -D {name} /plugins/{name}.so; install -m 666 /dev/null {TRACE}"));
}

/// Clients read this file too.
pub fn stack(lines: &str) {
    write("/etc/slurm/plugstack.conf", &format!("{lines}\n"));
}

/// `action` is a number to return, `abort`, `hang` or `missing`, which calls an unknown function.
/// `place` is `slurmd`, `script`, `batch`, `extern` or `step`, a colon, and the callback.
pub fn misbehave(place: &str, action: &str) {
    write("/run/act", &format!("{place} {action}\n"));
}
