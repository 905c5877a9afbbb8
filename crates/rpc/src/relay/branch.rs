//! The exchange with the head of one branch.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use slurmd_conf::HostList;
use slurmd_wire::{Forward, Frame, Message, MsgType, NodeReply, ReturnCode};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::NodeResolver;
use super::shape::Plan;
use crate::ServerSettings;
use crate::framing::{self, FrameError};

const UNKNOWN_ADDRESS: ReturnCode = ReturnCode(1012);

/// A larger body is sent from the one copy that all branches share.
const LARGEST_COPIED_BODY: usize = 16 << 10;

const NEVER_ANSWERED: [MsgType; 5] = [
    MsgType::REQUEST_RECONFIGURE,
    MsgType::REQUEST_RECONFIGURE_WITH_CONFIG,
    MsgType::REQUEST_SHUTDOWN,
    MsgType::REQUEST_REBOOT_NODES,
    MsgType::REQUEST_RUN_POWER_ACTION,
];

/// What all branches of one request share.
pub(super) struct Relay<R> {
    /// Its token and body go on unchanged.
    pub frame: Frame,
    /// Lacks only each branch's nodes.
    pub forward: Forward,
    pub plan: Plan,
    /// When we must answer our parent.
    pub deadline: Instant,
    pub table: AddressTable,
    pub resolver: Arc<R>,
    pub settings: ServerSettings,
}

/// Addresses that the controller signed. They take precedence over ours.
#[derive(Default)]
pub(super) struct AddressTable {
    pub nodes: HostList,
    pub addresses: Vec<Option<SocketAddr>>,
}

/// Each node of a branch ends up in just one of the two lists.
#[derive(Default)]
pub(super) struct Outcome {
    pub replies: Vec<NodeReply>,
    /// The nodes that are still to be reached.
    pub branches: Vec<Vec<String>>,
}

impl<R: NodeResolver> Relay<R> {
    pub async fn serve(&self, branch: Vec<String>) -> Outcome {
        let Some((head, followers)) = branch.split_first() else {
            return Outcome::default();
        };
        let (own, mut replies) = match self.ask(head, followers).await {
            Ok((message, replies)) => (answered(head, message), replies),
            Err(error) => {
                let failed = NodeReply { error, ..answered(head, Message::ForwardFailed) };
                (failed, Vec::new())
            }
        };
        let mut missing: HashSet<&str> = followers.iter().map(String::as_str).collect();
        replies.retain(|reply| missing.remove(reply.node.as_str()));
        replies.push(own);
        // These are asked one by one, so that a row of dead nodes costs one timeout, not many.
        let missing = followers.iter().filter(|node| missing.contains(node.as_str()));
        Outcome { replies, branches: missing.map(|node| vec![node.clone()]).collect() }
    }

    /// The head's own answer, and those that it gathered.
    async fn ask(
        &self,
        head: &str,
        followers: &[String],
    ) -> Result<(Message, Vec<NodeReply>), ReturnCode> {
        if Instant::now() >= self.deadline {
            return Err(ReturnCode::SOCKET_TIMEOUT);
        }
        let mut stream = self.connect(head).await?;
        let deadline = self.deadline.min(Instant::now() + self.plan.wait(followers.len()));
        let (own_part, shared_part) = self.request_for(followers);
        for part in [&own_part, shared_part] {
            framing::send(&mut stream, part, deadline).await.map_err(|_| ReturnCode::SEND_ERROR)?;
        }
        if NEVER_ANSWERED.contains(&self.frame.header.msg_type) {
            let done = Message::ReturnCode(ReturnCode::SUCCESS);
            let below = followers.iter().map(|node| answered(node, done.clone())).collect();
            return Ok((done, below));
        }
        let bytes = framing::receive(&mut stream, self.settings.max_frame_len, deadline).await;
        let bytes = bytes.map_err(|error| match error {
            FrameError::TimedOut => ReturnCode::SOCKET_TIMEOUT,
            FrameError::Closed | FrameError::Truncated => ReturnCode::ZERO_BYTES_SENT,
            FrameError::TooLarge { .. } => ReturnCode::INSANE_MESSAGE_LENGTH,
            FrameError::Io(_) | FrameError::Evicted(_) => ReturnCode::RECEIVE_ERROR,
        })?;
        // The reply's token is not checked: only the first sender may be able to open it.
        let reply = Frame::decode(&bytes).and_then(|frame| Ok((frame.message()?, frame.header)));
        let (message, header) = reply.map_err(|error| {
            tracing::debug!("cannot read the reply of {head}: {error}");
            ReturnCode::INCOMPLETE_PACKET
        })?;
        if header.version != self.frame.header.version {
            return Err(ReturnCode::PROTOCOL_VERSION_ERROR);
        }
        Ok((without_text(head, message), header.replies))
    }

    async fn connect(&self, node: &str) -> Result<TcpStream, ReturnCode> {
        let within = |wait| self.deadline.min(Instant::now() + wait);
        let signed =
            self.table.nodes.position(node).and_then(|at| *self.table.addresses.get(at)?);
        let resolved = async {
            match self.frame.header.flags.contains(slurmd_wire::HeaderFlags::BROADCAST_NETWORK) {
                true => self.resolver.resolve_for_broadcast(node).await,
                false => self.resolver.resolve(node).await,
            }
        };
        let address = match signed {
            Some(address) => address,
            None => timeout_at(within(self.plan.wait(0)), resolved)
                .await
                .unwrap_or(None)
                .ok_or(UNKNOWN_ADDRESS)?,
        };
        framing::connect(address, within(self.settings.timeouts.connect)).await.map_err(|error| {
            tracing::debug!("cannot connect to {node} at {address}: {error}");
            ReturnCode::CONNECTION_ERROR
        })
    }

    /// The bytes for one head, in two parts.
    fn request_for(&self, followers: &[String]) -> (Vec<u8>, &[u8]) {
        let mut frame = self.frame.clone();
        frame.header.forward = (!followers.is_empty()).then(|| Forward {
            count: followers.len().try_into().unwrap_or(u16::MAX),
            nodes: HostList::from_names(followers).to_string(),
            ..self.forward.clone()
        });
        let mut bytes = frame.encode_with_length();
        let body = self.frame.body.as_slice();
        if body.len() <= LARGEST_COPIED_BODY {
            return (bytes, &[]);
        }
        bytes.truncate(bytes.len() - body.len());
        bytes.shrink_to_fit();
        (bytes, body)
    }
}

/// Among a relay's replies, a return code with text crashes stock slurmd and srun. Stock relays
/// therefore keep only the code.
fn without_text(node: &str, message: Message) -> Message {
    let Message::ReturnCodeWithText(status) = message else { return message };
    if let Some(text) = status.text.filter(|text| !text.is_empty()) {
        tracing::debug!("{node} answered {:?}: {text:?}", status.code);
    }
    Message::ReturnCode(status.code)
}

fn answered(node: &str, message: Message) -> NodeReply {
    NodeReply { node: node.to_owned(), error: ReturnCode::SUCCESS, message }
}
