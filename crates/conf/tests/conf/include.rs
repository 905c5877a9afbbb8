use slurmd_conf::Config;

use crate::Site;

#[test]
fn includes_nest_and_keep_their_own_lines() {
    let site = Site::new(&[
        ("d/a.conf", "INCLUDE b.conf\nInclude c.conf\nInclude empty.conf\nInclude empty.conf"),
        ("b.conf", "\nKillWait=1"),
        ("d/b.conf", "KillWait=2"),
        ("d/c.conf", "TCPTimeout=3"),
        ("empty.conf", ""),
    ]);
    let config =
        site.load(&format!("Include {}/d/a.conf", site.0.path().display())).unwrap().config;
    assert_eq!((config.kill_wait.as_secs(), config.tcp_timeout.as_secs()), (1, 3));
    assert_eq!(site.relative(config.location("KillWait")), "b.conf:2");
}

#[test]
fn percent_c_is_the_cluster_name_so_far() {
    let site = Site::new(&[("big.conf", "KillWait=1")]);
    assert_eq!(
        site.load("ClusterName=BIG\nInclude %c.conf").unwrap().config.kill_wait.as_secs(),
        1
    );
    assert_eq!(
        site.error("Include %c.conf"),
        "slurm.conf:1: Include %c.conf: %c comes before ClusterName"
    );
}

#[test]
fn bad_includes_are_errors() {
    let site = Site::new(&[("a.conf", "\nInclude ./slurm.conf"), ("d/x", "")]);
    for (text, error) in [
        ("Include a.conf", "a.conf:2: Include ./slurm.conf: the file includes itself"),
        ("Include gone", "slurm.conf:1: Include gone: cannot read gone: No such file"),
        ("Include d/*", "slurm.conf:1: Include d/*: Slurm allows no wildcard"),
        ("Include a b", "slurm.conf:1: Include a b: expected one file name"),
        ("Include=a.conf", "slurm.conf:1: write `Include FILE`"),
    ] {
        assert!(site.error(text).starts_with(error), "{}", site.error(text));
    }
}

#[test]
fn what_slurm_passes_over_is_no_error() {
    let site = Site::new(&[("d/x", "KillWait=1"), ("gres.conf", "Include d/*")]);
    let loaded = site.load("Include d\nGresTypes=gpu\nDebugFlags=Glob_Silence").unwrap();
    assert_eq!(loaded.config.kill_wait.as_secs(), 30);
    let warning = site.relative(&loaded.warnings[0]);
    assert_eq!(warning, "slurm.conf:1: Include d: Slurm reads nothing from a directory");
    assert!(site.error("GresTypes=gpu").starts_with("gres.conf:1: Include d/*: Slurm allows no"));
    assert!(site.error("DebugFlags=GLOB_SILENCE\nInclude d/*").contains("no wildcard"));
}

#[test]
fn includes_are_bounded() {
    let site = Site::new(&[("deep17", ""), ("wide5", "")]);
    for n in 1..17 {
        site.write(&format!("deep{n}"), format!("Include deep{}", n + 1));
    }
    for n in 1..5 {
        site.write(&format!("wide{n}"), format!("Include wide{}\n", n + 1).repeat(11));
    }
    site.load("Include deep2").unwrap();
    assert_eq!(site.error("Include deep1"), "deep16:1: Include deep17: nested more than 16 deep");
    assert!(site.error("Include wide1").ends_with("limited to 64 MiB in 10000 files"));
    assert!(site.error("Include /dev/zero").ends_with("limited to 64 MiB in 10000 files"));
}

/// The values are what `scontrol show config` of 22.05, 24.11 and 26.05 prints on x86-64.
#[test]
fn the_hash_is_slurms() {
    let site = Site::new(&[("gold.conf", "KillWait=7\n")]);
    let hash =
        |text: &[u8]| Config::parse(text, site.0.path().join("slurm.conf")).unwrap().config.hash;
    let text = b"# caf\xe9\r\nClusterName=two\r\nSlurmctldHost=ctl(127.0.0.1)\n\
        GresTypes=a,\\ # more\nb\nInclude gold.conf\nSlurmUser=root # \xff";
    assert_eq!(hash(&[text, &b" end\n"[..]].concat()), 0x4630_8030);
    // The sign of a C char shows only in the last bytes.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(hash(text), 0xa781_58a1);
    }
}
