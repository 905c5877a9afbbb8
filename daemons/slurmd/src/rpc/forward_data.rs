//! A message from srun or another node for a step's PMI server.

use slurmd_pmi::DeliveryError;
use slurmd_rpc::Request;
use slurmd_wire::{ForwardData, Message, ReturnCode};
use tracing::debug;

use super::Rpc;
use crate::base::log::complain;

pub async fn deliver(rpc: &Rpc, request: &Request, forward: &ForwardData) -> Message {
    let (setup, uid) = (rpc.config.setup(), request.sender.uid());
    let delivered = slurmd_pmi::deliver(
        &setup.spool_dir,
        forward.address.as_deref().unwrap_or_default(),
        (uid, request.sender.is_privileged()),
        &forward.data,
        setup.config.message_timeout / 2,
    );
    let Err(error) = delivered.await else { return Message::ReturnCode(ReturnCode::SUCCESS) };
    let name = request.message.name();
    match error {
        // Senders race with the start of the step, and try again.
        DeliveryError::Closed(..) | DeliveryError::StockServer(_) => {
            debug!("{name} from uid {uid}: {error}")
        }
        _ => complain(format_args!(
            "Security violation: {name} from uid {uid} at {}: {error}",
            request.peer
        )),
    }
    Message::ReturnCode(error.code())
}
