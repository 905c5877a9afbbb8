//! Writers for sbcast's files that inherit what PAM and the plugins have set up. Where no batch or
//! extern step has either, slurmd starts a slurmstepd for each file instead.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use async_trait::async_trait;
use slurmd_sys::child::Child;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{AbortHandle, JoinSet, spawn_local};
use tracing::warn;

use super::Feature;
use crate::control::accept;
use crate::lifecycle::Failure;
use crate::process::{Duty, Parent, Place, start_helper};
use crate::step::Step;

#[derive(Default)]
pub struct Writers {
    listening: Cell<Option<AbortHandle>>,
}

#[async_trait(?Send)]
impl Feature for Writers {
    fn name(&self) -> &'static str {
        "broadcast"
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        // Only root can enter the spool.
        let bound = step.stepd.spool.bind_broadcast(step.stepd.serial);
        match bound
            .and_then(|it| it.set_nonblocking(true).and_then(|()| UnixListener::from_std(it)))
        {
            Ok(listener) => {
                self.listening.set(Some(spawn_local(self.listen(step, listener)).abort_handle()))
            }
            Err(cause) => warn!("broadcast files will be written outside the step: {cause}"),
        }
        Ok(())
    }

    /// slurmd removes what a writer leaves that is killed by this.
    async fn clean_up(&'static self, step: &'static Step) {
        step.stepd.spool.remove_broadcast_socket(step.stepd.serial);
        self.listening.take().inspect(AbortHandle::abort);
    }

    fn assist(
        &self,
        _: &Step,
        child: &Child,
        (_, slurmd): (&[u8], &[BorrowedFd<'_>]),
        _: Parent<'_>,
    ) -> i32 {
        let (null, &[slurmd]) = (io::stdin(), slurmd) else { return 1 };
        child.keep_only(&[slurmd]);
        // A user may name /dev/stderr, which must lead nowhere.
        let slurmd =
            child.set_streams([null.as_fd(); 3]).and_then(|()| slurmd.try_clone_to_owned());
        slurmd
            .and_then(|it| slurmd_broadcast::parent::serve_inside(child, it.into()))
            .is_err()
            .into()
    }
}

impl Writers {
    async fn listen(&'static self, step: &'static Step, listener: UnixListener) {
        let mut writers = JoinSet::new();
        loop {
            let slurmd = accept(&listener).await;
            while writers.try_join_next().is_some() {}
            writers.spawn_local(async move {
                let written = self.write(step, slurmd).await;
                written.unwrap_or_else(|cause| warn!("cannot start a writer for sbcast: {cause}"))
            });
        }
    }

    async fn write(&self, step: &'static Step, slurmd: UnixStream) -> io::Result<()> {
        let slurmd = slurmd.into_std()?;
        slurmd.set_nonblocking(false)?;
        let place = Place { cgroups: None, in_private_mounts: true };
        let mut writer =
            start_helper(step, (Duty::of_feature(self.name(), &())?, place), &[slurmd.as_fd()])
                .await?;
        drop(slurmd);
        writer.exit().await;
        Ok(())
    }
}
