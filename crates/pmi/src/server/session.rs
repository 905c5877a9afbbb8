//! One task's conversation with the server. Each command is answered before the next is read.

use std::io::{self, ErrorKind};

use slurmd_auth::Reader;
use slurmd_wire::Text;
use slurmd_wire::pmi2::{Pair, RingSpan, Spawn, SpawnResult, TreeMessage};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::broadcast::error::RecvError;
use tracing::{debug, info};

use super::dialect::{Command, Dialect, LONGEST_COMMAND, Reply};
use super::{Server, Verdict, spawn};

/// The error codes of `pmi2.h`. PMI-1 takes anything but 0 for failure.
const FAILED: i32 = -1;
const NO_MEMORY: i32 = 2;
const INVALID_ARGUMENTS: i32 = 10;

/// Slurm gives a step's programs no numbers.
const NO_APPLICATION: i32 = -1;

pub struct Session {
    server: &'static Server,
    /// The task's place on this node.
    index: usize,
    rank: u32,
    task: BufReader<UnixStream>,
    dialect: Dialect,
}

impl Session {
    pub fn new(server: &'static Server, index: usize, rank: u32, socket: UnixStream) -> Self {
        let task = BufReader::with_capacity(256, socket);
        Self { server, index, rank, task, dialect: Dialect::One }
    }

