//! How slurmd is linked.

include!("../layout.rs");

fn main() {
    gather_hot_functions();
}
