//! Real Slurm clusters in private namespaces.
