//! The environment of the site's prolog and epilog.
//!
//! They run as root, so every name comes from the list here or starts with `SPANK_`.

use slurmd_link::Variable;
use slurmd_release::Release;
use slurmd_wire::{
    BatchLaunch, CORE_SPEC_THREAD, Credential, Identity, LaunchProlog, LaunchTasks, NO_VAL, StepId,
    TerminateJob, Text,
};

use crate::environment::{NULL, format_cpus, split_entry};
use crate::host::describe_term;
use crate::ids::format_sluid;
use crate::{Environment, Host};

/// The message that makes a script run. A launch runs the prolog, and the end of a job the epilog.
#[derive(Clone, Copy, Debug)]
pub enum ScriptTrigger<'a> {
    Prolog(&'a LaunchProlog),
    Batch(&'a BatchLaunch),
    Tasks(&'a LaunchTasks),
    /// A terminate or an abort.
    Ending(&'a TerminateJob),
}

struct Job<'a> {
    id: StepId,
    het_leader: u32,
    uid: u32,
    gid: u32,
    nodes: &'a str,
    work_dir: Option<&'a [u8]>,
    spank_env: &'a [Text],
    credential: Option<&'a Credential>,
}

impl<'a> ScriptTrigger<'a> {
    fn job(self) -> Job<'a> {
        let launch = |credential: &'a Credential,
                      het_leader,
                      nodes,
                      work_dir: &'a Option<Text>,
                      spank_env| {
            let Identity { uid, gid, .. } = credential.identity;
            let (id, work_dir) = (credential.step_id, work_dir.as_deref());
            Job {
                id,
                het_leader,
                uid,
                gid,
                nodes,
                work_dir,
                spank_env,
                credential: Some(credential),
            }
        };
        match self {
            Self::Prolog(m) => {
                launch(&m.credential, m.het_job_id, &m.nodes, &m.work_dir, &m.spank_env)
            }
            Self::Batch(m) => {
                launch(&m.credential, m.het_job_id, &m.nodes, &m.work_dir, &m.spank_env)
            }
            // Stock names the step's nodes here. The signed copy of them is the one fit for root.
            Self::Tasks(m) => {
                let leader = m.het.job_id.unwrap_or(0);
                launch(&m.credential, leader, &m.credential.step_nodes, &m.work_dir, &m.spank_env)
            }
            Self::Ending(m) => Job {
                id: m.step_id,
                het_leader: m.het_job_id,
                uid: m.uid,
                gid: m.gid,
                nodes: &m.nodes,
                work_dir: m.work_dir.as_deref(),
                spank_env: &m.spank_env,
                credential: m.credential.as_deref(),
            },
        }
    }
}

/// `user` is the name of the job's owner. As in stock, there is no `PATH`.
pub fn script_environment(host: &Host, trigger: ScriptTrigger, user: &str) -> Environment {
    let (job, release) = (trigger.job(), host.release);
    let mut env = Environment::default();
    for (name, value) in job.spank_env.iter().filter_map(|entry| split_entry(entry)) {
        let name = [b"SPANK_", name.strip_prefix(b"SPANK_").unwrap_or(name)].concat();
        env.insert_if_fit(&name, value);
    }
    host.introduce(&mut env);
    env.set("SLURM_CLUSTER_NAME", &host.config.cluster_name);
    env.set("SLURM_JOB_ID", job.id.job);
    env.set("SLURM_JOBID", job.id.job);
    env.set("SLURM_JOB_UID", job.uid);
    env.set("SLURM_UID", job.uid);
    env.set("SLURM_JOB_GID", job.gid);
    env.set("SLURM_JOB_USER", user);
    env.set_bytes("SLURM_JOB_WORK_DIR", job.work_dir.unwrap_or(NULL));
    if release.script_identity_variables && job.id.sluid != 0 {
        env.set("SLURM_JOB_SLUID", format_sluid(job.id.sluid));
    }
    if !matches!(job.het_leader, 0 | NO_VAL) {
        env.set("SLURM_PACK_JOB_ID", job.het_leader);
        env.set("SLURM_HET_JOB_ID", job.het_leader);
    }
    if !job.nodes.is_empty() {
        env.set("SLURM_NODELIST", job.nodes);
        env.set_some(
            "SLURM_JOB_NODELIST",
            release.script_allocation_variables.then_some(job.nodes),
        );
    }
    env.set("SLURM_SCRIPT_CONTEXT", "prolog_slurmd");
    match trigger {
        ScriptTrigger::Prolog(prolog) if release.node_aliases_variable => {
            env.set_some_bytes("SLURM_NODE_ALIASES", prolog.alias_list.as_deref());
        }
        ScriptTrigger::Ending(ending) => describe_ending(&mut env, ending),
        _ => {}
    }
    if let Some(credential) = job.credential {
        describe_allocation(&mut env, credential, release);
    }
    env
}

fn describe_ending(env: &mut Environment, ending: &TerminateJob) {
    env.set("SLURM_SCRIPT_CONTEXT", "epilog_slurmd");
    for (name, value) in exit_variables(Some((ending.exit_code, ending.derived_exit_code))) {
        env.set_some(name, value);
    }
}

/// Replaces the job's exit code and derived exit code in an epilog's environment. `None` is not known.
pub fn set_exit_codes(environment: &mut Vec<Variable>, codes: Option<(u32, u32)>) {
    for (name, value) in exit_variables(codes) {
        environment.retain(|(other, _)| other != name);
        environment.extend(value.map(|value| (name.into(), value.into())));
    }
}

fn exit_variables(codes: Option<(u32, u32)>) -> [(&'static str, Option<String>); 3] {
    let codes = codes.filter(|(status, _)| *status != u32::MAX);
    let code_and_signal = |(status, _): (u32, u32)| match status & 0x7f {
        0 => format!("{}:0", status >> 8 & 0xff),
        0x7f => "0:0".into(),
        signal => format!("0:{signal}"),
    };
    [
        ("SLURM_JOB_DERIVED_EC", codes.map(|(_, derived)| derived.to_string())),
        ("SLURM_JOB_EXIT_CODE", codes.map(|(status, _)| status.to_string())),
        ("SLURM_JOB_EXIT_CODE2", codes.map(code_and_signal)),
    ]
}

fn describe_allocation(env: &mut Environment, credential: &Credential, release: Release) {
    for (name, text) in [
        ("SLURM_JOB_ACCOUNT", &credential.account),
        ("SLURM_JOB_COMMENT", &credential.comment),
        ("SLURM_JOB_CONSTRAINTS", &credential.constraints),
        ("SLURM_JOB_EXTRA", &credential.extra),
        ("SLURM_JOB_PARTITION", &credential.partition),
        ("SLURM_JOB_QOS", &credential.qos),
        ("SLURM_JOB_RESERVATION", &credential.reservation),
        ("SLURM_JOB_STDERR", &credential.stderr),
        ("SLURM_JOB_STDIN", &credential.stdin),
        ("SLURM_JOB_STDOUT", &credential.stdout),
    ] {
        env.set_some_bytes(name, text.as_deref());
    }
    for (name, count) in [
        ("SLURM_JOB_NTASKS", credential.job_task_count),
        ("SLURM_JOB_NUM_NODES", credential.job_node_count),
    ] {
        env.set_some(name, (count > 0).then_some(count));
    }
    describe_term(env, credential);
    if !credential.job_cpus.0.is_empty() {
        env.set("SLURM_JOB_CPUS_PER_NODE", format_cpus(&credential.job_cpus));
    }
    if credential.restart_count != u16::MAX {
        env.set("SLURM_JOB_RESTART_COUNT", credential.restart_count);
    }
    if release.script_identity_variables {
        env.set_some_bytes("SLURM_JOB_SELINUX_CONTEXT", credential.selinux_context.as_deref());
    }
    if release.script_allocation_variables {
        let reserved = credential.core_spec.unwrap_or(0);
        env.set("SLURM_JOB_CORE_SPEC_COUNT", reserved & !CORE_SPEC_THREAD);
        env.set(
            "SLURM_JOB_CORE_SPEC_TYPE",
            if reserved & CORE_SPEC_THREAD == 0 { "cores" } else { "threads" },
        );
        describe_sharing(env, credential, release);
    }
}

fn describe_sharing(env: &mut Environment, credential: &Credential, release: Release) {
    let mut set = |name, words: &[&str], number: u16, otherwise| {
        env.set(name, words.get(usize::from(number)).copied().unwrap_or(otherwise));
    };
    if release.script_exclusive_variable {
        set("SLURM_JOB_OVERSUBSCRIBE", &["NO", "YES", "OK"], credential.oversubscribe, "NO");
        set(
            "SLURM_JOB_EXCLUSIVE",
            &["NO", "NODE", "USER", "MCS", "TOPO"],
            credential.exclusive,
            "NO",
        );
    } else {
        set(
            "SLURM_JOB_OVERSUBSCRIBE",
            &["NO", "YES", "USER", "MCS", "TOPO"],
            credential.oversubscribe,
            "OK",
        );
    }
}

#[cfg(test)]
mod tests;
