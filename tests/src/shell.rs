//! Bash commands, run as the sandbox's users.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::wait::retry;
use crate::{Debian, read, sandbox};

/// A command yet to be run, by default as alice, and always in her home.
#[must_use]
pub struct Shell {
    script: String,
    user: &'static str,
    guest: Option<Debian>,
}

pub fn sh(script: &str) -> Shell {
    Shell { script: script.to_owned(), user: "alice", guest: None }
}

/// The output of alice's command, which must succeed.
#[track_caller]
pub fn out(script: &str) -> String {
    sh(script).out()
}

/// The output of root's command, which must succeed.
#[track_caller]
pub fn root(script: &str) -> String {
    sh(script).user("root").out()
}

/// Runs alice's command, which may fail.
#[track_caller]
pub fn run(script: &str) -> Finished {
    sh(script).run()
}

/// Starts alice's command.
pub fn spawn(script: &str) -> Running {
    sh(script).spawn()
}

impl Shell {
    pub fn user(self, user: &'static str) -> Self {
        Self { user, ..self }
    }

    /// Uses a guest tree's programs, and so its Slurm.
    pub fn on(self, guest: Debian) -> Self {
        Self { guest: Some(guest), ..self }
    }

    /// The output, trimmed, of a command that must succeed.
    #[track_caller]
    pub fn out(self) -> String {
        let done = self.run();
        assert!(done.status == 0, "{done:#?}");
        done.stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn run(self) -> Finished {
        self.start(Stdio::null()).wait()
    }

    /// Starts the command with a pipe for its input.
    pub fn spawn(self) -> Running {
        self.start(Stdio::piped())
    }

    /// The command in a session of its own, with only a login's bare environment.
    pub(crate) fn command(&self, setsid_flags: &[&str]) -> Command {
        let user = self.user;
        let home = if user == "root" { "/root".to_owned() } else { format!("/home/{user}") };
        let mut command = Command::new("setsid");
        command.args(setsid_flags);
        if let Some(guest) = self.guest {
            command.args(["chroot", &sandbox::guest_root(guest), "env", "--chdir=/home/alice"]);
        }
        command.args(["setpriv", "--reuid", user, "--regid", user, "--init-groups"]);
        command.args(["bash", "-o", "pipefail", "-c", &self.script]);
        command.env_clear();
        command.envs([("PATH", sandbox::PATH), ("HOME", &home), ("USER", user), ("LOGNAME", user)]);
        command
    }

    fn start(self, stdin: Stdio) -> Running {
        // Files, not pipes: nothing blocks, and a daemon left behind holds nothing up.
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let stem = format!("/run/commands/{}", COUNT.fetch_add(1, Ordering::Relaxed));
        fs::create_dir_all("/run/commands").expect("make a directory for output");
        let file = |stream| File::create(format!("{stem}.{stream}")).expect("make an output file");
        let child = self.command(&[]).stdin(stdin).stdout(file("out")).stderr(file("err")).spawn();
        Running { script: self.script, child: child.expect("start a command"), stem }
    }
}

/// A command that has started. Dropping this leaves it running.
pub struct Running {
    script: String,
    child: Child,
    stem: String,
}

impl Running {
    /// The shell's pid, which a lone command or `exec` takes over.
    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// The output so far.
    pub fn stdout(&self) -> String {
        read(format!("{}.out", self.stem))
    }

    pub fn stderr(&self) -> String {
        read(format!("{}.err", self.stem))
    }

    #[track_caller]
    pub fn send(&mut self, input: &str) {
        let stdin = self.child.stdin.as_mut().expect("an open input");
        stdin.write_all(input.as_bytes()).expect("write to a command");
    }

    /// The status, once the command has ended.
    pub fn status(&mut self) -> Option<i32> {
        exit_status(&mut self.child)
    }

    /// Closes the input, and waits for the end.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        drop(self.child.stdin.take());
        let status = retry(|| {
            exit_status(&mut self.child)
                .ok_or_else(|| format!("`{}` is still running: {}", self.script, self.stderr()))
        });
        let stderr = without_queue_notices(&self.stderr());
        Finished { status, stdout: self.stdout(), stderr, script: self.script }
    }
}

/// Whether srun has to queue behind a job or step that has just ended is chance.
pub(crate) fn without_queue_notices(stderr: &str) -> String {
    const NOTICES: [&str; 2] =
        [" queued and waiting for resources\n", " has been allocated resources\n"];
    let is_notice = |line: &str| {
        line.starts_with("srun: job ") && NOTICES.iter().any(|notice| line.ends_with(notice))
            || line.starts_with("srun: Step created for ")
            || line.starts_with("srun: ") && line.contains(" step creation temporarily disabled")
    };
    stderr.split_inclusive('\n').filter(|line| !is_notice(line)).collect()
}

/// The status as a shell would give it, once there is one.
pub(crate) fn exit_status(child: &mut Child) -> Option<i32> {
    let status = child.try_wait().expect("wait for a command")?;
    status.code().or(status.signal().map(|signal| 128 + signal))
}

#[derive(Debug)]
pub struct Finished {
    pub script: String,
    /// The exit code, or 128 plus the signal.
    pub status: i32,
    pub stdout: String,
    /// Without srun's notices that it has queued.
    pub stderr: String,
}

impl Finished {
    /// Asserts the status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}: {self:#?}");
        self
    }

    /// Asserts any status but success.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(self.status != 0, "expected a failure: {self:#?}");
        self
    }
}
