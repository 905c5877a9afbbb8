//! Inputs for the unit tests.

use slurmd_conf::Config;

use crate::Release;

pub fn release(name: &str) -> Release {
    Release::new(name.parse().unwrap())
}

pub fn config(settings: &str) -> Config {
    let text = format!("ClusterName=c\nSlurmctldHost=ctl(10.0.0.1)\n{settings}\nNodeName=n[1-3]\n");
    Config::parse(text, "/etc/slurm/slurm.conf").unwrap().config
}
