//! slurm.conf, its sibling files and host lists.
