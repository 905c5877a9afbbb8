//! The probes' records, as facts that are the same in every run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::aftermath::{note_order, steady};
use super::{Facts, LIMITS};
use crate::read;

const STATUS_LINES: [&str; 13] = [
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
    "Mems_allowed_list",
];

/// The ends of the names of variables that hold a pid, port, time, random id or descriptor.
const VARYING: [&str; 8] = [
    "_TASK_PID",
    "_START_TIME",
    "_END_TIME",
    "_PORT",
    "_SLUID",
    "job's $PMI_FD",
    "PMIX_SERVER_URI",
    "_precondition_transports",
];

/// Events with no order between them, by the ends of their kinds.
const CONCURRENT: [(&str, &str); 1] = [("task_init_privileged", "task_post_fork")];

static NUMBERED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[\d+\]|(/dev/pts/)\d+").expect("a valid pattern"));

pub fn note(facts: &mut Facts) {
    let all = std::fs::read("/records/all").expect("read the records");
    let mut texts = all.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let (mut record, mut places) = (BTreeMap::<String, String>::new(), Vec::new());
    let mut pid = String::new();
    while let (Some(name), Some(value)) = (texts.next(), texts.next()) {
        let mut add = |name: &str, value: &str| {
            let again = |earlier: &mut String| *earlier += &format!(" | {value}");
            record.entry(name.into()).and_modify(again).or_insert(value.into());
        };
        match &*name {
            "place" => {
                let place = unique(&value, &places);
                // Its number is whichever was free.
                if let Some(number) = record.get_mut("$PMI_FD").map(std::mem::take)
                    && let Some(socket) = record.remove(&format!("fd {number}"))
                {
                    record.insert("fd $PMI_FD".into(), socket);
                }
                // The nodes share a host, where other jobs' and nodes' directories come and go.
                let words: Vec<&str> = place.split(' ').collect();
                let own = format!("{}/{}", words[1], words.get(3).unwrap_or(&"none"));
                record.retain(|name, _| {
                    name.strip_prefix("mount /var/scratch/")
                        .is_none_or(|path| path.starts_with(&own))
                });
                let named = |(name, value)| ((place.clone(), name), value);
                facts.extend(std::mem::take(&mut record).into_iter().map(named));
                places.push(place);
            }
            "pid" => pid = value.into(),
            "status" => status(&value, add),
            "limits" => limits(&value, add),
            "mounts" => mounts(&value, add),
            name if name.starts_with("fd ") => add(name, &NUMBERED.replace(&value, "$1")),
            name if name.contains('$') => add(name, &variable(name, &value, &pid)),
            name if name.starts_with("cgroup ")
                || name.starts_with(LIMITS)
                || name.contains("title") =>
            {
                add(&steady(name), steady(&value).trim_end());
            }
            name => add(name, value.trim_end_matches('\n')),
        }
    }
    note_sequence(facts, &places);
    for (place, signal) in read("/records/heard").lines().filter_map(|line| line.split_once('\t')) {
        facts.insert((place.into(), format!("heard {signal}")), "yes".into());
    }
}

/// A requeued job, or a slurmd that starts again, is at the same place twice.
fn unique(place: &str, earlier: &[String]) -> String {
    let mut place = place.to_owned();
    while earlier.contains(&place) {
        place += " again";
    }
    place
}

fn variable(name: &str, value: &str, pid: &str) -> String {
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit());
    if name.ends_with("_TASK_PID") && value == pid {
        "(its own)".into()
    } else if VARYING.iter().any(|end| bare.ends_with(end)) && !["", "0"].contains(&value) {
        "(varies)".into()
    } else if ["$DISPLAY", "$XAUTHORITY"].iter().any(|end| name.ends_with(end)) {
        steady(value)
    } else {
        value.into()
    }
}

fn status(text: &str, mut add: impl FnMut(&str, &str)) {
    for (name, value) in text.lines().filter_map(|line| line.split_once(":\t")) {
        if STATUS_LINES.contains(&name) {
            add(name, value.trim());
        } else if ["SigBlk", "SigIgn", "SigCgt"].contains(&name) {
            let mask = u64::from_str_radix(value, 16).expect("a signal mask");
            // Signals 32 and 33 are glibc's own.
            let listed = (1..=31).chain(34..=64).filter(|signal| mask >> (signal - 1) & 1 == 1);
            add(name, &format!("{:?}", listed.collect::<Vec<u32>>()));
        }
    }
}

fn limits(text: &str, mut add: impl FnMut(&str, &str)) {
    for (name, limits) in text.lines().skip(1).filter_map(|line| line.split_at_checked(25)) {
        add(name.trim(), &limits.split_whitespace().take(2).collect::<Vec<_>>().join(" "));
    }
}

fn mounts(text: &str, mut add: impl FnMut(&str, &str)) {
    for (mount, source) in text.lines().filter_map(|line| line.split_once(" - ")) {
        if let [_, _, _, root, point, options, ref peers @ ..] =
            mount.split(' ').collect::<Vec<_>>()[..]
        {
            let peers: Vec<&str> = peers.iter().filter_map(|peer| peer.split(':').next()).collect();
            let kind = source.split(' ').next().unwrap_or_default();
            let value = format!(
                "{kind} {} {options} {}",
                NUMBERED.replace(root.trim_end_matches("//deleted"), ""),
                peers.join(" ")
            );
            // The harness takes the daemons and the probe from the host.
            if !point.starts_with("/opt/") {
                add(&format!("mount {point}"), value.trim_end());
            }
        }
    }
}

/// Orders two events if one's task, step, job or node holds the other's.
fn note_sequence(facts: &mut Facts, places: &[String]) {
    let events: Vec<(&str, &str)> =
        places.iter().filter_map(|place| place.split_once(' ')).collect();
    for (index, (kind, scope)) in events.iter().enumerate() {
        for (later_kind, later_scope) in &events[index + 1..] {
            let holds =
                |outer: &str, inner: &str| format!("{inner} ").starts_with(&format!("{outer} "));
            let is_concurrent = CONCURRENT.iter().any(|(one, other)| {
                [kind, later_kind].iter().all(|kind| kind.ends_with(one) || kind.ends_with(other))
            });
            if (holds(scope, later_scope) || holds(later_scope, scope)) && !is_concurrent {
                note_order(facts, "events", &places[index], &format!("{later_kind} {later_scope}"));
            }
        }
    }
}
