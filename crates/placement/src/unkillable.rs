//! What a site is told of a step whose processes outlive SIGKILL.

use slurmd_wire::StepId;

use crate::ids::format_sluid;
use crate::{Environment, Release};

impl Release {
    /// The node's drain reason, which starts with stock's words. `survivor` names a process.
    pub fn unkillable_reason(self, id: StepId, survivor: &str) -> String {
        let whole = id.to_string();
        match whole.split_once('.').filter(|_| self.unkillable_reason_names_job) {
            Some((job, step)) => {
                format!("Kill task failed (JobId={job} StepId={step}): {survivor}")
            }
            None => format!("Kill task failed (StepId={whole}: {survivor})"),
        }
    }

    /// For `UnkillableStepProgram`.
    pub fn unkillable_environment(self, id: StepId) -> Environment {
        let mut env = Environment::default();
        env.set("SLURM_JOBID", id.job);
        env.set("SLURM_JOB_ID", id.job);
        env.set("SLURM_STEPID", id.step);
        env.set("SLURM_STEP_ID", id.step);
        if self.unkillable_program_sluid && id.sluid != 0 {
            env.set("SLURM_JOB_SLUID", format_sluid(id.sluid));
        }
        env
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::release;

    #[test]
    fn later_releases_name_the_job() {
        let id = StepId { sluid: 33, ..StepId::whole_job(12).with_step(StepId::EXTERN) };
        let reason = |name| release(name).unkillable_reason(id, "pid 7");
        assert_eq!(reason("24.11"), "Kill task failed (StepId=12.extern: pid 7)");
        assert_eq!(reason("25.05"), "Kill task failed (JobId=12 StepId=extern): pid 7");
        let sluid = |name| release(name).unkillable_environment(id).remove("SLURM_JOB_SLUID");
        assert_eq!((sluid("25.11"), sluid("26.05")), (None, Some("s0000000000011".into())));
    }
}
