//! A user at a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::shell::exit_status;
use crate::wait::retry;
use crate::{Shell, until_contains};

pub struct Terminal {
    master: File,
    child: Child,
    screen: Vec<u8>,
}

impl Terminal {
    /// Runs a command on a new controlling terminal.
    pub fn open(shell: Shell, rows: u16, columns: u16) -> Self {
        Self::try_open(&shell, size(rows, columns)).expect("start a command on a terminal")
    }

    fn try_open(shell: &Shell, size: Winsize) -> std::io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        tcsetwinsize(&master, size)?;
        fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        let mut command = shell.command(&["--ctty"]);
        command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
        Ok(Self { master: master.into(), child: command.spawn()?, screen: Vec::new() })
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(&self.master, size(rows, columns)).expect("resize a terminal");
    }

    pub fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).expect("write to a terminal");
    }

    /// Waits until `text` has been shown, and returns all that has.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        until_contains(|| self.screen(), text)
    }

    /// Waits for the command's exit status.
    #[track_caller]
    pub fn wait(mut self) -> i32 {
        retry(|| {
            let screen = self.screen();
            exit_status(&mut self.child).ok_or_else(|| format!("still running:\n{screen}"))
        })
    }

    /// The status, once the command has ended.
    pub fn status(&mut self) -> Option<i32> {
        exit_status(&mut self.child)
    }

    pub(crate) fn screen(&mut self) -> String {
        // This always ends in an error: nothing more for now, or the other side has closed.
        let _ = self.master.read_to_end(&mut self.screen);
        String::from_utf8_lossy(&self.screen).into_owned()
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
