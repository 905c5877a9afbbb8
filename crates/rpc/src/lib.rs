//! Slurm's RPC transport.
