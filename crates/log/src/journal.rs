//! systemd's journal, for the lines that have fields.
//!
//! `tracing-journald` would wait for a stuck journal, and write users' text as it comes.

use std::os::unix::net::UnixDatagram;
use std::{fs, io};

use crate::subject::Subject;

const SOCKET: &str = "/run/systemd/journal/socket";

/// Whether what is sent to syslog arrives in the journal.
pub fn takes_syslog() -> bool {
    fs::read_link("/dev/log").is_ok_and(|target| target.ends_with("systemd/journal/dev-log"))
}

/// `line` has no newline, so each field is one line of the datagram.
pub fn send(program: &str, priority: u8, line: &str, subject: &Subject) -> io::Result<usize> {
    let (job, step) = subject.job_and_step();
    let step = step.map(|step| format!("SLURM_STEP_ID={step}\n")).unwrap_or_default();
    let entry = format!(
        "MESSAGE={line}\nPRIORITY={priority}\nSYSLOG_FACILITY=3\nSYSLOG_IDENTIFIER={program}\n\
         SLURM_JOB_ID={job}\n{step}"
    );
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to(entry.as_bytes(), SOCKET)
}
