//! Probes that record how they were started, and their records as comparable facts.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex_lite::Regex;
use slurmd_tests::{Release, read, release, root, script};

/// By process (such as `task n1 job 3 step 0 rank 1`) and name (such as `$HOME` or `fd 1`).
pub type Facts = BTreeMap<(String, String), String>;

/// Bash changes its own signal state, but gives what it found to the programs that it runs.
const PROBE: &str = r#"
    record="/records/KIND $SLURMD_NODENAME job $SLURM_JOB_ID step ${SLURM_STEP_ID#-5} rank $SLURM_PROCID"
    /bin/cat /proc/$$/environ >"$record.environ"
    /bin/find /proc/$$/cwd /proc/$$/fd/ -type l -printf '%f\t%l\n' >"$record.links"
    /bin/cat /proc/self/status /proc/self/limits /proc/$$/stat >"$record.state"
    [ $# = 0 ] || PATH=/usr/bin exec "$@""#;

const PROBES: [&str; 8] = [
    "task",
    "batch",
    "prolog",
    "epilog",
    "task-prolog",
    "task-epilog",
    "user-prolog",
    "user-epilog",
];

const STATUS_LINES: [&str; 12] = [
    "Umask",
    "Uid",
    "Gid",
    "Groups",
    "CapInh",
    "CapPrm",
    "CapEff",
    "CapBnd",
    "CapAmb",
    "NoNewPrivs",
    "Seccomp",
    "Cpus_allowed_list",
];

/// Variables whose value differs from run to run, and the part of it that may.
const VARYING: [(&str, &str); 2] = [
    (r"^SLURM_(TASK_PID|JOB_(START|END)_TIME|(SRUN_COMM|STEP_LAUNCHER|PTY)_PORT)$", r"^[1-9]\d+$"),
    (r"^SLURM_JOB_SLUID$", r"^s[0-9A-Z]{13}$"),
];

pub fn install_probes() {
    for probe in PROBES {
        script(&format!("/probe/{probe}"), &PROBE.replace("KIND", probe));
    }
    root("install -d -m 777 /records");
}

/// Takes the records made since the last call.
pub fn collect() -> Facts {
    let mut facts = Facts::new();
    let varying = VARYING.map(|(name, part)| (regex(name), regex(part)));
    let inode = regex(r"\[\d+\]$|(/dev/pts/)\d+$");
    for entry in fs::read_dir("/records").expect("list the records") {
        let path = entry.expect("a record").path();
        let process = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let found = match path.extension().and_then(|extension| extension.to_str()) {
            Some("environ") => environment(&path, &varying),
            Some("links") => links(&read(&path), &inode),
            _ => state(&read(&path), &process),
        };
        facts.extend(found.into_iter().map(|(name, value)| ((process.clone(), name), value)));
        fs::remove_file(path).expect("remove a record");
    }
    facts
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

fn environment(path: &Path, varying: &[(Regex, Regex)]) -> Vec<(String, String)> {
    let bytes = fs::read(path).expect("read a record");
    let mut variables: BTreeMap<String, String> = BTreeMap::new();
    for entry in bytes.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()) {
        let entry = entry.escape_ascii().to_string();
        let (name, value) = entry.split_once('=').unwrap_or((&entry, "(no value)"));
        let value = match varying.iter().find(|(names, _)| names.is_match(name)) {
            Some((_, part)) => part.replace(value, "(varies)"),
            None => value.into(),
        };
        variables
            .entry(format!("${name}"))
            .and_modify(|earlier| *earlier += &format!(" (and again) {value}"))
            .or_insert(value.into_owned());
    }
    variables.into_iter().collect()
}

fn links(text: &str, inode: &Regex) -> Vec<(String, String)> {
    let links = text.lines().filter_map(|line| line.split_once('\t'));
    links
        .map(|(link, target)| (format!("link {link}"), inode.replace(target, "$1").into_owned()))
        .collect()
}

fn state(text: &str, process: &str) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    for line in text.lines() {
        if let Some((name @ ("SigBlk" | "SigIgn"), mask)) = line.split_once(":\t") {
            facts.push((name.to_owned(), signals(mask, process)));
        } else if let Some((name, value)) = line.split_once(":\t") {
            facts.extend(STATUS_LINES.contains(&name).then(|| (name.to_owned(), value.to_owned())));
        } else if line.starts_with("Max ") {
            let (name, limits) = line.split_at(25);
            let limits: Vec<&str> = limits.split_whitespace().collect();
            facts.push((name.trim().to_owned(), limits.join(" ")));
        } else if let Some((pid, rest)) = line.split_once(" (") {
            let fields: Vec<&str> = rest.split(' ').skip(1).collect();
            facts.push(("leads its process group".into(), (fields[2] == pid).to_string()));
            facts.push(("leads its session".into(), (fields[3] == pid).to_string()));
            facts.push(("has a terminal".into(), (fields[4] != "0").to_string()));
            facts.push(("nice".into(), fields[16].into()));
        }
    }
    facts
}

fn signals(mask: &str, process: &str) -> String {
    // Stock 22.05 hands these whatever its own threads happen to block and ignore just then.
    let leaks = ["prolog ", "epilog ", "task-epilog ", "user-epilog "];
    if release() == Release(22, 5) && leaks.iter().any(|kind| process.starts_with(kind)) {
        return "(varies)".into();
    }
    let mask = u64::from_str_radix(mask, 16).expect("a signal mask");
    // Signals 32 and 33 are glibc's own, and its posix_spawn leaves them ignored.
    let listed = (1..=31).chain(34..=64).filter(|signal| mask >> (signal - 1) & 1 == 1);
    format!("{:?}", listed.collect::<Vec<u32>>())
}
