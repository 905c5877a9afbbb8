use std::os::unix::net::UnixStream;

use super::*;

fn open(directory: &Path) -> Spool {
    Spool::open_with_spare(directory, "n1", &directory.join("spare")).unwrap()
}

fn spool_with_jobs() -> (tempfile::TempDir, Spool) {
    let directory = tempfile::tempdir().unwrap();
    let spool = open(directory.path());
    for job in [1, 2] {
        spool.store(&job, &JobRecord { job, ..JobRecord::default() }).unwrap();
    }
    (directory, spool)
}

#[test]
fn a_damaged_record_is_set_aside_and_harms_no_other() {
    let (_directory, spool) = spool_with_jobs();
    let path = spool.directory().join("1.job");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();

    let error = spool.load::<JobRecord>(&1).unwrap_err();
    assert!(error.to_string().ends_with("/1.job: damaged: wrong digest"), "{error}");
    assert!(error.set_aside().unwrap().ends_with("1.job.damaged"));
    assert_eq!(spool.survey().unwrap().jobs, [2].into());
    assert_eq!(spool.load::<JobRecord>(&2).unwrap().unwrap().job, 2);
}

#[test]
fn every_truncation_reads_as_damage() {
    let (_directory, spool) = spool_with_jobs();
    let path = spool.directory().join("1.job");
    let bytes = fs::read(&path).unwrap();
    for len in 0..bytes.len() {
        fs::write(&path, &bytes[..len]).unwrap();
        assert!(
            matches!(spool.load::<JobRecord>(&1).unwrap_err().cause, Error::Damaged(_)),
            "{len} bytes"
        );
    }
}

/// Has even root's changes of these files refused until `then` returns, though not reads of others.
/// A directory cannot be unlinked, renamed over or written to.
fn refusing(spool: &Spool, names: &[&str], then: impl FnOnce()) {
    let paths = Vec::from_iter(names.iter().map(|name| spool.directory().join(name)));
    let aside = |path: &Path| PathBuf::from(format!("{}-aside", path.display()));
    for path in &paths {
        let _ = fs::rename(path, aside(path));
        fs::create_dir(path).unwrap();
    }
    then();
    for path in &paths {
        fs::remove_dir(path).unwrap();
        let _ = fs::rename(aside(path), path);
    }
}

fn changed(job: u32) -> JobRecord {
    JobRecord { job, issued: 5, ..JobRecord::default() }
}

#[test]
fn a_healthy_spool_makes_no_spare_directory() {
    let (directory, spool) = spool_with_jobs();
    spool.remove::<JobRecord>(&1);
    drop((spool.bind(Serial(1)).unwrap(), spool.bind(Serial(1)).unwrap()));
    spool.remove_work(Serial(1));
    spool.probe().unwrap();
    assert!(spool.take_fault().is_none() && !directory.path().join("spare").exists());
    assert_eq!(spool.directory.names().unwrap(), ["2.job"]);
}

#[test]
fn what_is_refused_is_seen_by_every_process_and_moves_back() {
    let (directory, spool) = spool_with_jobs();
    let other = open(directory.path());
    let assert_seen = || {
        assert_eq!(other.survey().unwrap().jobs, [1, 3].into());
        let loaded = [1, 2, 3].map(|job| other.load::<JobRecord>(&job).unwrap());
        assert_eq!(loaded, [Some(changed(1)), None, Some(changed(3))]);
    };
    refusing(&spool, &["1.job", "2.job", "3.job", "4.job", PROBE], || {
        assert!(spool.probe().is_err() && spool.store_if_room(&4, &changed(4)).is_err());
        assert!(spool.take_fault().is_none());
        spool.store(&1, &changed(1)).unwrap();
        spool.store(&3, &changed(3)).unwrap();
        spool.remove::<JobRecord>(&2);
        spool.remove::<JobRecord>(&4);
        assert!(spool.take_fault().is_some() && spool.take_fault().is_none());
        assert_seen();
    });
    assert_seen();
    other.probe().unwrap();
    fs::remove_dir(directory.path().join("spare")).unwrap();
    assert_seen();
}

#[test]
fn a_later_change_is_not_hidden_by_the_spare_directory() {
    let (_directory, spool) = spool_with_jobs();
    refusing(&spool, &["1.job", "2.job"], || {
        spool.remove::<JobRecord>(&1);
        spool.store(&2, &changed(2)).unwrap();
    });
    spool.store_if_room(&1, &changed(1)).unwrap();
    spool.remove::<JobRecord>(&2);
    assert_eq!([1, 2].map(|job| spool.load(&job).unwrap()), [Some(changed(1)), None]);
}

#[test]
fn a_socket_in_the_spare_directory_lasts_as_long_as_its_work() {
    let (directory, spool) = spool_with_jobs();
    let (other, serial, mut listener) = (open(directory.path()), Serial(7), None);
    drop(spool.bind(serial).unwrap());
    refusing(&spool, &["7.link"], || listener = Some(spool.bind(serial).unwrap()));
    spool.probe().unwrap();
    UnixStream::connect(other.socket(serial)).unwrap();
    assert_eq!(other.survey().unwrap().works, [serial].into());
    spool.remove_work(serial);
    assert!(!other.socket(serial).exists() && other.survey().unwrap().works.is_empty());
}

#[test]
fn each_spool_and_node_has_one_spare_directory_that_fits_a_socket_address() {
    let path =
        |spool: &str, node: &str| spare::default_path(&Spool::path(spool.as_ref(), node), node);
    assert_eq!(path("/var//spool/", "n1"), path("/var/spool", "n1"));
    assert_ne!(path("/var/spool", "n1"), path("/var/other", "n1"));
    let [first, second] = ["1", "2"].map(|end| path("/var/spool", &("n".repeat(200) + end)));
    assert_ne!(first, second);
    assert!(first.join(format!("{}.{SOCKET}", u64::MAX)).as_os_str().len() < 108);
}
