//! The socket in the spool on which a step's server gets messages, and slurmd's way into it.
//!
//! A connection carries one message: the sender's uid and the length, both big-endian, then the data.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, str};

use slurmd_rpc::Backoff;
use slurmd_wire::ReturnCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

/// No request to slurmd is longer.
const LONGEST_MESSAGE: u32 = 128 << 20;
/// slurmd has the whole message at hand when it connects.
const READ_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pmi2,
    Pmix,
    /// A second name that only our PMIx servers give their mailbox, and know each other by.
    OwnPmix,
}

impl Protocol {
    fn prefix(self) -> &'static str {
        match self {
            Self::Pmi2 => "sock.pmi2.",
            Self::Pmix => "stepd.slurm.pmix.",
            Self::OwnPmix => "stepd.rs.pmix.",
        }
    }
}

/// Displays as the socket's file name, which is stock's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MailboxName {
    pub protocol: Protocol,
    pub job: u32,
    pub step: u32,
}

impl MailboxName {
    /// The directory in `address` is the sender's word, and is ignored.
    pub fn in_address(address: &[u8]) -> Option<Self> {
        let file = str::from_utf8(address.rsplit(|byte| *byte == b'/').next()?).ok()?;
        let number = |text: &str| text.parse().or(text.parse().map(i32::cast_unsigned)).ok();
        [Protocol::Pmi2, Protocol::Pmix, Protocol::OwnPmix].into_iter().find_map(|protocol| {
            let (job, step) = file.strip_prefix(protocol.prefix())?.split_once('.')?;
            Some(Self { protocol, job: number(job)?, step: number(step)? })
        })
    }

    pub fn path(self, spool: &Path) -> PathBuf {
        spool.join(self.to_string())
    }
}

impl fmt::Display for MailboxName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, job, step } = self;
        match protocol {
            Protocol::Pmi2 => write!(f, "{}{job}.{step}", protocol.prefix()),
            // The ids of unallocated jobs are above 2^31.
            Protocol::Pmix | Protocol::OwnPmix => {
                write!(f, "{}{}.{}", protocol.prefix(), job.cast_signed(), step.cast_signed())
            }
        }
    }
}

/// Dropping it leaves the file, for whoever ends the step to remove.
pub struct Mailbox(UnixListener);

impl Mailbox {
    /// Only root and `owner` can connect. srun sends as the owner, and stock slurmd connects as the sender.
    pub fn open(spool: &Path, name: MailboxName, owner: u32) -> io::Result<Self> {
        let path = name.path(spool);
        let listen = || {
            let _ = fs::remove_file(&path);
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            chown(&path, Some(owner), None)?;
            Ok(Self(listener))
        };
        listen().map_err(|cause: io::Error| {
            io::Error::new(cause.kind(), format!("cannot listen on {}: {cause}", path.display()))
        })
    }

