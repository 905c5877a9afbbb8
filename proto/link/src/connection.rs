//! One end of a link: the hello, then frames in what it settled.

use std::sync::Arc;
use std::{fmt, io};

use slurmd_hash::Suite;
use slurmd_sys::socket::QuietStream;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::frame::{HEADER_LEN, Header, seal};
use crate::{Error, Framed, VERSIONS};

const HELLO_KIND: u16 = 0;

/// The best version and hash suite that both ends have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub version: u16,
    pub suite: Suite,
}

/// Hand-laid, so that it stays readable whatever becomes of the bodies.
#[derive(Debug, PartialEq)]
struct Hello {
    oldest: u16,
    newest: u16,
    suites: Vec<u8>,
}

impl Hello {
    fn ours() -> Self {
        Self {
            oldest: *VERSIONS.start(),
            newest: *VERSIONS.end(),
            suites: Suite::ALL.map(Suite::id).into(),
        }
    }

    fn to_frame(&self) -> Result<Vec<u8>, Error> {
        seal(
            0,
            None,
            HELLO_KIND,
            &[&self.oldest.to_be_bytes()[..], &self.newest.to_be_bytes(), &self.suites].concat(),
        )
    }

    fn parse(header: &Header, body: &[u8]) -> Result<Self, Error> {
        match *body {
            [o0, o1, n0, n1, ref suites @ ..] if header.kind == HELLO_KIND => Ok(Self {
                oldest: u16::from_be_bytes([o0, o1]),
                newest: u16::from_be_bytes([n0, n1]),
                suites: suites.into(),
            }),
            _ => Err(Error::Damaged("the first frame is no hello")),
        }
    }

    fn agree(&self, theirs: &Self) -> Result<Agreement, Error> {
        let known = |hello: &Self| {
            hello.suites.iter().copied().filter_map(Suite::from_id).collect::<Vec<_>>()
        };
        let version = self.newest.min(theirs.newest);
        Suite::best_shared(&known(self), &known(theirs))
            .filter(|_| version >= self.oldest.max(theirs.oldest))
            .map(|suite| Agreement { version, suite })
            .ok_or_else(|| Error::NothingShared {
                ours: self.to_string(),
                theirs: theirs.to_string(),
            })
    }
}

impl fmt::Display for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "versions {} to {} and hash suites {:?}", self.oldest, self.newest, self.suites)
    }
}

pub struct Sender {
    stream: Arc<QuietStream>,
    pub agreement: Agreement,
}

pub struct Receiver {
    stream: Arc<QuietStream>,
    /// Says what a frame was even if it could not be read.
    pub last_kind: u16,
}

/// Exchanges hellos. Both ends do the same, and neither waits for the other to speak first.
pub async fn negotiate(stream: UnixStream) -> Result<(Sender, Receiver), Error> {
    let stream = Arc::new(QuietStream::new(stream)?);
    let ours = Hello::ours();
    stream.write_all(&ours.to_frame()?).await?;
    let (header, body) = read_frame(&stream).await?;
    let agreement = ours.agree(&Hello::parse(&header, &body)?)?;
    let sender = Sender { stream: Arc::clone(&stream), agreement };
    Ok((sender, Receiver { stream, last_kind: HELLO_KIND }))
}

impl Sender {
    pub async fn send(&mut self, message: &impl Framed) -> Result<(), Error> {
        let (kind, body) = message.to_body()?;
        let frame = seal(self.agreement.version, Some(self.agreement.suite), kind, &body)?;
        Ok(self.stream.write_all(&frame).await?)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.stream.end_writing();
    }
}

impl Receiver {
    /// The next message. After [`Error::Unsupported`] the link is still good. Not cancel safe.
    pub async fn receive<T: Framed>(&mut self) -> Result<T, Error> {
        let (header, body) = read_frame(&self.stream).await?;
        self.last_kind = header.kind;
        header.open(&body)
    }
}

async fn read_frame(mut source: &QuietStream) -> Result<(Header, Vec<u8>), Error> {
    let mut bytes = [0; HEADER_LEN];
    source.read_exact(&mut bytes).await?;
    let header = Header::parse(&bytes)?;
    let mut body = Vec::with_capacity((header.body_len as usize).min(1 << 16));
    if source.take(header.body_len.into()).read_to_end(&mut body).await? != header.body_len as usize
    {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    Ok((header, body))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;

    #[test]
    fn the_hello_is_frozen() {
        let mut expected = b"SDRS\0\0\0\0\0\0\0\0\0\0\0\x06".to_vec();
        expected.extend([0; 32]);
        expected.extend([0, 1, 0, 1, 2, 4]);
        assert_eq!(Hello::ours().to_frame().unwrap(), expected);
    }

    #[test]
    fn both_ends_take_the_best_that_they_share() {
        let future = Hello { oldest: 1, newest: 9, suites: vec![77, Suite::Sha3.id()] };
        let expected = Agreement { version: *VERSIONS.end(), suite: Suite::Sha3 };
        assert_eq!(Hello::ours().agree(&future).unwrap(), expected);
        assert_eq!(future.agree(&Hello::ours()).unwrap(), expected);
    }

    #[test]
    fn sharing_nothing_names_both_sides() {
        let message = Hello::ours()
            .agree(&Hello { oldest: 7, newest: 9, suites: vec![2] })
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("versions 1 to 1") && message.contains("versions 7 to 9"),
            "{message}"
        );
        assert!(Hello::ours().agree(&Hello { suites: vec![77], ..Hello::ours() }).is_err());
    }

    #[tokio::test]
    async fn an_unknown_kind_harms_nothing_else() {
        let (left, right) = UnixStream::pair().unwrap();
        let ((mut sender, _), (_keep, mut receiver)) =
            tokio::try_join!(negotiate(left), negotiate(right)).unwrap();
        sender
            .stream
            .write_all(&seal(1, Some(Suite::K12), 0x01ff, b"anything").unwrap())
            .await
            .unwrap();
        sender.send(&Command::Suspend).await.unwrap();
        assert!(matches!(receiver.receive::<Command>().await, Err(Error::Unsupported(_))));
        assert_eq!(receiver.receive::<Command>().await.unwrap(), Command::Suspend);
    }
}
