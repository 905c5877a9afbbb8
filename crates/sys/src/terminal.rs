//! Pseudo-terminals.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags, Uid};
use rustix::pty::OpenptFlags;
use rustix::termios::{OptionalActions, OutputModes, Winsize};

pub struct Terminal {
    pub master: OwnedFd,
    pub slave: OwnedFd,
}

impl Terminal {
    pub fn open(owner: u32) -> io::Result<Self> {
        let master =
            rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        rustix::pty::grantpt(&master)?;
        rustix::pty::unlockpt(&master)?;
        let name = rustix::pty::ptsname(&master, Vec::new())?;
        let slave =
            rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::fs::fchown(&slave, Some(Uid::from_raw(owner)), None)?;
        Ok(Self { master, slave })
    }

    /// Passes output on byte for byte, without adding carriage returns.
    pub fn keep_output_raw(&self) -> io::Result<()> {
        let mut modes = rustix::termios::tcgetattr(&self.slave)?;
        modes.output_modes.remove(OutputModes::OPOST);
        Ok(rustix::termios::tcsetattr(&self.slave, OptionalActions::Now, &modes)?)
    }
}

/// The kernel sends SIGWINCH to the terminal's foreground group.
pub fn resize(master: impl AsFd, columns: u16, rows: u16) -> io::Result<()> {
    Ok(rustix::termios::tcsetwinsize(
        master,
        Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}

/// Starts a session with `slave` as its controlling terminal.
pub fn make_controlling(slave: impl AsFd) -> io::Result<()> {
    rustix::process::setsid()?;
    Ok(rustix::process::ioctl_tiocsctty(slave)?)
}
