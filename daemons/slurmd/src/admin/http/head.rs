//! Reads the head of a request.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

pub const LONGEST_HEAD: usize = 16 << 10;
const MOST_HEADERS: usize = 100;

#[derive(Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub minor_version: u8,
}

/// The inner error is the status that refuses the request.
pub async fn read_head(
    mut head: Vec<u8>,
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Result<Request, &'static str>> {
    const TOO_LARGE: &str = "431 Request Header Fields Too Large";
    while head.len() < LONGEST_HEAD {
        head.reserve(512);
        let (known, room) = (head.len(), LONGEST_HEAD - head.len());
        if (&mut *stream).take(room as u64).read_buf(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // Else a peer that dribbles would have all of it parsed anew for each byte.
        if !head[known..].contains(&b'\n') {
            continue;
        }
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        match parsed.parse(&head) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                return Ok(Ok(Request {
                    method: parsed.method.unwrap_or_default().into(),
                    target: parsed.path.unwrap_or_default().into(),
                    minor_version: parsed.version.unwrap_or_default(),
                }));
            }
            Err(httparse::Error::TooManyHeaders) => break,
            Err(_) => return Ok(Err("400 Bad Request")),
        }
    }
    Ok(Err(TOO_LARGE))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(mut rest: &[u8]) -> Result<Request, &'static str> {
        read_head(b"GET ".into(), &mut rest).await.unwrap()
    }

    #[tokio::test]
    async fn a_head_is_read_within_its_bounds() {
        let expected = Request { method: "GET".into(), target: "/a?b".into(), minor_version: 0 };
        assert_eq!(read(b"/a?b HTTP/1.0\r\nHost: x\r\n\r\n").await, Ok(expected));
        assert_eq!(read(b"nonsense\r\n\r\n").await, Err("400 Bad Request"));
        for head in ["x".repeat(1 << 20), format!("/ HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(101))] {
            assert!(read(head.as_bytes()).await.unwrap_err().starts_with("431"));
        }
    }
}
