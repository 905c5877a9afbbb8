//! Messages to and from the step's other nodes, through their slurmd or over direct connections.

mod direct;
pub mod message;

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use slurmd_auth::Authenticator;
use slurmd_link::{Mpi, Pmix};
use slurmd_pmi::{Courier, Mailbox, Protocol};
use slurmd_wire::ReturnCode;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::{Mutex, OnceCell, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::warn;

pub use self::message::{Body, Leg};
use self::message::{ByteOrder, Message};
use crate::Status;

/// A node's last message may come through slurmd, and so after its connection has closed. And if
/// it has closed for a cancel, that is on its way here too.
const LAST_WORDS: Duration = Duration::from_secs(1);

const ENDED: &str = "its part of the step has ended";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot reach node {node}: {cause}")]
    Lost { node: String, cause: String },
    #[error("no word from node {node} in {} s", waited.as_secs())]
    Silent { node: String, waited: Duration },
}

impl Fault {
    pub fn status(&self) -> Status {
        match self {
            Self::Lost { .. } => Status::UNREACHABLE,
            Self::Silent { .. } => Status::TIMEOUT,
        }
    }
}

pub struct Arrival {
    pub place: usize,
    pub sequence: u32,
    pub body: Body,
}

/// The first message to a node goes through its slurmd and offers a port. The node connects to
/// that, and all later messages take the connection, both ways.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Contact {
    #[default]
    None,
    Offered,
    Connecting,
    Connected,
    Lost(String),
}

#[derive(Default)]
struct Peer {
    contact: watch::Sender<Contact>,
    writer: Mutex<Option<OwnedWriteHalf>>,
    is_ours: OnceCell<bool>,
}

/// Whose servers a fence has shown to have started. One of those that is missing has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Started {
    Unknown,
    Ours,
    All,
}

pub struct Network {
    pub layout: &'static Mpi,
    pub settings: &'static Pmix,
    /// This node's, in the layout.
    pub place: usize,
    pub started: Cell<Started>,
    courier: Courier,
    auth: Authenticator,
    /// Where we listen, if the step uses direct connections.
    port: Option<u16>,
    peers: Vec<Peer>,
    places: HashMap<u32, usize>,
    arrivals: mpsc::Sender<Arrival>,
}

impl Network {
    /// It lasts as long as the process. `settings` has a number for each node of `layout`.
    pub fn open(
        (layout, settings): (&'static Mpi, &'static Pmix),
        place: usize,
        (mailbox, courier): (Mailbox, Courier),
        auth: Authenticator,
    ) -> io::Result<(&'static Self, mpsc::Receiver<Arrival>)> {
        let listens = settings.direct && layout.nodes.len() > 1;
        let listener = listens.then(|| direct::listen(layout, settings)).transpose()?;
        let address = listener.as_ref().map(|listener| listener.local_addr()).transpose()?;
        let (arrivals, arrived) = mpsc::channel(16);
        let network: &Self = Box::leak(Box::new(Self {
            layout,
            settings,
            place,
            started: Cell::new(Started::Unknown),
            courier,
            auth,
            port: address.map(|address| address.port()),
            peers: layout.nodes.iter().map(|_| Peer::default()).collect(),
            places: settings.node_numbers.iter().copied().zip(0..).collect(),
            arrivals,
        }));
        spawn_local(network.read_mail(mailbox));
        if let Some(listener) = listener {
            spawn_local(network.accept(listener));
        }
        Ok((network, arrived))
    }

    /// Starts at once, and goes on if the result is dropped, so that no message is cut in two.
    pub fn send(
        &'static self,
        place: usize,
        sequence: u32,
        body: Body,
    ) -> impl Future<Output = Result<(), Fault>> {
        let sending = spawn_local(async move {
            let message = self.message(sequence, body);
            let contact = &self.peers[place].contact;
            if self.port.is_some() {
                if *contact.borrow() != Contact::None {
                    return self.write(place, message).await;
                }
                contact.send_replace(Contact::Offered);
            }
            self.post(place, Message { port: self.port, ..message }).await
        });
        async move {
            let sent = sending.await.unwrap_or_else(|error| Err(error.to_string()));
            sent.map_err(|cause| self.lose(place, cause))
        }
    }

