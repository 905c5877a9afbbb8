//! A prolog that the controller starts when it allocates a job.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{
    Identity, PrologGres, Result, ReturnCode, SignedCredential, StepId, Text, X11Forwarding,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaunchProlog {
    /// Unsigned: it is only as good as the sender.
    pub credential: SignedCredential,
    /// 0 unless the job is part of a heterogeneous one.
    pub het_job_id: u32,
    pub uid: u32,
    pub gid: u32,
    /// The job's host list.
    pub nodes: String,
    pub work_dir: Option<Text>,
    pub gres: Vec<PrologGres>,
    pub spank_env: Vec<Text>,
    pub x11: X11Forwarding,
    pub tls_certificate: Option<Text>,
    /// Present if this node is to be the job's step manager.
    pub stepmgr_records: Option<Vec<u8>>,

    /// These four repeat the credential, up to 23.02.
    pub alias_list: Option<Text>,
    pub user_name: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
}

impl LaunchProlog {
    pub fn job_id(&self) -> u32 {
        self.credential.step_id.job
    }

    /// The job's extern step.
    pub fn step_id(&self) -> StepId {
        self.credential.step_id.with_step(StepId::EXTERN)
    }

    pub fn identity(&self) -> &Identity {
        &self.credential.identity
    }
}

impl Layout for LaunchProlog {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; tls_certificate since V25_05, gres => Codec::prolog_gres);
        let job = c.repeated_job(&self.credential)?;
        fields!(c, self;
            het_job_id, uid, gid, alias_list until V24_11, nodes, stderr until V23_02,
            stdout until V23_02, work_dir, x11, spank_env, credential, user_name until V23_02,
            stepmgr_records since V24_05 => Codec::stepmgr_records,
        );
        c.check_repeated_job(job, &self.credential)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompleteProlog {
    /// Before 25.11, only the job's number is sent.
    pub job_id: StepId,
    pub node_name: String,
    pub return_code: ReturnCode,
}
layout!(CompleteProlog: job_id => Codec::job_id, node_name, return_code);
