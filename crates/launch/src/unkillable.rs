//! What a site's program is told of a step whose processes outlive SIGKILL.

use slurmd_release::Release;
use slurmd_wire::StepId;

use crate::Environment;
use crate::ids::format_sluid;

/// For `UnkillableStepProgram`.
pub fn unkillable_environment(release: Release, id: StepId) -> Environment {
    let mut env = Environment::default();
    env.set("SLURM_JOBID", id.job);
    env.set("SLURM_JOB_ID", id.job);
    env.set("SLURM_STEPID", id.step);
    env.set("SLURM_STEP_ID", id.step);
    if release.unkillable_program_sluid && id.sluid != 0 {
        env.set("SLURM_JOB_SLUID", format_sluid(id.sluid));
    }
    env
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::release;

    #[test]
    fn the_sluid_is_given_from_26_05() {
        let id = StepId { sluid: 33, ..StepId::whole_job(12).with_step(StepId::EXTERN) };
        let sluid = |name| unkillable_environment(release(name), id).remove("SLURM_JOB_SLUID");
        assert_eq!((sluid("25.11"), sluid("26.05")), (None, Some("s0000000000011".into())));
    }
}
