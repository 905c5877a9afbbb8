use super::*;
use crate::testing::{config, credential, expected, host, listing, step_launch};

#[test]
fn the_whole_prolog_environment_in_each_release() {
    let common = "SLURMD_NODENAME=n3 CLUSTER_NAME=c CONF=/etc/slurm/slurm.conf JOBID=7 JOB_CPUS_PER_NODE=4,8(x2) \
        JOB_GID=100 JOB_ID=7 JOB_NUM_NODES=3 JOB_RESTART_COUNT=0 JOB_UID=1000 JOB_USER=alice JOB_WORK_DIR=/w \
        NODELIST=n[2-3] SCRIPT_CONTEXT=prolog_slurmd UID=1000";
    let later = "JOB_NODELIST=n[2-3] JOB_CORE_SPEC_COUNT=2 JOB_CORE_SPEC_TYPE=threads";
    let mut launch = step_launch();
    launch.credential.content.core_spec = Some(CORE_SPEC_THREAD | 2);
    launch.credential.content.oversubscribe = 2;
    for (name, own) in [
        ("22.05", String::new()),
        ("23.02", format!("{later} JOB_OVERSUBSCRIBE=USER")),
        ("25.05", format!("{later} JOB_OVERSUBSCRIBE=USER")),
        ("25.11", format!("{later} JOB_OVERSUBSCRIBE=USER JOB_SLUID=s0000000000011")),
        (
            "26.05",
            format!("{later} JOB_OVERSUBSCRIBE=OK JOB_SLUID=s0000000000011 JOB_EXCLUSIVE=NO"),
        ),
    ] {
        let env =
            script_environment(&host(&config(""), name), ScriptTrigger::Tasks(&launch), "alice");
        assert_eq!(listing(&env), expected(common, &own), "{name}");
    }
}

#[test]
fn a_user_can_set_only_spank_variables() {
    let huge = format!("HUGE={}", "x".repeat(200_000));
    let spank_env = ["LD_PRELOAD=/x", "SPANK_A=1", "junk", &huge].map(Text::from).into();
    let launch = BatchLaunch {
        credential: credential(StepId::BATCH),
        env: vec!["PATH=/x".into()],
        spank_env,
        ..BatchLaunch::default()
    };
    let env =
        script_environment(&host(&config(""), "24.11"), ScriptTrigger::Batch(&launch), "alice");
    let foreign: Vec<_> =
        env.entries().filter(|entry| !entry.as_encoded_bytes().starts_with(b"SLURM")).collect();
    assert_eq!(foreign, ["SPANK_LD_PRELOAD=/x", "SPANK_A=1"]);
}

#[test]
fn the_epilog_learns_how_the_job_ended() {
    for (exit_code, shown) in [(3 << 8, Some("3:0")), (9, Some("0:9")), (u32::MAX, None)] {
        let ending = TerminateJob { exit_code, het_job_id: 6, ..TerminateJob::default() };
        let env = script_environment(
            &host(&config(""), "24.11"),
            ScriptTrigger::Ending(&ending),
            "alice",
        );
        assert_eq!(env.get("SLURM_JOB_EXIT_CODE2").and_then(|code| code.to_str()), shown);
        assert_eq!(env.get("SLURM_SCRIPT_CONTEXT").unwrap(), "epilog_slurmd");
        assert_eq!(env.get("SLURM_HET_JOB_ID").unwrap(), "6");
    }
}

#[test]
fn codes_that_are_learnt_later_give_the_same_environment() {
    let told = |exit_code, derived_exit_code| {
        let ending = TerminateJob { exit_code, derived_exit_code, ..TerminateJob::default() };
        let trigger = ScriptTrigger::Ending(&ending);
        let mut all = script_environment(&host(&config(""), "24.11"), trigger, "alice").variables();
        all.sort();
        all
    };
    let mut stored = told(0, 0);
    for codes in [Some((3 << 8, 9)), None, Some((9, 1 << 8)), Some((u32::MAX, 0))] {
        set_exit_codes(&mut stored, codes);
        stored.sort();
        let (status, derived) = codes.unwrap_or((u32::MAX, 0));
        assert_eq!(stored, told(status, derived));
    }
}
