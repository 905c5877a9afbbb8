//! The number by which the controller notices that a node has another slurm.conf.

use std::ffi::c_char;

const POLYNOMIAL: u32 = 0x1021;

/// CRC-16/XMODEM in a 32-bit register whose upper half is never cleared.
pub(crate) fn update(hash: u32, bytes: &[u8]) -> u32 {
    bytes.iter().fold(hash, |hash, &byte| {
        // Slurm reads C chars, so a byte above 127 is negative on x86 and positive on ARM.
        let input = i32::from(c_char::from_ne_bytes([byte])).cast_unsigned() << 8;
        (0..8).fold(hash ^ input, |state, _| (state << 1) ^ ((state >> 15 & 1) * POLYNOMIAL))
    })
}
