//! What lower layers ask of the main loop, and what it tells them.

use tokio::sync::{Notify, watch};

#[derive(Default)]
pub struct Control {
    pub reconfigure: Notify,
    pub shutdown: Notify,
    /// The process is about to exit or to execute another slurmd, so requests must stop waiting.
    pub leaving: watch::Sender<bool>,
    /// Each authenticated request holds a receiver until it is answered.
    pub requests: watch::Sender<()>,
}

impl Control {
    pub async fn until_leaving(&self) {
        let _ = self.leaving.subscribe().wait_for(|leaving| *leaving).await;
    }
}