    /// Waits for something that only the node at `place` can bring about.
    pub async fn expect<T>(&self, place: usize, news: impl Future<Output = T>) -> Result<T, Fault> {
        let lost = async {
            let mut contact = self.peers[place].contact.subscribe();
            let lost = contact.wait_for(|contact| matches!(contact, Contact::Lost(_))).await;
            let cause = match lost.as_deref() {
                Ok(Contact::Lost(cause)) => cause.clone(),
                _ => String::new(),
            };
            drop(lost);
            sleep(LAST_WORDS).await;
            cause
        };
        let (node, waited) = (|| self.name(place), self.settings.timeout);
        tokio::select! {
            biased;
            news = news => Ok(news),
            cause = lost => Err(Fault::Lost { node: node(), cause }),
            () = sleep(waited) => Err(Fault::Silent { node: node(), waited }),
        }
    }

    /// Whether the node's slurmstepd is ours, which has a second name for its mailbox. Our slurmd
    /// says so while it has no server of either make. Stock's only says that the name is missing.
    pub async fn is_ours(&self, place: usize) -> Result<bool, Fault> {
        let ask = || async {
            let greeting = self.message(0, Body::Greeting(Vec::new())).encode(ByteOrder::Network);
            let is_final = |code| code != ReturnCode::STEP_NOT_RUNNING || self.has_ended(code);
            let patience = self.settings.timeout;
            let answer = self.courier.offer(place, Protocol::OwnPmix, greeting, patience, is_final);
            match answer.await {
                Ok(ReturnCode::STEP_NOT_RUNNING) => Err(self.lose(place, ENDED.into())),
                Ok(code) => Ok(code == ReturnCode::SUCCESS),
                Err(failure) => Err(self.lose(place, failure.cause)),
            }
        };
        self.peers[place].is_ours.get_or_try_init(ask).await.copied()
    }

    fn name(&self, place: usize) -> String {
        self.layout.nodes[place].name.clone()
    }

    fn number(&self, place: usize) -> u32 {
        self.settings.node_numbers[place]
    }

    fn message(&self, sequence: u32, body: Body) -> Message {
        Message { sender: self.number(self.place), sequence, port: None, body }
    }

    /// The first cause is the one that is kept.
    fn lose(&self, place: usize, mut cause: String) -> Fault {
        self.peers[place].contact.send_modify(|contact| match contact {
            Contact::Lost(first) => cause.clone_from(first),
            _ => *contact = Contact::Lost(cause.clone()),
        });
        Fault::Lost { node: self.name(place), cause }
    }

    /// What a slurmd's refusal says about the server on its node.
    fn has_ended(&self, code: ReturnCode) -> bool {
        match code {
            ReturnCode::STEP_NOT_RUNNING => self.started.get() >= Started::Ours,
            ReturnCode(libc::ENOENT | libc::ECONNREFUSED) => self.started.get() == Started::All,
            _ => false,
        }
    }

    async fn post(&self, place: usize, message: Message) -> Result<(), String> {
        let (bytes, patience) = (message.encode(ByteOrder::Network), self.settings.timeout);
        let has_ended = |code| self.has_ended(code);
        match self.courier.offer(place, Protocol::Pmix, bytes, patience, has_ended).await {
            Ok(ReturnCode::SUCCESS) => Ok(()),
            Ok(_) => Err(ENDED.into()),
            Err(failure) => Err(failure.cause),
        }
    }

    async fn read_mail(&'static self, mailbox: Mailbox) {
        loop {
            let message = match Message::decode(&mailbox.receive().await) {
                Ok(message) => message,
                Err(cause) => {
                    warn!("dropped a PMIx message: {cause}");
                    continue;
                }
            };
            let Some(&place) = self.places.get(&message.sender) else {
                warn!(
                    "dropped a PMIx message from node {}, which is not in the step",
                    message.sender
                );
                continue;
            };
            if let Some(port) = message.port {
                self.take_offer(place, port);
            }
            self.pass_on(place, message).await;
        }
    }

    async fn pass_on(&self, place: usize, Message { sequence, body, .. }: Message) {
        let _ = self.arrivals.send(Arrival { place, sequence, body }).await;
    }
}
