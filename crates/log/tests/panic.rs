//! The log is the whole process's, so this test has a program of its own.

use slurmd_log::{INFO, Outputs};

#[test]
fn a_panic_is_logged_on_one_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let outputs = Outputs { file: Some(path.clone()), file_level: INFO, ..Outputs::default() };
    slurmd_log::configure("test", outputs);
    assert!(std::thread::spawn(|| panic!("on purpose")).join().is_err());
    slurmd_log::flush();
    let log = std::fs::read_to_string(path).unwrap();
    assert_eq!(log.lines().count(), 1, "{log}");
    assert!(log.contains("error: panicked at crates/log/tests/panic.rs:"), "{log}");
    assert!(log.ends_with("on purpose\n"), "{log}");
}
