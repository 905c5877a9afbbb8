//! What the node asks the controller about jobs and nodes.

use slurmd_conf::HostList;
use slurmd_rpc::{Answer, Controller, ControllerError};
use slurmd_wire::{
    AllocationRequest, JobInfoRequest, JobSummary, Message, NodeInfo, NodeInfoRequest, ReturnCode,
    StepId, job_state,
};

use super::Uplink;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStanding {
    Known(JobSummary),
    /// The controller has no such job, or no longer.
    Forgotten,
    /// Its answer says nothing that can be relied on.
    Unclear,
}

impl JobStanding {
    pub fn summary(self) -> Option<JobSummary> {
        if let Self::Known(summary) = self { Some(summary) } else { None }
    }

    /// The exit code and the derived one, if the job is over.
    pub fn exit_codes(self) -> Option<(u32, u32)> {
        let is_over = |job: &JobSummary| job.state & job_state::BASE_MASK > job_state::SUSPENDED;
        self.summary().filter(is_over).map(|job| (job.exit_code, job.derived_exit_code))
    }
}

impl Uplink {
    /// Waits for a controller that is away.
    pub async fn job(&self, job: u32) -> JobStanding {
        let answer = self.tell(job_question(job)).await;
        answer.map_or(JobStanding::Unclear, |answer| self.standing(job, answer))
    }

    /// For a request that is waiting.
    pub async fn job_at_once(&self, job: u32) -> Result<JobStanding, ControllerError> {
        Ok(self.standing(job, self.controller.call(&job_question(job)).await?))
    }

    fn standing(&self, job: u32, answer: Answer) -> JobStanding {
        match answer {
            Answer::Reply(Message::JobInfo(info)) => {
                let summary = info.summary(self.release().version, job);
                summary.map_or(JobStanding::Unclear, JobStanding::Known)
            }
            Answer::Reply(Message::ReturnCode(ReturnCode::INVALID_JOB_ID)) => {
                JobStanding::Forgotten
            }
            _ => JobStanding::Unclear,
        }
    }

    /// The nodes of a job that runs, or else the code that says why it has none.
    pub async fn nodes_of(&self, job: u32) -> Option<Result<HostList, ReturnCode>> {
        let question = AllocationRequest { job_id: StepId::whole_job(job), cluster: None };
        match self.tell(Message::AllocationRequest(question)).await? {
            Answer::Reply(Message::Allocation(allocation)) => {
                HostList::parse(&allocation.nodes).ok().filter(|nodes| !nodes.is_empty()).map(Ok)
            }
            Answer::Reply(Message::ReturnCode(code)) => Some(Err(code)),
            _ => None,
        }
    }

    /// Tries once.
    pub async fn own_node(&self) -> Option<NodeInfo> {
        node_info(&self.controller, &self.config.name()).await.ok().flatten()
    }
}

fn job_question(job: u32) -> Message {
    Message::JobInfoRequest(JobInfoRequest { job_id: StepId::whole_job(job), show_flags: 0 })
}

/// `None` for a node that the controller does not have, or does not show.
pub async fn node_info(
    controller: &Controller,
    name: &str,
) -> Result<Option<NodeInfo>, ControllerError> {
    let question = NodeInfoRequest { node_name: name.to_owned(), show_flags: 0 };
    Ok(match controller.call(&Message::NodeInfoRequest(question)).await? {
        Answer::Reply(Message::NodeInfo(info)) if info.count > 0 => Some(*info),
        _ => None,
    })
}
