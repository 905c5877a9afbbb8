//! Slurm's job step supervisor.

fn main() -> std::process::ExitCode {
    slurmstepd::main()
}
