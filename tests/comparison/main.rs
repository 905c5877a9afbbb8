//! A short run of `cargo compare`, and proof that it sees what it should.

use std::process::ExitCode;
use std::sync::LazyLock;

use libtest_mimic::{Arguments, Failed, Trial};
use slurmd_tests::compare::{self, Bench, Case, Entry, KNOWN, Pairs, Survey};
use slurmd_tests::{CgroupVersion, Debian, Release, cgroup_version, sandbox, stock_is_chosen};

/// Each fault of `planted.c`, and the fact that gives it away.
const PLANTED: [(&str, &str); 7] = [
    ("variable", "task: $SLURM_LOCALID"),
    ("descriptor", "task: fd N"),
    ("signal", "task: SigIgn"),
    ("limit", "task: Max open files"),
    ("message", "output: line a word too many"),
    ("file", "left: file /tmp/forgotten"),
    ("status", "job: ExitCode"),
];

/// Each has shown a fault of ours.
const FOUND: [&str; 14] = [
    "trixie pam=limits propagation=none spank=watches",
    "trixie scripts=all gres=gpus gpus=per-task shape=two-tasks",
    "trixie spank=watches gres=gpus gpus=gres cpus=per-gpu",
    "trixie gres=gpus gpus=gres gpu-bind=frequency spank=acts",
    "trixie launch-param=no-gids user=project",
    "trixie launcher=interactive gres=gpus gpus=tasks-per-gpu shape=two-tasks",
    "trixie launcher=sbatch-srun part=external-launcher gres=gpus gpus=gres gpu-bind=closest",
    "trixie prolog-flags=contain mounts=entire-step spank=contained launcher=sbatch-srun scripts=all service=tuned",
    "trixie tracking=linuxproc task=cgroup constrain=cores spank=watches",
    "trixie scripts=node ending=failure",
    "testing spank=acts container=bundle",
    "trixie select=core-memory prolog-flags=x11 steps=manager shape=arbitrary sharing=core-spec",
    "trixie task=cgroup constrain=ram select=core-memory reserved=memory spank=watches",
    "trixie task=cgroup constrain=ram select=core-memory memory=node scripts=all ending=oom-kill-step",
];

static BENCH: LazyLock<Bench> =
    LazyLock::new(|| Bench::prepare(Debian::ALL.iter().copied()).expect("prepare the sandboxes"));

fn main() -> ExitCode {
    sandbox::dispatch(outside, compare::inside)
}

fn outside() -> anyhow::Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    // Each fills the machine by itself.
    arguments.test_threads = Some(1);
    let on_nodes = |name, body: fn() -> Result<(), Failed>| {
        Trial::test(name, body).with_ignored_flag(stock_is_chosen())
    };
    let trials = vec![
        Trial::test("the_manual_has_the_list", the_manual_has_the_list),
        Trial::test("a_third_of_1100_cases_has_every_pair", a_third_of_1100_cases_has_every_pair),
        on_nodes("planted_faults_are_caught", planted_faults_are_caught),
        on_nodes("a_difference_is_shrunk", a_difference_is_shrunk),
        on_nodes("managed_steps_agree", managed_steps_agree),
        // The list has been made under cgroup v1.
        Trial::test("only_known_differences_show", only_known_differences_show)
            .with_ignored_flag(stock_is_chosen() || cgroup_version() == CgroupVersion::V2),
    ];
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn the_manual_has_the_list() -> Result<(), Failed> {
    let manual = include_str!("../../docs/compatibility.md");
    let section = manual.split_once("## Deliberate differences").ok_or("no such section")?.1;
    let table = section.lines().skip_while(|line| !line.starts_with("|---")).skip(1);
    let rows: Vec<&str> = table.take_while(|line| line.starts_with('|')).collect();
    let expected: Vec<String> = KNOWN.entries().map(Entry::row).collect();
    assert!(rows == expected, "the table should be:\n{}", expected.join("\n"));
    Ok(())
}

fn a_third_of_1100_cases_has_every_pair() -> Result<(), Failed> {
    let (mut pairs, mut random) = (Pairs::new(Release(24, 11)), fastrand::Rng::with_seed(1));
    for _ in 0..366 {
        let case = Case::of_levels(Debian::Trixie, &pairs.next(&mut random));
        // Reading it back checks what its levels need.
        assert_eq!(case.to_string().parse::<Case>()?, case);
    }
    assert_eq!(pairs.uncovered(), [""; 0]);
    Ok(())
}

fn survey_with(fault: &str, case: &str) -> Result<Survey, Failed> {
    let mut survey = Survey::new(true);
    survey.add(&BENCH, &[case.parse::<Case>()?.with_fault(fault)]);
    Ok(survey)
}

fn planted_faults_are_caught() -> Result<(), Failed> {
    for (fault, kind) in PLANTED {
        let found = Vec::from_iter(survey_with(fault, "trixie")?.unexplained.into_keys());
        assert!(found.iter().any(|each| each == kind), "{fault}: no {kind} among {found:?}");
    }
    Ok(())
}

/// The planted fault is in the task's program, so it takes a step that runs that.
fn a_difference_is_shrunk() -> Result<(), Failed> {
    let large = "trixie tracking=pgid scripts=node launcher=salloc-srun part=exact lines=label";
    let survey = survey_with("message", large)?;
    let cases = &survey.unexplained["output: line N: a word too many"];
    let (case, difference) = cases.first_key_value().ok_or("no case")?;
    let (small, _) = compare::shrink(&BENCH, (case.clone(), difference.clone()), cases.keys());
    assert_eq!(small.to_string(), "trixie lines=label");
    Ok(())
}

fn managed_steps_agree() -> Result<(), Failed> {
    let agree = compare::steps::agree(&BENCH, &compare::steps::cases(&BENCH, 2, 1));
    agree.then_some(()).ok_or("a step manager and the controller place steps differently".into())
}

fn only_known_differences_show() -> Result<(), Failed> {
    let mut survey = Survey::new(false);
    // First, or the jobs would depend on which of the other cases stock happens to run.
    compare::try_jobs(&BENCH, &mut survey, 12, 1);
    let mut cases = compare::examples(&BENCH);
    cases.extend(compare::configurations(&BENCH, 1).into_iter().step_by(8));
    cases.extend(FOUND.map(|case| case.parse::<Case>().expect("a case")));
    survey.add(&BENCH, &cases);
    if compare::verdict(&BENCH, &mut survey) {
        return Ok(());
    }
    compare::print(&survey, None);
    Err("stock and ours differ in other ways than tests/src/compare/known.toml says".into())
}