    /// The next whole message. Cancelling this loses the one that is being read.
    pub async fn receive(&self) -> Vec<u8> {
        loop {
            let stream = match self.0.accept().await {
                Ok((stream, _)) => stream,
                Err(cause) => {
                    warn!("cannot accept a PMI message: {cause}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            match timeout(READ_PATIENCE, read_message(stream)).await {
                Ok(Ok(message)) => return message,
                Ok(Err(cause)) => debug!("dropped a PMI message: {cause}"),
                Err(_) => debug!("dropped a PMI message that stalled"),
            }
        }
    }
}

async fn read_message(mut stream: UnixStream) -> io::Result<Vec<u8>> {
    let (_sender, length) = (stream.read_u32().await?, stream.read_u32().await?);
    if length > LONGEST_MESSAGE {
        return Err(io::Error::other(format!("it claims {length} bytes")));
    }
    let mut message = Vec::new();
    if stream.take(length.into()).read_to_end(&mut message).await? < length as usize {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(message)
}

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("its address names no step's PMI socket")]
    NoMailbox,
    #[error("{0} belongs to another user's step")]
    NotOwner(MailboxName),
    /// Usually the step has not started here yet, or is over.
    #[error("{0}: {1}")]
    Closed(MailboxName, io::Error),
    #[error("{0}: the step's PMIx server is stock's")]
    StockServer(MailboxName),
}

impl DeliveryError {
    pub fn code(&self) -> ReturnCode {
        match self {
            Self::NoMailbox | Self::NotOwner(_) => ReturnCode::USER_ID_MISSING,
            Self::StockServer(_) => ReturnCode::ERROR,
            // Stock slurmd never says this, which tells our PMIx servers whom they are waiting for.
            Self::Closed(name, _) if name.protocol != Protocol::Pmi2 => {
                ReturnCode::STEP_NOT_RUNNING
            }
            Self::Closed(_, cause) => cause.raw_os_error().map_or(ReturnCode::ERROR, ReturnCode),
        }
    }
}

/// Passes `data` to the live step that `address` names, if `uid` owns it or is `privileged`.
///
/// Only slurmstepds make files in `spool`, so a socket's owner there is its step's. That holds for
/// a stock step too, and for one that goes by its heterogeneous job's id.
pub async fn deliver(
    spool: &Path,
    address: &[u8],
    (uid, privileged): (u32, bool),
    data: &[u8],
    patience: Duration,
) -> Result<(), DeliveryError> {
    let name = MailboxName::in_address(address).ok_or(DeliveryError::NoMailbox)?;
    let (path, closed) = (name.path(spool), |cause| DeliveryError::Closed(name, cause));
    // Our server has its second name for longer than its first, so the order of the looks matters.
    let has_first_name = || MailboxName { protocol: Protocol::Pmix, ..name }.path(spool).exists();
    if name.protocol == Protocol::OwnPmix && has_first_name() && !path.exists() && has_first_name()
    {
        return Err(DeliveryError::StockServer(name));
    }
    let file = fs::symlink_metadata(&path).map_err(closed)?;
    if !file.file_type().is_socket() {
        return Err(DeliveryError::NoMailbox);
    }
    if !privileged && file.uid() != uid {
        return Err(DeliveryError::NotOwner(name));
    }
    let write = async {
        let length = u32::try_from(data.len()).map_err(io::Error::other)?;
        let mut stream = connect(&path).await?;
        stream.write_all([uid, length].map(u32::to_be_bytes).as_flattened()).await?;
        stream.write_all(data).await
    };
    timeout(patience, write).await.unwrap_or(Err(ErrorKind::TimedOut.into())).map_err(closed)
}

/// A full backlog gives no event when it has room again.
async fn connect(path: &Path) -> io::Result<UnixStream> {
    let mut pauses = Backoff::new(Duration::from_millis(5), Duration::from_millis(200));
    loop {
        match UnixStream::connect(path).await {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => sleep(pauses.next_delay()).await,
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: MailboxName = MailboxName { protocol: Protocol::Pmi2, job: 7, step: 0 };

    #[test]
    fn only_the_two_kinds_of_name_are_mailboxes() {
        let found = |address: &str| Some(MailboxName::in_address(address.as_bytes())?.to_string());
        assert_eq!(found("/spool/%n/sock.pmi2.7.0").unwrap(), "sock.pmi2.7.0");
        assert_eq!(found("/s/sock.pmi2.4294967000.1").unwrap(), "sock.pmi2.4294967000.1");
        assert_eq!(found("/s/stepd.slurm.pmix.-296.1").unwrap(), "stepd.slurm.pmix.-296.1");
        for other in ["", "/s/n1_7.0", "/s/sock.pmi2.7", "/s/sock.pmi2.7.0/x", "/s/sock.pmi2.7.0.1"]
        {
            assert_eq!(found(other), None, "{other}");
        }
    }

    #[tokio::test]
    async fn only_the_owner_and_the_privileged_reach_a_live_mailbox() {
        let spool = tempfile::tempdir().unwrap();
        let (spool, owner) = (spool.path(), spool.path().metadata().unwrap().uid());
        let send =
            |address, sender, data| deliver(spool, address, sender, data, Duration::from_secs(60));
        let mailbox = Mailbox::open(spool, NAME, owner).unwrap();
        let refused = send(b"sock.pmi2.7.0", (owner + 1, false), b"no").await;
        assert!(matches!(refused, Err(DeliveryError::NotOwner(NAME))));
        send(b"sock.pmi2.7.0", (owner, false), b"one").await.unwrap();
        send(b"/elsewhere/sock.pmi2.7.0", (owner + 1, true), b"two").await.unwrap();
        assert_eq!([mailbox.receive().await, mailbox.receive().await], [b"one", b"two"]);

        std::os::unix::fs::symlink(NAME.path(spool), spool.join("sock.pmi2.8.0")).unwrap();
        let linked = send(b"sock.pmi2.8.0", (owner, true), b"no").await;
        assert!(matches!(linked, Err(DeliveryError::NoMailbox)));
        drop(mailbox);
        let ended = send(b"sock.pmi2.7.0", (owner, true), b"no").await;
        assert!(matches!(ended, Err(DeliveryError::Closed(..))));
    }
}
