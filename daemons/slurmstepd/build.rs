//! SPANK plugins call into the program that loads them, so it must export those functions.

fn main() {
    let list = concat!(env!("CARGO_MANIFEST_DIR"), "/exports.map");
    println!("cargo::rerun-if-changed=exports.map");
    println!("cargo::rustc-link-arg-bins=-rdynamic");
    // This hides the rest. The linker of packaged builds ignores it, and exports everything.
    println!("cargo::rustc-link-arg-bins=-Wl,--version-script={list}");
}
