fn main() {
    println!("cargo::rerun-if-changed=src/variadic.c");
    // Only plugins call these functions, so the linker must be told to keep them.
    cc::Build::new().file("src/variadic.c").link_lib_modifier("+whole-archive").compile("variadic");
}
