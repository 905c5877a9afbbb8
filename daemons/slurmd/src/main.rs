//! Slurm's compute node daemon.

fn main() {}
