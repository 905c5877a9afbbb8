//! The formats between slurmd and slurmstepd, and in the spool.
