//! A step's PAM session (`UsePAM`). It is opened in the prepared process, and closed by a copy of that,
//! the keeper, which outlives a plugin that crashes and a slurmstepd that dies.

use std::cell::RefCell;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use async_trait::async_trait;
use nix::unistd::{self, Gid, Uid};
use slurmd_link::User;
use slurmd_spank::{Fault, Refusal};
use slurmd_sys::child::{Child, set_oom_score};
use slurmd_sys::descriptors::Snapshot;
use slurmd_sys::{error_text, pam};
use slurmd_wire::ReturnCode;
use tokio::time::timeout;
use tracing::error;

use super::{Feature, usual_plan};
use crate::lifecycle::{Failure, FeaturePlan};
use crate::process::{Duty, Helper, Parent, Phase, Place, PreparedProcess, start_helper};
use crate::step::Step;
use crate::waiting::{self, Awaited};

#[derive(Default)]
pub struct Session {
    keeper: RefCell<Option<Helper>>,
    /// In the prepared process, with the descriptors that are not the modules'.
    open: RefCell<Option<(pam::Session, Snapshot)>>,
}

#[async_trait(?Send)]
impl Feature for Session {
    fn name(&self) -> &'static str {
        "PAM session"
    }

    /// As under stock, a plugin's `exit` still has the session's credentials.
    fn plan(&self, spec: &slurmd_link::Step) -> FeaturePlan {
        FeaturePlan { outlasts: Some(super::spank::NAME), ..usual_plan(self.name(), spec) }
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Setup, "its PAM session to open");
        let open = async {
            step.prepared.serve(self.name(), Phase::Prepare, &[]).await.map_err(
                |fault| match fault {
                    Fault::Refused(refusal) => io::Error::other(refusal),
                    Fault::Lost { .. } => io::Error::other("a PAM module has ended its process"),
                },
            )?;
            let place = Place { cgroups: None, in_private_mounts: false };
            start_helper(step, (Duty::of_feature(self.name(), &())?, place), &[]).await
        };
        let failure =
            |cause| Failure::new(ReturnCode::EXECVE_FAILED, format!("error in pam_setup: {cause}"));
        self.keeper.replace(Some(open.await.map_err(failure)?));
        Ok(())
    }

    async fn clean_up(&'static self, step: &'static Step) {
        let _waiting = waiting::on(Awaited::Setup, "its PAM session to close");
        let close = async {
            let Some(keeper) = self.keeper.take() else {
                return step
                    .prepared
                    .serve(self.name(), Phase::CleanUp, &[])
                    .await
                    .map_err(io::Error::other);
            };
            keeper.proceed();
            keeper.result::<()>().await.map(drop)
        };
        let closed = timeout(step.spec.policy.unkillable_timeout, close).await;
        if let Err(cause) = closed.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            error!("cannot close the PAM session: {cause}");
        }
    }

    fn serve(
        &self,
        step: &Step,
        _: PreparedProcess<'_>,
        phase: &Phase,
        _: &[OwnedFd],
    ) -> Result<(), Refusal> {
        let user = &step.spec.user;
        let done = match phase {
            Phase::Prepare => {
                let earlier = Snapshot::take();
                let session = open(user, &step.stepd.settings().hostname).map_err(|cause| {
                    format!(
                        "cannot open a PAM session for {}: {}",
                        user.name.display(),
                        error_text(&cause)
                    )
                });
                session.map(|session| drop(self.open.replace(Some((session, earlier)))))
            }
            Phase::CleanUp => self.close().map_err(|cause| cause.to_string()),
            _ => Ok(()),
        };
        done.map_err(|text| Refusal { code: -1, text })
    }

    fn assist(
        &self,
        _: &Step,
        child: &Child,
        _: (&[u8], &[BorrowedFd<'_>]),
        parent: Parent<'_>,
    ) -> i32 {
        // Neither a salvage nor the lack of memory must end it, and no plugin wait for its descriptors.
        let _ = (unistd::setsid(), set_oom_score(-1000));
        self.open.borrow().iter().for_each(|(_, earlier)| child.close(&earlier.0));
        parent.wait();
        parent.report(self.close());
        0
    }
}

impl Session {
    fn close(&self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |(session, _)| session.close())
    }
}

/// Modules run as root with the user's groups, as they do under stock.
fn open(user: &User, host: &str) -> io::Result<pam::Session> {
    let own_group = Gid::effective();
    if Uid::effective().is_root() {
        unistd::setgroups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))?;
        unistd::setegid(user.gid.into())?;
    }
    let session = pam::Session::open(c"slurm", &user.name, host);
    unistd::setresgid(own_group, own_group, own_group)?;
    session
}
