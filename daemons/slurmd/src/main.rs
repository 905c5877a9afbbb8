fn main() -> std::process::ExitCode {
    slurmd::run()
}
