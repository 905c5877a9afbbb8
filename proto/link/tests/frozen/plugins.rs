//! Sample works with SPANK plugins.

use slurmd_link::*;

use crate::work::{bare_script, bare_step};

fn stack(required: bool) -> Vec<Plugin> {
    let (paths, arguments) = (vec!["/p/a.so".into(), "a.so".into()], vec!["x=1".into()]);
    vec![Plugin { paths, required, arguments, slurm: None }]
}

pub fn script() -> Work {
    let mut work = bare_script();
    if let Payload::Script(script) = &mut work.payload {
        script.plugins = Some(ScriptPlugins { stack: stack(false), epilog: true });
    }
    work
}

pub fn script_with_slurm() -> Work {
    let mut work = bare_script();
    let slurm = Some(SiteSlurm { path: "/e/s.conf".into(), directories: vec!["/p".into()] });
    if let Payload::Script(script) = &mut work.payload {
        let stack = vec![Plugin { slurm, ..stack(false).remove(0) }];
        script.plugins = Some(ScriptPlugins { stack, epilog: false });
    }
    work
}

pub fn step() -> Work {
    let mut work = bare_step();
    if let Payload::Step(step) = &mut work.payload {
        step.plugins = Some(StepPlugins {
            stack: stack(true),
            options: vec![("o:a".into(), Some("v".into())), ("f:a".into(), None)],
            node_count: 131,
            node_index: 132,
            task_count: 133,
            cpus: 134,
            cpus_per_task: 135,
            cores: ("0-3".into(), "1".into()),
            restarts: 136,
            array: (137, 138),
            contained: false,
        });
    }
    work
}
