//! A job's private mounts. Its extern step makes and removes them, and every step holds them open.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use async_trait::async_trait;
use slurmd_sys::child::Child;
use tracing::error;

use super::{Feature, usual_plan};
use crate::lifecycle::{Failure, FeaturePlan, Kind};
use crate::process::{Helper, Place, Provision};
use crate::step::Step;
use crate::waiting::{self, Awaited};

/// A job may leave millions of files in its private directories.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct PrivateMounts;

#[async_trait(?Send)]
impl Feature for PrivateMounts {
    fn name(&self) -> &'static str {
        "private mounts"
    }

    fn plan(&self, spec: &slurmd_link::Step) -> FeaturePlan {
        FeaturePlan { patience: REMOVAL_PATIENCE, ..usual_plan(self.name(), spec) }
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Setup, "its job's private mounts");
        if let Some(namespace) = step.spec.namespace.as_ref().filter(|_| step.kind == Kind::Extern)
        {
            let created = in_helper(step, |child| slurmd_namespace::create(child, namespace));
            return created.await.map_err(Failure::unconfined);
        }
        // The extern step answers for the node. This one only fails.
        let unopened = |cause| Failure::new(slurmd_wire::ReturnCode::EXECVE_FAILED, cause);
        open(step).await.map(drop).map_err(unopened)
    }

    async fn provide(&'static self, step: &'static Step, place: Place) -> io::Result<Provision> {
        // Entering anew would undo what site code has done inside.
        let is_inside = holds_whole_step(step) && step.prepared.pid().is_some();
        let namespace =
            if place.in_private_mounts && !is_inside { open(step).await? } else { None };
        let descriptors =
            namespace.iter().map(BorrowedFd::try_clone_to_owned).collect::<Result<_, _>>()?;
        Ok(Provision { descriptors, ..Provision::default() })
    }

    fn enter(&self, child: &Child, namespace: &[BorrowedFd<'_>]) -> io::Result<()> {
        namespace.iter().try_for_each(|namespace| slurmd_sys::mounts::enter(child, *namespace))
    }

    async fn clean_up(&'static self, step: &'static Step) {
        if let Some(namespace) = step.spec.namespace.as_ref().filter(|_| step.kind == Kind::Extern)
        {
            let _waiting =
                waiting::on(Awaited::Setup, "its job's private directories to be removed");
            let removed = in_helper(step, |_| slurmd_namespace::remove(namespace));
            removed.await.unwrap_or_else(|cause| error!("{cause}"));
        }
    }
}

/// Under `EntireStepInNS` even the prepared process is inside, and output files are opened there.
pub fn holds_whole_step(step: &Step) -> bool {
    step.kind != Kind::Extern && step.spec.namespace.as_ref().is_some_and(|it| it.whole_step)
}

/// The job's mount namespace, if it has one. It is opened once, and then held.
pub async fn open(step: &'static Step) -> io::Result<Option<BorrowedFd<'static>>> {
    let Some(namespace) = &step.spec.namespace else { return Ok(None) };
    if step.namespace.get().is_none() {
        let opener = Helper::start(&step.stepd.children, &[], |_, parent| {
            match slurmd_namespace::open(&namespace.base, namespace.job) {
                Ok(opened) => parent.give(&Ok::<_, String>(()), Some(opened.as_fd())),
                Err(cause) => parent.report::<()>(Err(cause.into())),
            }
        });
        let _ =
            step.namespace.set(opener?.result::<()>().await?.1.ok_or(nix::errno::Errno::EMFILE)?);
    }
    Ok(step.namespace.get().map(AsFd::as_fd))
}

/// A file system or a script can hang.
async fn in_helper(
    step: &'static Step,
    work: impl FnOnce(&Child) -> Result<(), slurmd_namespace::Error>,
) -> io::Result<()> {
    let report = |child: &Child, parent: crate::process::Parent<'_>| {
        parent.report(work(child).map_err(Into::into))
    };
    Helper::start(&step.stepd.children, &[], report)?.result::<()>().await.map(drop)
}
