//! X11 forwarding. A job's extern step offers a display, and its other steps ask it for that by
//! the stock step socket, so either may be stock's.

mod authority;
mod tunnel;

use std::cell::Cell;
use std::io;

use slurmd_link::{Payload, Variable, Work, X11};
use slurmd_step_socket::Client;
use slurmd_wire::StepId;
use slurmd_wire::step_socket::{Request, Response};
use tokio::task::{AbortHandle, spawn_local};
use tracing::{error, info};

use self::tunnel::Listeners;
use super::Step;

/// What stock sets, so that no program falls back on a display of the submitting host's.
const NO_DISPLAY: &str = "SLURM_X11_SETUP_FAILED";

#[derive(Default)]
pub struct Display {
    /// Set from when there may be a cookie to remove.
    number: Cell<Option<u16>>,
    listening: Cell<Option<AbortHandle>>,
}

impl Step {
    /// Returns what to tell the user if the step is left without its display. The job runs anyway.
    pub(super) async fn set_up_display(&'static self) -> Option<String> {
        if let Some(x11) = &self.spec.x11 {
            match self.offer_display(x11).await {
                Ok(number) => info!("X11 forwarding established on DISPLAY=localhost:{number}.0"),
                Err(cause) => error!("x11 port forwarding setup failed: {cause}"),
            }
        }
        self.spec.uses_display?;
        let found = self.find_display().await;
        let complaint = found.as_ref().err().map(|cause| format!("X11 is not forwarded: {cause}"));
        let failed = || vec![("DISPLAY".into(), NO_DISPLAY.into())];
        let _ = self.surroundings.display.set(found.unwrap_or_else(|_| failed()));
        complaint
    }

    async fn offer_display(&'static self, x11: &'static X11) -> io::Result<u16> {
        if x11.client.is_empty() {
            return Err(io::Error::other("the host of the job's salloc or srun has no address"));
        }
        let listeners = Listeners::bind(x11.display, self.id.job)?;
        let number = listeners.number;
        let mut spec = self.spec.clone();
        spec.x11 = Some(X11 { display: Some(number), ..x11.clone() });
        let work = Work { identity: self.stepd.identity, payload: Payload::Step(spec.into()) };
        self.stepd.record_work(&work).map_err(io::Error::other)?;
        self.display.number.set(Some(number));
        if let Err(cause) = self.add_cookie(x11, number).await {
            self.withdraw_display().await;
            return Err(cause);
        }
        self.display.listening.set(Some(spawn_local(listeners.serve(self, x11)).abort_handle()));
        Ok(number)
    }

    /// The cookie goes first, since another job can have the number once the port is free.
    pub(super) async fn withdraw_display(&self) {
        let Some(x11) = &self.spec.x11 else { return };
        if let Some(number) = self.display.number.take()
            && let Err(cause) = self.remove_cookie(x11, number).await
        {
            error!("cannot remove the X11 cookie: {cause}");
        }
        self.display.listening.take().inspect(AbortHandle::abort);
    }

    /// The answer on the stock step socket.
    pub fn offered_display(&self) -> Response {
        let (number, x11) = (self.display.number.get(), self.spec.x11.as_ref());
        Response::X11Display {
            display: number.unwrap_or_default().into(),
            xauthority: number.and(x11).map(|x11| x11.authority.as_os_str().into()),
        }
    }

    async fn find_display(&self) -> Result<Vec<Variable>, String> {
        let (stepd, holder) = (self.stepd, self.id.with_step(StepId::EXTERN));
        let socket = slurmd_step_socket::socket_path(&stepd.spool_dir, &stepd.node, holder);
        let patience = stepd.settings().controller.message_timeout;
        let ask = async {
            Client::connect(&socket, patience).await?.call(&Request::X11Display, patience).await
        };
        match ask.await {
            Ok(Response::X11Display { display: number @ 1.., xauthority }) => {
                let display = ("DISPLAY".into(), format!("localhost:{number}.0").into());
                let authority = xauthority.map(|file| ("XAUTHORITY".into(), file.into()));
                Ok([display].into_iter().chain(authority).collect())
            }
            Ok(_) => Err(format!("the job has no display on {}; its log says why", stepd.node)),
            Err(cause) => Err(format!("the job's extern step does not answer: {cause}")),
        }
    }
}
