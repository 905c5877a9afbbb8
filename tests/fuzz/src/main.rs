//! libFuzzer around the target that the environment names. `tests/fuzz/run` builds and starts it.

#![no_main]

use std::alloc::System;
use std::sync::LazyLock;

use cap::Cap;
use slurmd_fuzz::Session;

/// Without a sanitizer, libFuzzer's own limit on allocations does nothing.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, 256 << 20);

static SESSION: LazyLock<Session> = LazyLock::new(Session::from_environment);

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&SESSION), |input: &[u8]| SESSION.run(input));
