//! Small stand-ins for Slurm's files, built by the C compiler.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use slurmd_installation::{Hints, Installation, Object};
use tempfile::TempDir;

fn library(path: &Path, source: &str, flags: &[&str]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = path.with_extension("c");
    fs::write(&file, source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-nostdlib", "-o"]).args([path, &file]).args(flags);
    assert!(cc.status().unwrap().success());
}

fn constant(text: &str) -> String {
    format!("const char *get(void) {{ return \"{text}\"; }}")
}

/// Slurm 23.11.4 with its plugins in `directory`.
fn slurm(directory: &Path, config: &str, flags: &[&str]) {
    library(&directory.join("auth_munge.so"), "const unsigned plugin_version = 0x170b04;", flags);
    let core = format!(
        "char *other = \"/run/slurm/conf/slurm.conf\", *default_slurm_config_file = \"{config}\",
         *default_plugin_path = {directory:?};"
    );
    library(&directory.join("libslurmfull.so"), &core, &[]);
}

fn beside(prefix: &Path) -> Hints {
    Hints { programs: vec![prefix.join("sbin/slurmd")], ..Hints::default() }
}

#[test]
fn each_hint_leads_to_the_same_slurm() {
    for lib in ["lib", "lib64"] {
        let top = TempDir::new().unwrap();
        let (prefix, directory) = (top.path(), top.path().join(lib).join("slurm"));
        slurm(&directory, "/site/slurm.conf", &[]);
        fs::create_dir(prefix.join("etc")).unwrap();
        fs::write(prefix.join("etc/slurm.conf"), "").unwrap();
        std::os::unix::fs::symlink("etc/slurm.conf", prefix.join("link")).unwrap();
        let by_config = Hints { config: Some(prefix.join("link")), ..Hints::default() };
        let by_key =
            Hints { plugin_dir: vec!["/none".into(), directory.clone()], ..Hints::default() };
        for hints in [beside(prefix), by_config, by_key] {
            let found = Installation::find(&hints);
            assert_eq!(found.version().unwrap().to_string(), "23.11.4");
            assert_eq!(found.plugin_directories[0], directory);
            assert_eq!(found.configs[0], Path::new("/site/slurm.conf"));
        }
    }
}

#[test]
fn a_command_s_run_path_leads_to_an_unusual_directory() {
    let prefix = TempDir::new().unwrap();
    slurm(&prefix.path().join("odd/slurm"), "/site/slurm.conf", &[]);
    library(&prefix.path().join("bin/scontrol"), "int a;", &["-Wl,-rpath,$ORIGIN/../odd/slurm"]);
    let found = Installation::find(&beside(prefix.path())).slurm.unwrap();
    assert!(found.directory.ends_with("odd/slurm"), "{found:?}");
}

#[test]
fn plugins_tell_of_cgroups_libpmix_and_munge() {
    let top = TempDir::new().unwrap();
    let (directory, munge) = (top.path().join("lib/slurm"), top.path().join("munge"));
    slurm(&directory, "/site/slurm.conf", &[&format!("-Wl,-rpath,{}", munge.display())]);
    library(&munge.join("libmunge.so.2"), &constant("/opt/var/munge.socket.2"), &[]);
    library(&directory.join("mpi_pmix_v3.so"), &constant("/tmp"), &["-Wl,-rpath,/pmix/3/lib"]);
    library(&directory.join("mpi_pmix_v4.so"), &constant("/pmix/4/lib64"), &[]);
    let find = || Installation::find(&beside(top.path()));
    let expected = ["/pmix/4/lib64/libpmix.so.2", "/pmix/3/lib/libpmix.so.2", "libpmix.so.2"];
    assert_eq!(find().libpmix(), expected.map(PathBuf::from));
    assert_eq!(find().munge_socket.unwrap().value, Path::new("/opt/var/munge.socket.2"));
    for (pattern, multiple) in [("%s/%s/%s.scope", false), ("%s/%s/%s_%s.scope", true)] {
        library(&directory.join("cgroup_v2.so"), &constant(pattern), &[]);
        assert_eq!(find().multiple_slurmd(), Some(multiple));
    }
}

#[test]
fn without_a_slurm_the_prefix_and_the_usual_places_remain() {
    let found = Installation::unread(&beside(Path::new("/p")));
    let usual = ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf"].map(PathBuf::from);
    assert_eq!(found.configs[..2], ["/p/etc/slurm.conf", "/p/etc/slurm/slurm.conf"].map(Path::new));
    assert_eq!(found.configs[2..], usual);
    for directory in ["/p/lib/slurm", "/usr/lib64/slurm", "/opt/slurm/lib/slurm"] {
        assert!(found.plugin_directories.contains(&directory.into()), "{directory}");
    }
    assert_eq!(Installation::unread(&beside(Path::new("/usr"))).configs, usual);
}

#[test]
fn a_damaged_file_panics_nothing() {
    let directory = TempDir::new().unwrap();
    slurm(directory.path(), "/site/slurm.conf", &[]);
    let path = directory.path().join("auth_munge.so");
    let sound = fs::read(&path).unwrap();
    for at in (0..1024).chain(sound.len() - 1024..sound.len()) {
        let mut damaged = sound.clone();
        damaged[at] = !damaged[at];
        fs::write(&path, damaged).unwrap();
        let read = Object::open(&path).map(|mut file| (file.built_for(), file.imports()));
        assert!(at >= 4 || read.is_none());
    }
}
