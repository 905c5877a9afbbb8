//! Small C programs, built inside the sandbox.

use crate::{Debian, exists, sh, write};

/// Builds `source` into the file `name` in alice's home, with `flags` after it on gcc's line.
///
/// Only trixie has a compiler, so a test on another tree needs `.with(&[Debian::Trixie])`.
#[track_caller]
pub fn compile(name: &str, source: &str, flags: &str) {
    write(&format!("{name}.c"), source);
    let gcc = sh(&format!("gcc -Wall -Werror -o {name} {name}.c {flags}"));
    if exists("/usr/bin/gcc") { gcc } else { gcc.on(Debian::Trixie) }.out();
}
