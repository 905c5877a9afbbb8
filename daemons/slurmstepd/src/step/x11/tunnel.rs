//! The display's ports, and a tunnel through salloc or srun for each X client.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use slurmd_auth::Reader;
use slurmd_link::X11;
use slurmd_log::RateLimit;
use slurmd_rpc::{Lobby, Peer, Place};
use slurmd_wire::{Message, NetForward, ReturnCode, StepId, Version};
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::step::Step;

const PORT_OF_DISPLAY_ZERO: u16 = 6000;
/// sshd takes the numbers from 10 up.
const NUMBERS: Range<u16> = 20..100;
/// An X server takes no more clients by default.
const MOST_TUNNELS: usize = 256;
/// Any local user can connect, and is a stranger until the X server has answered.
const MOST_STRANGERS: usize = 64;
const BUFFER: usize = 32 << 10;

pub struct Listeners {
    pub number: u16,
    v4: TcpListener,
    v6: Option<TcpListener>,
}

impl Listeners {
    /// Takes `former` if it can. Jobs otherwise start at different numbers, so that one is not soon used again.
    pub fn bind(former: Option<u16>, job: u32) -> io::Result<Self> {
        let numbers = NUMBERS.cycle().skip(job as usize % NUMBERS.len()).take(NUMBERS.len());
        let mut attempts = former.into_iter().chain(numbers).map(Self::bind_number);
        attempts.find(|bound| !is_taken(bound)).unwrap_or_else(|| {
            let (first, last) = (NUMBERS.start, NUMBERS.end - 1);
            Err(io::Error::other(format!("the displays {first} to {last} are all in use")))
        })
    }

    /// `localhost` is either address, and whoever had the other one would be sent the cookie.
    fn bind_number(number: u16) -> io::Result<Self> {
        let listen = |socket: io::Result<TcpSocket>, ip: IpAddr| {
            let socket = socket?;
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::new(ip, PORT_OF_DISPLAY_ZERO.saturating_add(number)))?;
            socket.listen(128)
        };
        let v4 = listen(TcpSocket::new_v4(), Ipv4Addr::LOCALHOST.into())?;
        let v6 = listen(TcpSocket::new_v6(), Ipv6Addr::LOCALHOST.into());
        Ok(Self { number, v4, v6: if is_taken(&v6) { Some(v6?) } else { v6.ok() } })
    }

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        tokio::select! {
            accepted = self.v4.accept() => accepted,
            Some(accepted) = async { Some(self.v6.as_ref()?.accept().await) } => accepted,
        }
    }

    pub async fn serve(self, step: &'static Step, x11: &'static X11) {
        let (mut tunnels, complaints) = (JoinSet::new(), RateLimit::default());
        let lobby = Lobby::new(MOST_STRANGERS, 0);
        loop {
            tokio::select! {
                accepted = self.accept(), if tunnels.len() < MOST_TUNNELS => match accepted {
                    Ok((client, address)) => {
                        tunnels.spawn_local(tunnel(step, x11, client, lobby.enter(address.ip())));
                        lobby.let_the_evicted_leave().await;
                    }
                    // Out of descriptors, the connection stays queued until some are free.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(ended) = tunnels.join_next() => if let Ok(Err(cause)) = ended {
                    complaints.error(format_args!("cannot forward an X11 connection: {cause}"));
                },
            }
        }
    }
}

fn is_taken<T>(bound: &io::Result<T>) -> bool {
    bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}

async fn tunnel(step: &Step, x11: &X11, mut client: TcpStream, place: Place) -> Result<(), String> {
    let opened = place.unless_evicted(reach_display(step, x11)).await;
    let mut server = opened.map_err(|evicted| evicted.to_string())??;
    let _ = client.set_nodelay(true);
    let _ = rustix::net::sockopt::set_socket_keepalive(&server, true);
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        copy_buf(&mut BufReader::with_capacity(BUFFER, from_client), &mut to_server).await?;
        to_server.shutdown().await
    };
    let answers = async {
        if let Ok(Ok(_)) = place.unless_evicted(from_server.peek(&mut [0])).await {
            drop(place);
            let _ =
                copy_buf(&mut BufReader::with_capacity(BUFFER, from_server), &mut to_client).await;
        }
    };
    // A client that the server has sent away must not keep its tunnel by staying.
    tokio::select! {
        Err(_) = requests => {}
        () = answers => {}
    }
    Ok(())
}

async fn reach_display(step: &Step, x11: &X11) -> Result<TcpStream, String> {
    let version = Version::from_wire(x11.protocol).map_err(|cause| cause.to_string())?;
    let request = Message::NetForward(NetForward {
        job_id: step.id.with_step(StepId::WHOLE_JOB),
        flags: 0,
        port: x11.target_port,
        target: Some(x11.target.as_os_str().into()),
    });
    let patience = step.stepd.settings().controller.message_timeout;
    let mut failure = String::new();
    for &address in &x11.client {
        let peer = Peer { address, version, reader: Reader::Uid(step.spec.user.uid) };
        failure = match step.stepd.peers.client.call_and_keep(peer, &request, patience).await {
            Ok((Message::ReturnCode(ReturnCode::SUCCESS), server)) => return Ok(server),
            Ok(_) => format!("the salloc or srun at {address} cannot reach the user's display"),
            Err(cause) => format!("the salloc or srun at {address}: {cause}"),
        };
    }
    Err(failure)
}
