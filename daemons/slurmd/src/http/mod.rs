//! The health endpoints and the metrics, which share the RPC port. Nobody is authenticated, so
//! nothing here tells of a job or a user.

pub mod metrics;

use std::io;

use slurmd_rpc::Place;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::node::Node;

const LONGEST_HEAD: usize = 16 << 10;
const MOST_HEADERS: usize = 100;
const TEXT: &str = "text/plain";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, PartialEq)]
struct Request {
    method: String,
    target: String,
    minor_version: u8,
}

struct Response {
    status: &'static str,
    /// The media type and the text.
    body: Option<(&'static str, String)>,
}

/// Answers one request, of which `start` has been read already, and closes.
pub async fn serve(node: &Node, start: &[u8], mut stream: TcpStream, place: &Place) {
    let exchange = async {
        let request = read_head(start.into(), &mut stream).await?;
        let (minor_version, response) = match &request {
            Ok(request) => (request.minor_version, respond(node, request)),
            Err(status) => (1, Response { status, body: None }),
        };
        let headless = request.is_ok_and(|request| request.method == "HEAD");
        stream.write_all(response.encode(minor_version, headless).as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with bytes unread would reset the connection, and could lose the answer.
        tokio::io::copy(&mut (&mut stream).take(LONGEST_HEAD as u64), &mut tokio::io::sink()).await
    };
    let _ = timeout(node.setup().config.message_timeout, place.unless_evicted(exchange)).await;
}

/// The inner error is the status that refuses the request.
async fn read_head(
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

fn respond(node: &Node, request: &Request) -> Response {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let text = |status, text: &str| Response { status, body: Some((TEXT, text.into())) };
    let has_metrics = node.setup().node.parameters.enable_metrics;
    match (request.method.as_str(), path) {
        ("GET", "/readyz") if *node.leaving.borrow() => {
            Response { status: "500 Internal Server Error", body: None }
        }
        ("GET", "/readyz") if query.eq_ignore_ascii_case("verbose") => {
            text("200 OK", "slurmd serves requests\n")
        }
        ("GET", "/healthz" | "/livez" | "/readyz") => {
            Response { status: "204 No Content", body: None }
        }
        ("GET", "/metrics") if has_metrics => {
            Response { status: "200 OK", body: Some((OPEN_METRICS, metrics::render(node))) }
        }
        ("GET", "/") => {
            let more = if has_metrics { "/metrics  totals and latencies\n" } else { "" };
            let index =
                "/healthz  slurmd runs\n/livez    slurmd runs\n/readyz   slurmd serves requests\n";
            text("200 OK", &[index, more].concat())
        }
        ("GET", "/metrics") => {
            text("404 Not Found", "SlurmdParameters=enable_metrics is not set\n")
        }
        _ => text("404 Not Found", "No such endpoint; GET / lists them\n"),
    }
}

impl Response {
    fn encode(&self, minor_version: u8, without_body: bool) -> String {
        let mut text = format!("HTTP/1.{minor_version} {}\r\nConnection: close\r\n", self.status);
        let Some((media_type, body)) = &self.body else { return text + "\r\n" };
        text += &format!("Content-Length: {}\r\nContent-Type: {media_type}\r\n\r\n", body.len());
        if without_body { text } else { text + body }
    }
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
