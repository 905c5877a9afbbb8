//! Fetching what one rank has committed from its node: PMIx's "direct modex".

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use tokio::sync::oneshot;

use crate::network::{Body, Fault, Network};
use crate::{Process, Status};

type Answer = Result<Vec<u8>, Status>;

#[derive(Default)]
pub struct Fetches {
    count: Cell<u32>,
    /// By the node that was asked, and the question's number.
    open: RefCell<HashMap<(usize, u32), oneshot::Sender<Answer>>>,
}

impl Fetches {
    pub async fn ask(
        &self,
        network: &'static Network,
        place: usize,
        owner: Process,
    ) -> Result<Answer, Fault> {
        self.count.set(self.count.get().wrapping_add(1));
        let (sequence, (sender, answer)) = (self.count.get(), oneshot::channel());
        self.open.borrow_mut().insert((place, sequence), sender);
        let exchange = async {
            network.send(place, sequence, Body::Question(owner)).await?;
            network.expect(place, answer).await
        };
        let outcome = exchange.await;
        self.open.borrow_mut().remove(&(place, sequence));
        Ok(outcome?.unwrap_or(Err(Status::NOT_FOUND)))
    }

    pub fn receive(&self, place: usize, sequence: u32, status: Status, data: Vec<u8>) {
        if let Some(asker) = self.open.borrow_mut().remove(&(place, sequence)) {
            let _ = asker.send(if status == Status::SUCCESS { Ok(data) } else { Err(status) });
        }
    }
}