    pub async fn run(mut self) {
        match self.converse().await {
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                info!("closed the PMI socket of rank {}: {cause}", self.rank);
                // After a second PMI2_Init, only this makes Slurm's libpmi2 fail rather than spin.
                if self.dialect == Dialect::Two {
                    let _ = self.send(self.dialect.reply("finalize-response").success()).await;
                }
            }
            _ => {}
        }
        self.server.note_departure(self.rank);
    }

    async fn converse(&mut self) -> io::Result<()> {
        loop {
            let (server, command) = (self.server, self.dialect.read(&mut self.task).await?);
            let answer = async {
                match self.dialect {
                    Dialect::One => self.answer_pmi1(&command).await,
                    Dialect::Two => Ok(self.answer_pmi2(&command).await),
                }
            };
            let reply = tokio::select! {
                biased;
                reply = answer => reply?,
                () = server.closing() => return Ok(()),
            };
            if let Some(reply) = reply {
                self.send(reply.with_some("thrid", command.get("thrid"))).await?;
            }
            if command.name() == "finalize" {
                return Ok(());
            }
        }
    }

    async fn send(&mut self, reply: Reply) -> io::Result<()> {
        self.task.write_all(&reply.into_bytes()?).await
    }

    async fn answer_pmi1(&mut self, command: &Command) -> io::Result<Option<Reply>> {
        let (server, reply) = (self.server, |name| Dialect::One.reply(name));
        let info = |name, done| reply(name).with("info", if done { "ok" } else { "fail" });
        Ok(Some(match command.name() {
            "init" => self.init(command),
            "get_maxes" => reply("maxes")
                .success()
                .with("kvsname_max", 256)
                .with("keylen_max", 64)
                .with("vallen_max", 1024),
            "get_universe_size" => reply("universe_size").success().with("size", server.facts.size),
            "get_appnum" => reply("appnum").success().with("appnum", NO_APPLICATION),
            "get_my_kvsname" => reply("my_kvsname").success().with("kvsname", &server.facts.space),
            "put" => self.put(reply("put_result"), command),
            "get" => match self.get(command) {
                Some(value) => reply("get_result").success().with_text("value", &value),
                None => reply("get_result").with("rc", 1),
            },
            "barrier_in" => {
                server.pass_fence().await;
                reply("barrier_out").success()
            }
            "publish_name" => info("publish_result", self.publish(command, "service").await),
            "unpublish_name" => info("unpublish_result", self.unpublish(command, "service").await),
            "lookup_name" => {
                let port = self.look_up(command, "service").await;
                info("lookup_result", port.is_some()).with_some("port", port.as_ref())
            }
            "spawn" => {
                let request = self.read_spawn(command).await?;
                self.spawn(reply("spawn_result"), request).await
            }
            "finalize" => reply("finalize_ack").success(),
            "abort" => {
                server.decide(Verdict::Aborted { rank: self.rank });
                return Ok(None);
            }
            other => {
                Dialect::One.reply(&format!("{other}_result")).failure(FAILED, "not supported")
            }
        }))
    }

    async fn answer_pmi2(&self, command: &Command) -> Option<Reply> {
        let (server, facts) = (self.server, &self.server.facts);
        let reply = Dialect::Two.reply(&format!("{}-response", command.name()));
        let truth = |holds| if holds { "TRUE" } else { "FALSE" };
        let found = |reply: Reply, value: Option<Text>| {
            reply.success().with("found", truth(value.is_some())).with_some("value", value.as_ref())
        };
        let code = |done| if done { 0 } else { FAILED };
        Some(match command.name() {
            "fullinit" => reply
                .success()
                .with("pmi-version", 2)
                .with("pmi-subversion", 0)
                .with("rank", self.rank)
                .with("size", facts.size)
                .with("appnum", NO_APPLICATION)
                .with("debugged", truth(false))
                .with("pmiverbose", truth(facts.verbose))
                .with_some("spawner-jobid", facts.spawner.as_ref()),
            "job-getid" => reply.success().with_text("jobid", &facts.job),
            "kvs-put" => self.put(reply, command),
            "kvs-get" => found(reply, self.get(command)),
            "kvs-fence" => {
                server.pass_fence().await;
                reply.success()
            }
            "info-getjobattr" => {
                found(reply, command.get("key").and_then(|key| facts.job_attribute(key)))
            }
            "info-putnodeattr" => self.put_node_attribute(reply, command),
            "info-getnodeattr" => found(reply, self.node_attribute(command).await),
            "ring" => {
                let text = |key| command.get(key).cloned().unwrap_or_default();
                let count = command.number("ring-count").unwrap_or(0);
                let own = RingSpan { count, left: text("ring-left"), right: text("ring-right") };
                let place = server.join_ring(self.index, own).await;
                reply
                    .success()
                    .with("ring-count", place.count)
                    .with_text("ring-left", &place.left)
                    .with_text("ring-right", &place.right)
            }
            "name-publish" => reply.with("rc", code(self.publish(command, "name").await)),
            "name-unpublish" => reply.with("rc", code(self.unpublish(command, "name").await)),
            "name-lookup" => {
                let port = self.look_up(command, "name").await;
                reply.with("rc", u8::from(port.is_none())).with_some("value", port.as_ref())
            }
            "spawn" => self.spawn(reply, spawn::from_pmi2(command)).await,
            "finalize" => reply.success(),
            "abort" => {
                if command.is_true("isworld") {
                    server.decide(Verdict::Aborted { rank: self.rank });
                }
                return None;
            }
            _ => reply.failure(FAILED, "not supported"),
        })
    }

    fn init(&mut self, command: &Command) -> Reply {
        let (code, version, subversion) = match command.number("pmi_version") {
            Some(1) => (0, 1, 1),
            Some(2) => (0, 2, 0),
            _ => (FAILED, 2, 0),
        };
        if (code, version) == (0, 2) {
            self.dialect = Dialect::Two;
        }
        let reply = Dialect::One.reply("response_to_init").with("rc", code);
        reply.with("pmi_version", version).with("pmi_subversion", subversion)
    }

    fn put(&self, reply: Reply, command: &Command) -> Reply {
        store(reply, command, |pair| self.server.fence.borrow_mut().put(pair))
    }

    fn get(&self, command: &Command) -> Option<Text> {
        self.server.space.borrow().get(command.get("key")?)
    }

    /// As under stock, an attribute keeps its first value.
    fn put_node_attribute(&self, reply: Reply, command: &Command) -> Reply {
        store(reply, command, |pair| {
            let mut stored = Ok(());
            self.server.node_attributes.send_modify(|attributes| {
                if attributes.get(&pair.key).is_none() {
                    stored = attributes.put(pair);
                }
            });
            stored
        })
    }

    async fn node_attribute(&self, command: &Command) -> Option<Text> {
        let (key, waits) = (command.get("key")?, command.is_true("wait"));
        let mut attributes = self.server.node_attributes.subscribe();
        attributes
            .wait_for(|attributes| !waits || attributes.get(key).is_some())
            .await
            .ok()?
            .get(key)
    }

    async fn publish(&self, command: &Command, name: &str) -> bool {
        self.ask_srun(command.pair(name, "port").map(TreeMessage::Publish)).await == Some(0u32)
    }

    async fn unpublish(&self, command: &Command, name: &str) -> bool {
        self.ask_srun(command.get(name).cloned().map(TreeMessage::Unpublish)).await == Some(0u32)
    }

    async fn look_up(&self, command: &Command, name: &str) -> Option<Text> {
        self.ask_srun(command.get(name).cloned().map(TreeMessage::Lookup)).await?
    }

    async fn ask_srun<T: slurmd_wire::Wire>(&self, question: Option<TreeMessage>) -> Option<T> {
        self.server.srun.ask(&question?).await.inspect_err(|cause| debug!("{cause}")).ok()
    }

    /// Reads the commands for the further programs that `first` announces.
    async fn read_spawn(&mut self, first: &Command) -> io::Result<Option<Spawn>> {
        let (mut commands, mut length) = (vec![first.clone()], first.length);
        for _ in 1..first.number("totspawns").unwrap_or(1) {
            let command = Dialect::One.read(&mut self.task).await?;
            length += command.length;
            if length > LONGEST_COMMAND {
                return Err(io::Error::new(ErrorKind::InvalidData, "a spawn is too long"));
            }
            commands.push(command);
        }
        Ok(spawn::from_pmi1(&commands))
    }

    async fn spawn(&self, reply: Reply, request: Option<Spawn>) -> Reply {
        let Some(request) = request else {
            return reply.failure(INVALID_ARGUMENTS, "invalid command");
        };
        match self.spawn_through_srun(request).await {
            Ok(SpawnResult { code, job, task_codes, .. }) => {
                let codes = Some(code).filter(|code| *code != 0).into_iter().chain(task_codes);
                let codes: Vec<_> = codes.map(|code| code.cast_signed().to_string()).collect();
                let codes = (!codes.is_empty()).then(|| Text::from(codes.join(",")));
                let reply = reply.with("rc", code.cast_signed()).with_some("jobid", job.as_ref());
                reply.with_some("errcodes", codes.as_ref())
            }
            Err(cause) => reply.failure(FAILED, &format!("spawn failed: {cause}")),
        }
    }

    /// srun answers at once with a number, and sends the result when the new tasks have started.
    async fn spawn_through_srun(&self, request: Spawn) -> io::Result<SpawnResult> {
        let server = self.server;
        let auth =
            server.auth.bare_token(Reader::Uid(server.srun_uid)).await.map_err(io::Error::other)?;
        let request = TreeMessage::Spawn(Spawn { auth, node_name: server.node.clone(), ..request });
        let mut results = server.spawned.subscribe();
        let taken: SpawnResult = server.srun.ask(&request).await?;
        if taken.code != 0 {
            return Ok(taken);
        }
        loop {
            match results.recv().await {
                Ok(result) if result.sequence == taken.sequence => return Ok(result),
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(closed) => return Err(io::Error::other(closed)),
            }
        }
    }
}

fn store(
    reply: Reply,
    command: &Command,
    keep: impl FnOnce(Pair) -> Result<(), super::store::Full>,
) -> Reply {
    match command.pair("key", "value").map(keep) {
        Some(Ok(())) => reply.success(),
        Some(Err(full)) => reply.failure(NO_MEMORY, &full.to_string()),
        None => reply.failure(INVALID_ARGUMENTS, "the key or the value is missing"),
    }
}
