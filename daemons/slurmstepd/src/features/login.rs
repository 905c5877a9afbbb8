//! The user's login environment, for `--get-user-env` and `--export=NONE`.
//!
//! As under stock it is read before the plugins start, since they must find it among the job's variables.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use async_trait::async_trait;
use slurmd_cgroup::Member;
use slurmd_launch::{LOGIN_COMMAND, parse_login_environment};
use slurmd_link::Variable;
use slurmd_sys::child::Child;
use slurmd_sys::descriptors::Watched;
use slurmd_wire::ReturnCode;
use tokio::time::timeout;
use tracing::warn;

use super::Feature;
use crate::lifecycle::{Failure, LAST_CALL, Remedy};
use crate::process::{Duty, Parent, Place, start_helper};
use crate::step::Step;
use crate::task::Environment;
use crate::waiting::{self, Awaited};

const LONGEST_OUTPUT: usize = 4 << 20;

#[derive(Default)]
pub struct Login(OnceCell<Vec<Variable>>);

#[async_trait(?Send)]
impl Feature for Login {
    fn name(&self) -> &'static str {
        "login environment"
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let Some(limit) = step.spec.batch.as_ref().and_then(|batch| batch.login_environment) else {
            return Ok(());
        };
        let _waiting = waiting::on(Awaited::Setup, "the user's login shell");
        let login = timeout(limit, self.log_in(step)).await;
        // What the login scripts have started is no part of the job.
        let children = &step.stepd.children;
        let kill = async {
            while !children.are_gone() {
                children.signal(nix::libc::SIGKILL);
                children.next_exit().await;
            }
        };
        let _ = timeout(LAST_CALL, kill).await;
        match login.unwrap_or_else(|_| Err(io::Error::other("the login shell took too long"))) {
            Ok(variables) => drop(self.0.set(variables)),
            Err(cause) if step.spec.login_failure.is_some() => {
                let text = format!("Unable to get user's local environment: {cause}");
                let failure = Failure::new(ReturnCode::SETUP_ENVIRONMENT_ERROR, text);
                return Err(Failure { remedy: Some(Remedy::RequeueJob), ..failure });
            }
            Err(cause) => {
                warn!("no login environment for the job's user: {cause}");
                step.say(format!(
                    "Unable to get user's local environment ({cause}), running only with passed environment"
                ));
            }
        }
        Ok(())
    }

    fn assist(
        &self,
        step: &Step,
        child: &Child,
        (_, output): (&[u8], &[BorrowedFd<'_>]),
        _: Parent<'_>,
    ) -> i32 {
        let null = io::stdin();
        if output
            .first()
            .is_some_and(|it| child.take_streams([null.as_fd(), *it, null.as_fd()]).is_ok())
        {
            let arguments = ["su", "-l", "-c", LOGIN_COMMAND, "--"].map(OsString::from);
            let arguments = [&arguments[..], std::slice::from_ref(&step.spec.user.name)].concat();
            child.exec("/bin/su".as_ref(), &arguments, &[("ENVIRONMENT".into(), "BATCH".into())]);
        }
        127
    }

    fn set_variables(&self, environment: &mut Environment) {
        for (name, value) in self.0.get().into_iter().flatten() {
            if environment.get(name).is_none() {
                environment.set(name, value);
            }
        }
    }
}

impl Login {
    async fn log_in(&self, step: &'static Step) -> io::Result<Vec<Variable>> {
        let (reader, writer) = io::pipe()?;
        let reader = Watched::new(reader.into())?;
        let place = Place { cgroups: Some(Member::Step), in_private_mounts: false };
        let mut shell =
            start_helper(step, (Duty::of_feature(self.name(), &())?, place), &[writer.as_fd()])
                .await?;
        drop(writer);
        let mut output = Vec::new();
        let mut read = |pipe: BorrowedFd<'_>| {
            let mut chunk = vec![0; 64 << 10];
            let length = nix::unistd::read(pipe, &mut chunk)?;
            output.extend_from_slice(&chunk[..length]);
            Ok(length > 0 && output.len() < LONGEST_OUTPUT)
        };
        loop {
            // A daemon that the login started may keep the pipe open for ever.
            tokio::select! {
                biased;
                has_more = reader.read_with(&mut read) => if !has_more? { break },
                _ = shell.exit() => break drop(read(reader.as_fd())),
            }
        }
        let environment = parse_login_environment(&output);
        let environment = environment.ok_or_else(|| io::Error::other("the login shell failed"))?;
        Ok(environment.iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
