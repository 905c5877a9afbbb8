//! A real X server. Only the `trixie` tree has one, so other sandboxes need that as a guest.

use crate::{Cluster, Debian, Shell, exists, out, sh, until};

/// alice's display `:1`.
pub struct XServer(());

impl XServer {
    pub const COOKIE: &str = "00c0ffee00c0ffee00c0ffee00c0ffee";
    pub const SIZE: &str = "321x123";

    pub fn start() -> Self {
        out(&format!("xauth add :1 . {} 2>&1; cp .Xauthority server.auth", Self::COOKIE));
        with_x(&format!("Xvfb :1 -noreset -auth server.auth -screen 0 {}x8", Self::SIZE)).spawn();
        let x_server = Self(());
        until("Xvfb answers", || {
            exists("/tmp/.X11-unix/X1") && x_server.admits(":1", "server.auth")
        });
        x_server
    }

    /// Whether an X client gets to this server by `display`, with the cookies in `authority`.
    pub fn admits(&self, display: &str, authority: &str) -> bool {
        let client = with_x(&format!("DISPLAY={display} XAUTHORITY={authority} xdpyinfo"));
        client.run().stdout.contains(Self::SIZE)
    }
}

impl Cluster {
    pub fn with_x11(self) -> Self {
        self.set("PrologFlags", "X11")
    }
}

fn with_x(command: &str) -> Shell {
    if exists("/usr/bin/Xvfb") { sh(command) } else { sh(command).on(Debian::Trixie) }
}
