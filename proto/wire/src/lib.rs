//! Slurm's byte formats, at every protocol version.
