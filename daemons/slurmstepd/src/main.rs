//! Slurm's job step supervisor.

fn main() {}
