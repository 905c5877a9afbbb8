//! The SACK sockets: the public one for client commands and stock stepds, and one in the spool
//! for our own stepds.

#![expect(clippy::disallowed_methods, reason = "the sockets are in /run and the spool")]

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener as BlockingListener;
use std::path::Path;
use std::process::{self, Command};
use std::rc::Rc;
use std::time::Duration;

use nix::fcntl::{FcntlArg::F_SETFD, FdFlag, fcntl};
use nix::sys::socket::{getsockopt, sockopt::AcceptConn};
use nix::unistd::Uid;
use slurmd_auth::{Authenticator, SackServer};
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use crate::base::log::complain;
use crate::base::{Fatal, OrFatal, Store, atomic, handover, runtime};
use crate::config::Setup;
use crate::config::authentication::PUBLIC_SACK_SOCKET;

/// How long requests that are under way get when slurmd leaves.
const GRACE: Duration = Duration::from_millis(500);

pub struct Sack {
    server: SackServer,
    public: RefCell<Option<Served>>,
    private: RefCell<Option<Served>>,
    paused: watch::Sender<bool>,
    /// Each open connection holds a receiver.
    connections: watch::Sender<()>,
}

/// A socket, until this is dropped. The file stays, since it may be another daemon's by then.
struct Served {
    listener: Rc<UnixListener>,
    _accepting: JoinSet<()>,
}

impl Sack {
    pub fn new(auth: Authenticator) -> Self {
        Self {
            server: SackServer::new(auth, runtime::most_descriptors()),
            public: RefCell::default(),
            private: RefCell::default(),
            paused: watch::Sender::new(false),
            connections: watch::Sender::new(()),
        }
    }

    /// Serves the sockets that `setup` calls for. `inherited` is the last slurmd's public one.
    pub fn open(
        &'static self,
        store: &Store,
        setup: &Setup,
        inherited: Option<OwnedFd>,
    ) -> Result<(), Fatal> {
        if setup.authentication.has_key() && self.private.borrow().is_none() {
            let served = store.spool.bind_sack().and_then(|bound| Served::open(self, bound));
            self.private.replace(Some(served.or_fatal("cannot listen for stepds in the spool")?));
        }
        let in_place = Path::new(PUBLIC_SACK_SOCKET).exists();
        if is_public(setup) && !(in_place && self.public.borrow().is_some()) {
            let kept = inherited
                .filter(|socket| in_place && getsockopt(socket, AcceptConn) == Ok(true))
                .map(BlockingListener::from);
            let served = (kept.map_or_else(|| bind_public(setup.slurm_uid), Ok))
                .and_then(|bound| Served::open(self, bound))
                .or_fatal(format_args!("cannot listen on {PUBLIC_SACK_SOCKET}"))?;
            self.public.replace(Some(served));
        }
        Ok(())
    }

    pub fn close_unwanted(&self, setup: &Setup) {
        self.public.borrow_mut().take_if(|_| !is_public(setup));
        self.private.borrow_mut().take_if(|_| !setup.authentication.has_key());
    }

    /// Finishes the requests that are under way, and leaves new ones in the kernel's queue.
    pub async fn pause(&self) {
        self.paused.send_replace(true);
        let _ = timeout(GRACE, self.connections.closed()).await;
    }

    /// Lets the slurmd that `command` executes have the public socket, and so that queue.
    pub fn hand_over(&self, command: &mut Command) {
        if let Some(Served { listener, .. }) = &*self.public.borrow() {
            command.env(handover::SACK, listener.as_raw_fd().to_string());
            let _ = fcntl(listener, F_SETFD(FdFlag::empty()));
        }
    }

    /// Undoes both.
    pub fn resume(&self) {
        if let Some(Served { listener, .. }) = &*self.public.borrow() {
            let _ = fcntl(listener, F_SETFD(FdFlag::FD_CLOEXEC));
        }
        self.paused.send_replace(false);
    }
}

fn is_public(setup: &Setup) -> bool {
    setup.authentication.has_key() && !setup.config.auth_info.disable_sack
}

impl Served {
    fn open(sack: &'static Sack, listener: BlockingListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (listener, mut accepting) =
            (Rc::new(UnixListener::from_std(listener)?), JoinSet::new());
        accepting.spawn_local(accept(sack, Rc::clone(&listener)));
        Ok(Self { listener, _accepting: accepting })
    }
}

async fn accept(sack: &'static Sack, listener: Rc<UnixListener>) {
    let mut paused = sack.paused.subscribe();
    loop {
        let _ = paused.wait_for(|paused| !paused).await;
        let accepted = tokio::select! {
            biased;
            _ = paused.changed() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                let open = sack.connections.subscribe();
                spawn_local(async move {
                    if let Err(refusal) = sack.server.answer(stream).await {
                        complain(format_args!("{refusal}"));
                    }
                    drop(open);
                });
                // Or a flood would be accepted faster than it is turned away.
                tokio::task::yield_now().await;
            }
            Err(cause) => {
                complain(format_args!("cannot accept a SACK connection: {cause}"));
                sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

/// Whoever can write to the directory can put a socket of their own there, and vouch for anyone.
fn bind_public(slurm_uid: u32) -> io::Result<BlockingListener> {
    let path = Path::new(PUBLIC_SACK_SOCKET);
    let directory = path.parent().unwrap_or(path);
    match fs::create_dir(directory) {
        Ok(()) => fs::set_permissions(directory, Permissions::from_mode(0o755))?,
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
        Err(cause) => return Err(cause),
    }
    let status = fs::symlink_metadata(directory)?;
    if !status.is_dir() || ![0, slurm_uid, Uid::effective().as_raw()].contains(&status.uid()) {
        let directory = directory.display();
        let cause = format!("{directory} must be a directory of root, SlurmUser or SlurmdUser");
        return Err(io::Error::other(cause));
    }
    bind(path)
}

/// Takes the place of any socket there, with no moment at which the path is missing.
fn bind(path: &Path) -> io::Result<BlockingListener> {
    let draft = path.with_file_name(format!("{}.sack", process::id()));
    atomic::replace(path, &draft, |draft| {
        let listener = BlockingListener::bind(draft)?;
        fs::set_permissions(draft, Permissions::from_mode(0o777)).map(|()| listener)
    })
}
