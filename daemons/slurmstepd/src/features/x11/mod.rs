//! X11 forwarding. A job's extern step offers a display, and its other steps ask it for that by
//! the stock step socket, so either may be stock's.

mod authority;
mod tunnel;

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::BorrowedFd;

use async_trait::async_trait;
use slurmd_link::{Payload, Work, X11};
use slurmd_spank::Change;
use slurmd_step_socket::Client;
use slurmd_sys::child::Child;
use slurmd_wire::StepId;
use slurmd_wire::step_socket::{Request, Response};
use tokio::task::{AbortHandle, spawn_local};
use tracing::{error, info};

use self::tunnel::Listeners;
use super::Feature;
use crate::lifecycle::Failure;
use crate::process::Parent;
use crate::step::Step;
use crate::task::Environment;
use crate::waiting::{self, Awaited};

const NAME: &str = "X11 display";
/// What stock sets, so that no program falls back on a display of the submitting host's.
const NO_DISPLAY: &str = "SLURM_X11_SETUP_FAILED";

/// The extern step's. The job runs even without it.
#[derive(Default)]
pub struct Display {
    /// Set from when there may be a cookie to remove.
    number: Cell<Option<u16>>,
    listening: Cell<Option<AbortHandle>>,
}

#[async_trait(?Send)]
impl Feature for Display {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Setup, "its X11 display");
        if let Some(x11) = &step.spec.x11 {
            match self.offer(step, x11).await {
                Ok(number) => info!("X11 forwarding established on DISPLAY=localhost:{number}.0"),
                Err(cause) => error!("x11 port forwarding setup failed: {cause}"),
            }
        }
        Ok(())
    }

    async fn take_over(&'static self, step: &'static Step) {
        let _ = self.prepare(step).await;
    }

    /// The cookie goes first, since another job can have the number once the port is free.
    async fn clean_up(&'static self, step: &'static Step) {
        if let Some((x11, number)) = step.spec.x11.as_ref().zip(self.number.take())
            && let Err(cause) = authority::remove_cookie(step, x11, number).await
        {
            error!("cannot remove the X11 cookie: {cause}");
        }
        self.listening.take().inspect(AbortHandle::abort);
    }

    async fn salvage(&'static self, step: &'static Step) {
        self.number.update(|number| number.or(step.spec.x11.as_ref()?.display));
        self.clean_up(step).await;
    }

    fn answer(&self, step: &Step, request: &Request) -> Option<Response> {
        let (number, x11) = self.number.get().zip(step.spec.x11.as_ref())?;
        let xauthority = Some(x11.authority.as_os_str().into());
        (*request == Request::X11Display)
            .then(|| Response::X11Display { display: number.into(), xauthority })
    }

    fn assist(
        &self,
        step: &'static Step,
        child: &Child,
        (change, _): (&[u8], &[BorrowedFd<'_>]),
        parent: Parent<'_>,
    ) -> i32 {
        parent.report(authority::change(step, child, change, parent));
        0
    }
}

impl Display {
    async fn offer(&'static self, step: &'static Step, x11: &'static X11) -> io::Result<u16> {
        if x11.client.is_empty() {
            return Err(io::Error::other("the host of the job's salloc or srun has no address"));
        }
        let listeners = Listeners::bind(x11.display, step.id.job)?;
        let number = listeners.number;
        let mut spec = step.spec.clone();
        spec.x11 = Some(X11 { display: Some(number), ..x11.clone() });
        let work = Work { identity: step.stepd.identity, payload: Payload::Step(spec.into()) };
        step.stepd.record_work(&work).map_err(io::Error::other)?;
        self.number.set(Some(number));
        if let Err(cause) = authority::add_cookie(step, x11, number).await {
            self.clean_up(step).await;
            return Err(cause);
        }
        self.listening.set(Some(spawn_local(listeners.serve(step, x11)).abort_handle()));
        Ok(number)
    }
}

/// What leads a step's tasks to that display.
#[derive(Default)]
pub struct DisplayVariables(OnceCell<Vec<Change>>);

#[async_trait(?Send)]
impl Feature for DisplayVariables {
    fn name(&self) -> &'static str {
        "X11 variables"
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Setup, "its X11 display");
        let _ = self.0.set(find_display(step).await.unwrap_or_else(|cause| {
            step.say(format!("X11 is not forwarded: {cause}"));
            vec![("DISPLAY".into(), Some(NO_DISPLAY.into()))]
        }));
        Ok(())
    }

    fn set_variables(&self, environment: &mut Environment) {
        self.0.get().inspect(|changes| environment.change(changes));
    }
}

async fn find_display(step: &Step) -> Result<Vec<Change>, String> {
    let (stepd, holder) = (step.stepd, step.id.with_step(StepId::EXTERN));
    let socket = slurmd_step_socket::socket_path(&stepd.spool_dir, &stepd.node, holder);
    let patience = stepd.settings().controller.message_timeout;
    let ask = async {
        Client::connect(&socket, patience).await?.call(&Request::X11Display, patience).await
    };
    match ask.await {
        Ok(Response::X11Display { display: number @ 1.., xauthority }) => {
            let display = ("DISPLAY".into(), Some(format!("localhost:{number}.0").into()));
            let authority = xauthority.map(|file| ("XAUTHORITY".into(), Some(file.into())));
            Ok([display].into_iter().chain(authority).collect())
        }
        Ok(_) => Err(format!("the job has no display on {}; its log says why", stepd.node)),
        Err(cause) => Err(format!("the job's extern step does not answer: {cause}")),
    }
}
