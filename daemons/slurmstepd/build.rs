//! How slurmstepd is linked.

use std::process::Command;

fn main() {
    export_plugin_interface();
    link_unwinder_in();
}

/// SPANK plugins call into the program that loads them.
fn export_plugin_interface() {
    // Not `env!`, since the built script may outlast a move of the source.
    let list = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it") + "/exports.map";
    println!("cargo::rerun-if-changed=exports.map");
    println!("cargo::rustc-link-arg-bins=-rdynamic");
    // This hides the rest. The linker of packaged builds ignores it, and exports everything.
    println!("cargo::rustc-link-arg-bins=-Wl,--version-script={list}");
}

/// Loading libgcc_s, for its unwinder alone, would cost every step. Other linkers bring their own.
fn link_unwinder_in() {
    if std::env::var_os("RUSTC_LINKER").is_some() {
        return;
    }
    let Ok(found) = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output() else { return };
    // A compiler that has no such file prints the bare name.
    if found.stdout.starts_with(b"/") {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}
