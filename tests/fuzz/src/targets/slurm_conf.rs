//! slurm.conf, the files that it includes, and the node lines of slurmd's command line.

use slurmd_conf::Config;

use crate::fixtures::{parts, with_files, without_way_out};
use crate::{Parser, Target, samples};

pub const REQUIRED: &str = "\nClusterName=c\nSlurmctldHost=ctl\n";

pub const TARGET: Target = Target {
    name: "slurm_conf",
    sources: &[
        "crates/conf/src/config",
        "crates/conf/src/keys.rs",
        "crates/conf/src/nodes",
        "crates/conf/src/reader.rs",
        "crates/conf/src/steps.rs",
        "crates/conf/src/syntax.rs",
        "crates/conf/src/unsupported.rs",
    ],
    parsers: &[
        Parser { read: one_file, seeds: lines },
        Parser {
            read: two_files,
            seeds: || samples::of(&["ClusterName=a\nInclude %c\n\0KillWait=\\\n5"]),
        },
        Parser { read: flags, seeds: || samples::of(&["CPUs=4 Gres=gpu:2\0allow_ecores"]) },
    ],
};

/// Each node of a line is indexed, so these would take all the time. The `lists` target has them.
fn has_wide_range(text: &[u8]) -> bool {
    let mut ranges = text.split(|&byte| byte == b'[').skip(1).flat_map(|rest| rest.windows(5));
    ranges.any(|end| end[0] == b'-' && end[1..].iter().all(u8::is_ascii_digit))
}

fn one_file(text: &[u8]) {
    if has_wide_range(text) {
        return;
    }
    let text = [&without_way_out(text), REQUIRED.as_bytes()].concat();
    if let Ok(loaded) = Config::parse(text, "/nonexistent/slurm.conf") {
        examine(&loaded.config);
    }
}

fn two_files(bytes: &[u8]) {
    if has_wide_range(bytes) {
        return;
    }
    let bytes = without_way_out(bytes);
    let [main, included] = parts(&bytes, 0);
    let main = [main, REQUIRED.as_bytes()].concat();
    with_files(&[("slurm.conf", &main), ("a", included)], |directory| {
        Config::load(directory.join("slurm.conf"))
            .iter()
            .for_each(|loaded| examine(&loaded.config));
    });
}

/// Some values are parsed only when they are asked for.
fn examine(config: &Config) {
    config.unsupported();
    config.job_acct_gather_frequency();
    config.accounts_without_file_cache();
    for node in config.nodes.iter().take(2) {
        assert_eq!(config.nodes.by_name(&node.name).as_ref(), Some(&node));
        assert!(config.nodes.by_host(&[&node.hostname]).is_some());
        config.spool_dir.expand(&node.name, &node.hostname);
        config.least_memory_percent(&node);
        let _ = config.gres_of(&node);
    }
}

fn flags(bytes: &[u8]) {
    if has_wide_range(bytes) {
        return;
    }
    thread_local! {
        static CONFIG: Config = Config::parse(REQUIRED, "/nonexistent/slurm.conf").expect("valid").config;
    }
    let [keys, parameters] = parts(bytes, 0).map(String::from_utf8_lossy);
    if let Ok(mut node) = CONFIG.with(|config| config.nodes.dynamic("n1", &keys, &mut Vec::new())) {
        let _ = node.add_parameters(&parameters, &mut Vec::new());
    }
}

pub fn lines() -> Vec<Vec<u8>> {
    let mut lines = samples::quoted_in("crates/conf/tests");
    lines.retain(|line| line.contains(&b'=') && !line.contains(&b'{'));
    lines
}
