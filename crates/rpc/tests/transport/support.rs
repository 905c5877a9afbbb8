use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use slurmd_auth::testing::FakeMunged;
use slurmd_auth::{Authenticator, Reader, Settings};
use slurmd_rpc::{Admission, NodeResolver, Visitor};
use slurmd_wire::{Frame, Message, ReturnCode, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A deadline that no passing test reaches.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The nodes' addresses, and how often one was asked for.
#[derive(Default)]
pub struct Addresses(pub Mutex<HashMap<String, SocketAddr>>, pub AtomicUsize);

impl NodeResolver for Addresses {
    async fn resolve(&self, node: &str) -> Option<SocketAddr> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.lock().unwrap().get(node).copied()
    }
}

pub fn daemon_auth(munged: &FakeMunged) -> Authenticator {
    Authenticator::new(Settings { shared_host: true, ..munged.settings() })
}

pub fn code(number: i32) -> Message {
    Message::ReturnCode(ReturnCode(number))
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub async fn accept(listener: &TcpListener) -> Visitor {
    let (stream, peer) = listener.accept().await.unwrap();
    Admission::new(1024).admit(stream, peer).await
}

/// A port that refuses connections, and that nobody else can take while the socket lives.
pub fn dead_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub async fn signed(munged: &FakeMunged, version: Version, message: &Message) -> Frame {
    let mut frame = Frame::new(version, message);
    daemon_auth(munged).sign(&mut frame, Reader::Any).await.unwrap();
    frame
}

pub async fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

/// `None` if the peer hangs up instead.
pub async fn read(stream: &mut TcpStream) -> Option<Frame> {
    let mut bytes = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut bytes).await.ok()?;
    Some(Frame::decode(&bytes).unwrap())
}
