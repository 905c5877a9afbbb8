//! slurmd's hold on its slurmstepds. Each has a task that follows it to its end, whoever started it.

mod link;
mod start;
mod stock;
mod supervise;
#[cfg(test)]
mod tests;

use std::time::Duration;

use nix::libc::{SIGCONT, SIGKILL};
use slurmd_link::{Command, Identity, Progress, Reply, Serial};
use slurmd_sys::processes::{self, Status};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{Instrument, error};

pub use self::link::describe;
pub use self::stock::stock_socket;
pub(super) use self::supervise::Origin;
use self::supervise::Supervisor;
use super::Jobs;

const QUEUED_ORDERS: usize = 256;
const WAKE_AFTER: Duration = Duration::from_secs(1);
const REPLACE_AFTER: Duration = Duration::from_secs(10);

struct Order {
    command: Command,
    reply: oneshot::Sender<Reply>,
}

/// Commands reach the stepd in the order in which they are given.
#[derive(Clone)]
pub struct Handle {
    serial: Serial,
    identity: Identity,
    orders: mpsc::Sender<Order>,
    /// A stock slurmd started it.
    pub is_stock: bool,
}

impl Jobs {
    pub(super) fn supervise(
        &'static self,
        serial: Serial,
        identity: Identity,
        origin: Origin,
    ) -> Handle {
        let (sender, orders) = mpsc::channel(QUEUED_ORDERS);
        let supervisor = Supervisor { jobs: self, serial, identity, orders, stepd: None };
        spawn_local(supervisor.run(origin).instrument(slurmd_log::about(identity)));
        Handle { serial, identity, orders: sender, is_stock: origin == Origin::Stock }
    }
}

impl Handle {
    /// Waits for as long as the stepd is stuck.
    pub async fn ask(&self, command: Command) -> Reply {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(Order { command, reply }).await;
        answer.await.unwrap_or(Reply::NotRunning)
    }

    pub fn tell(&self, command: Command) {
        let order = Order { command, reply: oneshot::channel().0 };
        // Only a notice may be lost, since a user can fill the queue with those.
        if let Err(mpsc::error::TrySendError::Full(order)) = self.orders.try_send(order)
            && !matches!(order.command, Command::Notify(_))
        {
            let orders = self.orders.clone();
            spawn_local(async move { orders.send(order).await.is_ok() });
        }
    }

    /// Ends the step even if its stepd is stopped or stuck. One that we kill is salvaged like any dead one.
    pub(super) async fn kill(self, jobs: &Jobs) {
        let mut answer = std::pin::pin!(self.ask(Command::Terminate));
        for (patience, signal) in [(WAKE_AFTER, SIGCONT), (REPLACE_AFTER, SIGKILL)] {
            if timeout(patience, &mut answer).await.is_ok() {
                return;
            }
            let stock = if self.is_stock {
                stock::stopped_stepd(&jobs.config.setup(), &self.identity).await
            } else {
                None
            };
            let _about = slurmd_log::about(self.identity).entered();
            // A stock one that runs may hold a command back on purpose.
            if let Some(pid) = stock {
                error!("slurmstepd {pid} is stopped, and is sent SIGCONT");
                let _ = processes::signal(pid, SIGCONT);
            } else if let Ok(Some(Progress { stepd, .. })) = jobs.store.spool.load(&self.serial)
                && Status::of(stepd.pid).is_some_and(|found| found.start_ticks == stepd.start_ticks)
            {
                error!("slurmstepd {} does not answer, and is sent signal {signal}", stepd.pid);
                let _ = processes::signal(stepd.pid, signal);
            }
        }
        answer.await;
    }
}
