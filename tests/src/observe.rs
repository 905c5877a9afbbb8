//! Looking at a node as its administrator and its monitors do.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::wait::retry;
use crate::{Cluster, root, sh};

/// What root sees of `n1` with `slurmd --status` and these flags.
#[track_caller]
pub fn status(flags: &str) -> String {
    root(&format!("slurmd --status -N n1 {flags}"))
}

/// Waits until the tables match, since a busy slurmstepd may miss one question.
#[track_caller]
pub fn until_shown(pattern: &str) {
    let regex = regex_lite::Regex::new(&format!("(?m){pattern}")).expect("a valid pattern");
    retry(|| match status("") {
        shown if regex.is_match(&shown) => Ok(()),
        shown => Err(format!("expected /{pattern}/ in:\n{shown}")),
    })
}

#[track_caller]
pub fn status_json(flags: &str) -> Value {
    serde_json::from_str(&status(&format!("--json {flags}"))).expect("JSON")
}

/// The job's stage and the kind of its wait, such as `epilog/script`.
#[track_caller]
pub fn standing(job: impl std::fmt::Display) -> String {
    let report = status_json("");
    let mut jobs = report["jobs"].as_array().into_iter().flatten();
    let number = job.to_string().parse().ok();
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    jobs.find(|job| job["job"].as_u64() == number)
        .map(|job| format!("{}/{}", word(&job["stage"]), word(&job["wait"]["kind"])))
        .unwrap_or_default()
}

/// The texts of the daemon's own waits of one kind. `daemon` is a node's name, and any `-f`.
pub fn waits(daemon: &str, kind: &str) -> Result<Vec<String>, String> {
    let asked = sh(&format!("slurmd --status --json -N {daemon}")).user("root").run();
    let report: Value = serde_json::from_str(&asked.stdout).unwrap_or_default();
    let all = report["waits"].as_array().ok_or_else(|| format!("no report: {asked:?}"))?;
    let of_kind = all.iter().filter(|wait| wait["kind"] == kind);
    Ok(of_kind.filter_map(|wait| wait["text"].as_str().map(Into::into)).collect())
}

/// Waits until the daemon has a wait of this kind that names `part`, and returns its text.
#[track_caller]
pub fn until_awaited(daemon: &str, kind: &str, part: &str) -> String {
    retry(|| {
        let texts = waits(daemon, kind)?;
        let found = texts.iter().find(|text| text.contains(part)).cloned();
        found.ok_or_else(|| format!("no `{kind}` wait of {daemon} names {part:?}: {texts:?}"))
    })
}

#[track_caller]
pub fn until_not_awaited(daemon: &str, kind: &str) {
    crate::until_eq(|| waits(daemon, kind), Ok::<_, String>(Vec::new()));
}

#[track_caller]
pub(crate) fn http(address: (&str, u16), request: &str) -> String {
    let mut stream = TcpStream::connect(address).expect("connect");
    stream.set_read_timeout(Some(Duration::from_secs(60))).expect("set a timeout");
    let mut answer = Vec::new();
    let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into_owned()
}

impl Cluster {
    /// All that the node's port answers, if anything.
    #[track_caller]
    pub fn http(&self, node: &str, request: &str) -> String {
        http(("127.0.0.1", self.port(node)), request)
    }

    #[track_caller]
    pub fn get(&self, node: &str, path: &str) -> String {
        self.http(node, &format!("GET {path} HTTP/1.1\r\nHost: {node}\r\n\r\n"))
    }
}
