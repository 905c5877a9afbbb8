//! The stock step socket's formats.

#[cfg(target_endian = "little")]
mod golden;
mod properties;
mod rules;
