//! Direct TCP connections between slurmstepds. One starts with a token from the side that connects.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use slurmd_link::{Mpi, Pmix};
use slurmd_rpc::{Lobby, Place};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::message::{Body, ByteOrder, HEADER_LEN, Header, Message};
use super::{Contact, ENDED, Network};
use crate::channel::{LONGEST_DATA, read_exactly};

/// Anyone can connect, so those who have not shown a token get little room and time.
const LONGEST_GREETING: u32 = 64 << 10;
const GREETING_PATIENCE: Duration = Duration::from_secs(30);
const SPARE_GREETINGS: usize = 256;
const BACKLOG: u32 = 4096;

pub fn listen(layout: &Mpi, settings: &Pmix) -> io::Result<TcpListener> {
    let listen = |port| {
        let (socket, any) = if layout.ipv6 {
            (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED))
        } else {
            (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into())
        };
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(any, port))?;
        socket.listen(BACKLOG)
    };
    let Some((first, last)) = settings.ports else { return listen(0) };
    let is_taken = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
    let found = (first..=last).map(listen).find(|tried| !tried.as_ref().is_err_and(is_taken));
    found.unwrap_or_else(|| {
        Err(io::Error::other(format!("no port of SrunPortRange {first}-{last} is free")))
    })
}

async fn read(stream: &mut (impl AsyncRead + Unpin), limit: u32) -> io::Result<Message> {
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header).await?;
    let header = Header::decode(&header).map_err(io::Error::other)?;
    let body = read_exactly(stream, header.body_len, limit).await?;
    header.with_body(&body).map_err(io::Error::other)
}

impl Network {
    pub(super) async fn write(&self, place: usize, message: Message) -> Result<(), String> {
        let (peer, bytes) = (&self.peers[place], self.encode(&message));
        let write = async {
            let is_settled = |now: &Contact| matches!(now, Contact::Connected | Contact::Lost(_));
            let _ = peer.contact.subscribe().wait_for(is_settled).await;
            // It stays out if the write fails or is given up, so that nothing follows half a message.
            let mut slot = peer.writer.lock().await;
            let mut writer = slot.take().ok_or(ErrorKind::NotConnected)?;
            writer.write_all(&bytes).await?;
            *slot = Some(writer);
            io::Result::Ok(())
        };
        match timeout(self.settings.timeout, write).await {
            Ok(written) => written.map_err(|cause| format!("its connection: {cause}")),
            Err(_) if *peer.contact.borrow() == Contact::Offered => {
                Err(format!("it does not connect to port {}", self.port.unwrap_or_default()))
            }
            Err(_) => Err("its connection takes no data".into()),
        }
    }

    fn encode(&self, message: &Message) -> Vec<u8> {
        let native = self.settings.native_headers;
        message.encode(if native { ByteOrder::Native } else { ByteOrder::Network })
    }

    pub(super) fn take_offer(&'static self, place: usize, port: u16) {
        let contact = &self.peers[place].contact;
        let crossed = match *contact.borrow() {
            Contact::None => false,
            Contact::Offered => true,
            _ => return,
        };
        if !crossed {
            contact.send_replace(Contact::Connecting);
        }
        spawn_local(async move {
            if crossed {
                if !self.is_our_turn(place).await || *contact.borrow() != Contact::Offered {
                    return;
                }
                contact.send_replace(Contact::Connecting);
            }
            match timeout(self.settings.timeout, self.connect(place, port)).await {
                Ok(Ok(stream)) => self.converse(place, stream).await,
                Ok(Err(cause)) => drop(self.lose(place, cause)),
                Err(_) => drop(self.lose(place, format!("its port {port} does not answer"))),
            }
        });
    }

    /// When two offers cross, exactly one side must connect.
    async fn is_our_turn(&self, place: usize) -> bool {
        let own = self.number(self.place);
        match self.is_ours(place).await {
            Ok(true) => self.number(place) < own,
            // Stock compares our number in the job with its own in the step.
            Ok(false) => own as usize >= self.number_in_step(place),
            Err(_) => false,
        }
    }

    /// A heterogeneous step's nodes are numbered component by component.
    fn number_in_step(&self, place: usize) -> usize {
        let key = |place: usize| {
            let rank = self.layout.nodes[place].ranks.first();
            (rank.and_then(|&rank| self.layout.component_of(rank)), place)
        };
        (0..self.peers.len()).filter(|&other| key(other) < key(place)).count()
    }

    async fn connect(&self, place: usize, port: u16) -> Result<TcpStream, String> {
        let slurmds = self.courier.addresses(place).await?;
        let addresses: Vec<_> = slurmds.iter().map(|at| SocketAddr::new(at.ip(), port)).collect();
        let token = self.auth.introduction().await.map_err(|cause| cause.to_string())?;
        let port_of_ours = Some(self.port.unwrap_or_default());
        let greeting = Message { port: port_of_ours, ..self.message(0, Body::Greeting(token)) };
        let greet = async {
            let mut stream = TcpStream::connect(&addresses[..]).await?;
            stream.write_all(&self.encode(&greeting)).await.map(|()| stream)
        };
        greet.await.map_err(|cause| format!("its port {port}: {cause}"))
    }

    pub(super) async fn accept(&'static self, listener: TcpListener) {
        let lobby = Lobby::new(self.peers.len() + SPARE_GREETINGS, 0);
        loop {
            match listener.accept().await {
                Ok((stream, address)) => {
                    spawn_local(self.admit(stream, address, lobby.enter(address.ip())));
                    lobby.let_the_evicted_leave().await;
                }
                Err(cause) => {
                    warn!("cannot accept a PMIx connection: {cause}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn admit(&'static self, mut stream: TcpStream, address: SocketAddr, waiting: Place) {
        let identify = async {
            let Message { sender, body, .. } = read(&mut stream, LONGEST_GREETING).await?;
            waiting.has_spoken();
            let (Body::Greeting(token), Some(&place)) = (body, self.places.get(&sender)) else {
                return Err(io::Error::other("it is no greeting from a node of the step"));
            };
            self.auth.check_introduction(&token).await.map(|()| place).map_err(io::Error::other)
        };
        let identify = async { waiting.unless_evicted(identify).await.map_err(io::Error::other)? };
        match timeout(GREETING_PATIENCE, identify).await {
            Ok(Ok(place)) if *self.peers[place].contact.borrow() == Contact::Offered => {
                self.peers[place].contact.send_replace(Contact::Connecting);
                spawn_local(self.converse(place, stream));
            }
            Ok(Ok(_)) => debug!("refused a PMIx connection from {address}: it was not invited"),
            Ok(Err(cause)) => debug!("refused a PMIx connection from {address}: {cause}"),
            Err(_) => debug!("refused a PMIx connection from {address}: it sent no greeting"),
        }
    }

    async fn converse(&self, place: usize, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let (peer, (mut reader, writer)) = (&self.peers[place], stream.into_split());
        *peer.writer.lock().await = Some(writer);
        peer.contact.send_replace(Contact::Connected);
        let cause = loop {
            match read(&mut reader, LONGEST_DATA).await {
                Ok(message) => self.pass_on(place, message).await,
                Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                    break ENDED.to_owned();
                }
                Err(cause) => break format!("its connection: {cause}"),
            }
        };
        self.lose(place, cause);
        peer.writer.lock().await.take();
    }
}
