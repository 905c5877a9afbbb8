use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use slurmd_conf::Config;

use crate::{assert_error, config, parse, warnings};

#[test]
fn takes_any_case_spacing_and_line_end() {
    for text in [
        &b"KillWait=7"[..],
        b"  killwait \t= 7  ",
        b"KILLWAIT=\"7\"\r",
        b"\xef\xbb\xbfKillWait=7",
        b"KillWait=7# caf\xe9",
        b"Kill\\\nWait=\\  # why\r\n7",
        b"# a comment does not continue \\\nKillWait=7",
        b"MailDomain=caf\xe9 KillWait=7",
    ] {
        assert_eq!(config(text).kill_wait.as_secs(), 7, "{}", text.escape_ascii());
    }
}

#[test]
fn quotes_and_escapes() {
    for (written, meant) in [
        (r#""/a b""#, "/a b"),
        (r"/a\#b # c", "/a#b"),
        (r"/a\\#b", r"/a\"),
        (r"/a\\", r"/a\"),
        ("/a=b", "/a=b"),
        ("/a\u{a0}b", "/a\u{a0}b"),
    ] {
        assert_eq!(config(format!("TaskProlog={written}")).task_prolog.unwrap(), Path::new(meant));
    }
    assert_eq!(config("TaskProlog=\"\"").task_prolog, None);
}

#[test]
fn numbers_follow_slurm() {
    for (written, meant) in [
        ("0", 0),
        ("010", 8),
        ("0x10", 16),
        ("2k", 2048),
        ("Unlimited", 65535),
        ("+010", 8),
        ("\" 7\"", 7),
        ("\"\"", 0),
    ] {
        assert_eq!(config(format!("KillWait={written}")).kill_wait.as_secs(), meant);
    }
    for written in ["-1", "65536", "30s", "1.5", "09"] {
        assert_error(format!("KillWait={written}"), 1, "a whole number from 0 to 65535");
    }
}

#[test]
fn errors_name_the_line_and_the_cause() {
    assert_eq!(
        parse("GresTypes=a,\\\nb\n\nKillWait=\\\nsoon").unwrap_err().to_string(),
        "/nonexistent/slurm.conf:4: KillWait=soon: expected a whole number from 0 to 65535"
    );
    assert_error("\nKillWait", 2, "expected Key=Value, found `KillWait`");
    assert_error("PrologFlags=Alloc, Serial", 1, "found `Serial`");
    assert_error("Prolog=", 1, "Prolog has no value");
    assert_eq!(warnings("Prolog=\"/a#b\""), ["slurm.conf:1: Prolog=\"/a: a quote is not closed"]);
    assert_error(b"Prolog=/caf\xe9", 1, "not valid UTF-8");
    assert_error(b"\xff\xfeK\0i\0", 1, "UTF-16");
}

#[test]
fn errors_about_the_whole_file() {
    let error = |text: &str| Config::parse(text, "s.conf").unwrap_err().to_string();
    assert_eq!(error(""), "s.conf: ClusterName is not set");
    assert_eq!(error("ClusterName=a"), "s.conf: SlurmctldHost is not set");
    assert_eq!(error("# a\rClusterName=a\r"), "s.conf: lines end in CR alone; use LF or CRLF");
    let missing = Config::load("/nonexistent/s.conf").unwrap_err().to_string();
    assert!(missing.starts_with("/nonexistent/s.conf: cannot read: No such file"), "{missing}");
}

#[test]
fn the_controllers_keys_are_silent_and_others_warn() {
    let text = "DefMemPerGPU=1\nMetricsType=x\nPartitionName=p Nodes=ALL Novel=1\n\
        FastSchedule=1\nKilWait=3 Prolog=/x\nKillWait=1\nKillWait=2";
    assert_eq!(
        warnings(text),
        [
            "slurm.conf:4: FastSchedule is retired and ignored",
            "slurm.conf:5: unknown key KilWait; the line is ignored",
            "slurm.conf:7: KillWait=2: replaces the value at slurm.conf:6",
        ]
    );
    let config = parse(text).unwrap().config;
    assert_eq!((config.kill_wait.as_secs(), config.prolog.patterns.len()), (2, 0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_error_points_into_the_file(
        text in r#"((NodeName=n|CPUs=|Boards=|Sockets=|Port=|AuthInfo=|SlurmctldHost=)?(65535|[0-2\[\]()"\\#é,=k-]){0,4}[ \n]){0,6}"#
    ) {
        if let Err(error) = parse(format!("{text}\n")) {
            prop_assert!(error.location.line.unwrap() <= text.lines().count(), "{error}");
        }
    }
}
