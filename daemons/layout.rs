// Shared by the daemons' build scripts.

/// Puts the functions that every step runs side by side, so that the rest is never mapped.
fn gather_hot_functions() {
    println!("cargo::rerun-if-changed=hot.ld");
    if variable("PROFILE") == "release" && links_with_lld() {
        println!("cargo::rustc-link-arg-bins=-T{}/hot.ld", variable("CARGO_MANIFEST_DIR"));
    }
}

/// GNU ld takes many minutes over such a script, and others refuse it.
fn links_with_lld() -> bool {
    let program = std::path::Path::new(&variable("OUT_DIR")).join("empty");
    let mut rustc = std::process::Command::new(variable("RUSTC"));
    rustc.arg(program.with_extension("rs")).arg("-o").arg(&program);
    rustc.args(["--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let linked = std::fs::write(program.with_extension("rs"), "fn main() {}")
        .and_then(|()| rustc.output())
        .and_then(|_| std::fs::read(program));
    let mark = b"Linker: LLD";
    linked.is_ok_and(|bytes| bytes.windows(mark.len()).any(|window| window == mark))
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}
