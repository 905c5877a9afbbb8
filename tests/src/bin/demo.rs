//! `cargo demo`: real Slurm running jobs on our nodes, in a throwaway sandbox.

use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use slurmd_tests::sandbox::{self, Factory};
use slurmd_tests::{Cluster, Debian, Job, LOGS, out, release, script};

const USAGE: &str = "usage: cargo demo [--shell]

Starts a stock Slurm controller and three slurmd-rs nodes in private namespaces, and runs jobs.
With --shell, leaves you in that cluster instead. Needs root.";

fn main() -> ExitCode {
    sandbox::dispatch(outside, inside)
}

fn outside() -> Result<ExitCode> {
    let body = match std::env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "" => "tour",
        "--shell" => "shell",
        "-h" | "--help" => {
            println!("{USAGE}");
            return Ok(ExitCode::SUCCESS);
        }
        other => bail!("unexpected `{other}`\n{USAGE}"),
    };
    let factory = Factory::prepare([Debian::Trixie])?;
    let status = factory.command(body, Debian::Trixie, &[], None)?.status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn inside(body: &str) {
    println!("Starting munged, slurmctld {} and three nodes", release());
    let cluster = Cluster::new(3).start();
    if body == "shell" {
        shell()
    } else {
        tour(&cluster)
    }
    println!("\nThe cluster is gone, and has left nothing behind.");
}

fn shell() {
    println!("You are root in the cluster; `su - alice` is a user. Logs are in {LOGS}.");
    println!("Try `sinfo` or `srun -N3 -l printenv SLURMD_NODENAME`. `exit` removes it all.");
    Command::new("bash").status().expect("run bash");
}

fn tour(cluster: &Cluster) {
    show("slurmd -V");
    show("sinfo");
    show("srun --nodes=3 --label printenv SLURMD_NODENAME | sort");
    cluster.wait_idle();
    script(
        "hello.sh",
        "echo \"job $SLURM_JOB_ID runs as $USER on $SLURM_JOB_NODELIST\"\n\
        srun bash -c 'echo \"task $SLURM_PROCID is on $SLURMD_NODENAME\"' | sort",
    );
    show("cat hello.sh");
    let job = Job::from_id(&show("sbatch --parsable --nodes=2 --ntasks-per-node=2 hello.sh"));
    job.wait_state("COMPLETED");
    show(&format!("cat slurm-{job}.out"));
    cluster.wait_idle();
}

fn show(command: &str) -> String {
    println!("\nalice$ {command}");
    let output = out(command);
    println!("{output}");
    output
}
