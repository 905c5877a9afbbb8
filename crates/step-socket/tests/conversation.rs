//! Each end over a real socket. Tests of deadlines run on tokio's paused clock.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use slurmd_step_socket::{
    Access, Client, Error, Peer, Server, access, list_steps, listen, refusal, socket_path,
};
use slurmd_wire::step_socket::{FormatError, Request, Response, Signal, handshake};
use slurmd_wire::{ReturnCode, StepId, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const PATIENCE: Duration = Duration::from_secs(60);

/// A server, and the raw end of a caller that has shaken hands at `version`.
async fn greeted(version: Version) -> (Server, UnixStream) {
    let (mut caller, stream) = UnixStream::pair().expect("a socket pair");
    caller.write_all(&handshake::encode(version)).await.expect("room to write");
    stream.readable().await.expect("the greeting");
    let server = Server::accept(stream, PATIENCE).await.expect("a handshake");
    let mut reply = [0; 4];
    caller.read_exact(&mut reply).await.expect("a reply");
    assert_eq!(reply, handshake::encode(version));
    (server, caller)
}

async fn connected() -> (Client, Server) {
    let spool = tempfile::tempdir().expect("a directory");
    let socket = socket_path(spool.path(), "n1", StepId::new(7, 0));
    let listener = listen(&socket).expect("a listener");
    let accept = async { Server::accept(listener.accept().await?.0, PATIENCE).await };
    tokio::try_join!(Client::connect(&socket, PATIENCE), accept).expect("a connection")
}

#[tokio::test]
async fn calls_share_a_connection_and_may_exceed_its_buffer() {
    let (mut client, mut server) = connected().await;
    let uid = tempfile::tempfile().unwrap().metadata().unwrap().uid();
    let us = Peer { uid, pid: Some(std::process::id()) };
    assert_eq!((client.stepd(), server.peer()), (us, us));
    assert_eq!((client.version(), server.version()), (Version::NEWEST, Version::NEWEST));

    for (request, response) in [
        (Request::Pids, Response::Pids((0..200_000).collect())),
        (Request::Suspend, Response::Done(ReturnCode::STEP_SUSPENDED)),
    ] {
        let serve = async {
            assert_eq!(server.next_request().await?.as_ref(), Some(&request));
            server.respond(&request, &response).await
        };
        let (answer, ()) = tokio::try_join!(client.call(&request, PATIENCE), serve).unwrap();
        assert_eq!(answer, response);
    }
    drop(client);
    assert_eq!(server.next_request().await.unwrap(), None);
}

#[tokio::test]
async fn the_server_reads_in_the_callers_version() {
    for version in Version::ALL {
        let (mut server, mut caller) = greeted(version).await;
        let requests = [Request::Suspend, Request::State];
        let bytes = requests.each_ref().map(|request| request.encode(version).unwrap()).concat();
        caller.write_all(&bytes).await.unwrap();
        for request in requests {
            assert_eq!(server.next_request().await.unwrap(), Some(request));
        }
    }
}

#[tokio::test]
async fn a_caller_that_is_too_old_is_told() {
    let (mut caller, stream) = UnixStream::pair().unwrap();
    caller.write_all(&handshake::encode(Version::V21_08)).await.unwrap();
    let error = Server::accept(stream, PATIENCE).await.unwrap_err();
    assert!(matches!(error, Error::Format(FormatError::Version(_))), "{error}");
    let mut reply = Vec::new();
    caller.read_to_end(&mut reply).await.unwrap();
    assert_eq!(reply, handshake::REJECTION);
}

#[tokio::test]
async fn hanging_up_is_an_error_only_within_a_request() {
    let (mut server, mut caller) = greeted(Version::V24_11).await;
    caller.write_all(&[5]).await.unwrap();
    drop(caller);
    assert!(matches!(server.next_request().await, Err(Error::Closed)));

    // Up to 25.11, stock reads only half of this answer.
    let (mut server, mut caller) = greeted(Version::V24_11).await;
    let limits = Response::MemoryLimits { job: 1, step: 1 };
    server.respond(&Request::MemoryLimits, &limits).await.unwrap();
    caller.read_exact(&mut [0; 8]).await.unwrap();
    drop(caller);
    assert_eq!(server.next_request().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_runs_out_of_time() {
    let (_caller, stream) = UnixStream::pair().unwrap();
    assert!(matches!(Server::accept(stream, PATIENCE).await, Err(Error::TimedOut(_))));
}

#[tokio::test]
async fn dribbling_buys_no_time() {
    let (mut server, mut caller) = greeted(Version::NEWEST).await;
    tokio::time::pause();
    let dribble = async {
        for byte in Request::Notify(Some("slowly".into())).encode(Version::NEWEST).unwrap() {
            caller.write_all(&[byte]).await.unwrap();
            tokio::time::sleep(PATIENCE / 4).await;
        }
    };
    let (outcome, ()) = tokio::join!(server.next_request(), dribble);
    assert!(matches!(outcome, Err(Error::TimedOut(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_peer_that_takes_no_answer_runs_out_of_time() {
    let (mut server, _caller) = greeted(Version::NEWEST).await;
    tokio::time::pause();
    let outcome = server.respond(&Request::Pids, &Response::Pids(vec![1; 1_000_000])).await;
    assert!(matches!(outcome, Err(Error::TimedOut(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_late_answer_is_not_taken_for_the_next_one() {
    let (mut client, mut server) = connected().await;
    tokio::time::pause();
    assert!(matches!(client.call(&Request::Uid, PATIENCE).await, Err(Error::TimedOut(_))));
    server.respond(&Request::Uid, &Response::Uid(1000)).await.unwrap();
    assert!(matches!(client.call(&Request::NodeId, PATIENCE).await, Err(Error::OutOfStep)));
}

#[tokio::test]
async fn a_dead_stepds_socket_is_listed_recognised_and_replaced() {
    let spool = tempfile::tempdir().unwrap();
    let step = StepId::new(7, StepId::BATCH);
    let socket = socket_path(spool.path(), "n1", step);
    assert!(matches!(Client::connect(&socket, PATIENCE).await, Err(Error::NoStepd)));

    drop(listen(&socket).unwrap());
    drop(listen(&socket_path(spool.path(), "n1_2", step)).unwrap());
    assert_eq!(list_steps(spool.path(), "n1").unwrap(), [step]);
    assert!(matches!(Client::connect(&socket, PATIENCE).await, Err(Error::NoStepd)));

    let _listener = listen(&socket).unwrap();
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o777);
    UnixStream::connect(&socket).await.unwrap();
}

#[test]
fn no_command_is_open_to_all_and_each_has_its_refusal() {
    let denied = Response::Done(ReturnCode(1));
    for (command, least) in [
        (Request::Signal(Signal::default()), Access::Owner),
        (Request::Terminate, Access::Owner),
        (Request::Notify(None), Access::Owner),
        (Request::Suspend, Access::Privileged),
        (Request::Resume, Access::Privileged),
        (Request::Reconfigure(None), Access::Privileged),
        (Request::Completion(Box::default()), Access::Privileged),
    ] {
        assert_eq!(access(&command), least);
        assert_eq!(refusal(&command, Version::V25_05).as_ref(), Some(&denied));
        assert!(denied.encode(&command, Version::V25_05).is_ok());
        assert_eq!(refusal(&command, Version::V25_11), None);
    }
    assert_eq!(access(&Request::Pids), Access::Anyone);
    assert_eq!(access(&Request::Stat), Access::Owner);
    assert_eq!(refusal(&Request::Stat, Version::V22_05), None);
}
