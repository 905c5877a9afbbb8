//! The link, for this slurmd and any that comes after it.

use slurmd_link::{Error, Receiver, Reply, Sender, StepState};
use tokio::net::UnixListener;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tracing::warn;

use super::{accept, obey, unsupported};
use crate::step::Step;
use crate::stepd::Stepd;

pub async fn serve(stepd: &'static Stepd, step: Option<&'static Step>, listener: UnixListener) {
    loop {
        let stream = accept(&listener).await;
        if !stream.peer_cred().is_ok_and(|peer| stepd.is_privileged(peer.uid())) {
            continue;
        }
        spawn_local(async move {
            match slurmd_link::negotiate(stream).await {
                Ok((sender, receiver)) => converse(stepd, step, sender, receiver).await,
                Err(Error::Io(_)) => {}
                Err(error) => warn!("cannot talk to slurmd: {error}"),
            }
        });
    }
}

pub async fn converse(
    stepd: &Stepd,
    step: Option<&'static Step>,
    sender: Sender,
    mut receiver: Receiver,
) {
    step.inspect(|step| step.under_stock.set(false));
    let sender = Mutex::new(sender);
    let answer = async {
        loop {
            let reply = match receiver.receive().await {
                Ok(command) => obey(stepd, step, command).await,
                Err(error @ Error::Unsupported(_)) => Reply::Refused(unsupported(error)),
                Err(_) => break,
            };
            if sender.lock().await.send(&reply).await.is_err() {
                break;
            }
        }
    };
    // The state is set anew after each failed delivery.
    let announce = async {
        let container = step.filter(|step| step.spec().container.is_some());
        let mut state = stepd.state.subscribe();
        loop {
            if *state.borrow_and_update() == StepState::AwaitingController {
                let _ = sender.lock().await.send(&Reply::AwaitingController).await;
            } else if container.is_some_and(|step| step.launched.get()) {
                let _ = sender.lock().await.send(&Reply::Ready).await;
            }
            if state.changed().await.is_err() {
                break;
            }
        }
    };
    // A script's verdict goes by the spool, with its result.
    let conclude = async {
        let mut verdicts = stepd.verdict.subscribe();
        let verdict = verdicts.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        if let Some(verdict) = verdict.filter(|_| step.is_some()) {
            let _ = sender.lock().await.send(&Reply::Concluded(verdict)).await;
        }
        std::future::pending::<()>().await
    };
    tokio::select! {
        () = answer => {}
        () = conclude => {}
        () = announce => {}
    }
}
