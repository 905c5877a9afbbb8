//! Versions, names, and what bad bytes are called.

use slurmd_wire::stdio::{IoHeader, WindowSize};
use slurmd_wire::*;

fn refusal(msg_type: MsgType, version: Version, body: &[u8]) -> String {
    Message::decode(msg_type, version, body).expect_err("the body is bad").to_string()
}

#[test]
fn versions_have_names_numbers_and_windows() {
    for version in Version::ALL {
        assert_eq!(version.to_string().parse(), Ok(version));
        assert_eq!(Version::from_wire(version.to_wire()), Ok(version));
    }
    assert_eq!(Version::V24_11.to_wire(), 0x2a00);
    assert_eq!(Version::V22_05.window(), Version::V20_11..=Version::V22_05);
    assert_eq!(Version::V24_11.window(), Version::V23_02..=Version::V24_11);
    assert_eq!("21.08".parse::<Version>(), Err(UnknownRelease("21.08".into())));
    assert_eq!(Version::from_wire(0x2a01), Err(Error::UnknownVersion(0x2a01)));
}

#[test]
fn the_draft_is_read_but_not_spoken() {
    assert_eq!(Version::from_wire(0x2e00), Ok(Version::V26_11));
    assert_eq!(Version::V26_11.window(), Version::V25_05..=Version::V26_11);
    assert_eq!(Version::V26_11.spoken(), Version::V26_05);
    assert_eq!(Version::ALL.map(Version::spoken), Version::ALL);
    assert!("26.11".parse::<Version>().is_err(), "it cannot be pinned");
}

#[test]
fn a_runtime_is_found_behind_the_step_managers_records() {
    for records in [None, Some(vec![]), Some(vec![0; 9]), Some(b"\0\0\0\x02a\0".to_vec())] {
        for runtime in [None, Some("".into()), Some("oci".into())] {
            let launch =
                LaunchTasks { stepmgr_records: records.clone(), runtime, ..Default::default() };
            let bytes = launch.to_bytes(Version::V26_11);
            let read = LaunchTasks::from_bytes(Version::V26_11, &bytes).expect("a launch");
            assert_eq!((&read.stepmgr_records, read.runtime), (&records, launch.runtime));
        }
    }
}

#[test]
fn a_frame_of_a_later_release_still_shows_its_version() {
    let frame = [0x2f, 0, 0, 0];
    assert_eq!(Frame::peek_version(&frame), Some(0x2f00));
    assert_eq!(Frame::decode(&frame), Err(Error::UnknownVersion(0x2f00)));
}

#[test]
fn step_ids_print_as_stock() {
    let component = StepId { het_component: Some(1), ..StepId::new(7, 0) };
    let ids = [StepId::whole_job(7), StepId::new(7, StepId::INTERACTIVE), component];
    assert_eq!(ids.map(|id| id.to_string()), ["7", "7.interactive", "7.0+1"]);
}

#[test]
fn a_missing_sluid_matches_any_run() {
    let run = |sluid| StepId { sluid, ..StepId::new(7, 0) };
    assert!(run(0).same_step(run(5)));
    assert!(!run(4).same_step(run(5)));
}

#[test]
fn errors_name_the_field_and_the_offset() {
    assert_eq!(
        refusal(MsgType::REQUEST_SIGNAL_TASKS, Version::V22_05, &[0; 6]),
        "REQUEST_SIGNAL_TASKS.step_id.step at byte 4: needs 4 bytes, but 2 are left"
    );
    assert_eq!(
        refusal(MsgType::REQUEST_PING, Version::V24_11, &[0; 3]),
        "REQUEST_PING at byte 0: 3 bytes are left over"
    );
    assert_eq!(refusal(MsgType(1), Version::V24_11, &[]), "unknown message type 1");
    assert_eq!(
        refusal(MsgType::REQUEST_LAUNCH_TASKS, Version::V21_08, &[]),
        "REQUEST_LAUNCH_TASKS is not supported in the protocol of Slurm 21.08"
    );
}

#[test]
fn a_huge_count_fails_where_the_bytes_end() {
    assert_eq!(
        refusal(MsgType::RESPONSE_JOB_STEP_PIDS, Version::V24_11, b"\0\0\0\0\xff\xff\xff\xff"),
        "RESPONSE_JOB_STEP_PIDS.pids at byte 8: needs 4 bytes, but 0 are left"
    );
}

#[test]
fn text_is_any_bytes_up_to_a_nul() {
    let read = |bytes: &[u8]| Option::<Text>::from_bytes(Version::NEWEST, bytes);
    assert_eq!(read(b"\0\0\0\0"), Ok(None));
    assert_eq!(read(b"\0\0\0\x01\0"), Ok(Some("".into())));
    assert_eq!(read(b"\0\0\0\x04\xff\0b\0"), Ok(Some(vec![0xff].into())));
    assert!(read(b"\0\0\0\x01a").is_err());
}

#[test]
fn a_bitmap_is_no_larger_than_its_mask() {
    let read = |bytes: &[u8]| Option::<Bitmap>::from_bytes(Version::NEWEST, bytes);
    assert_eq!(read(b"\0\0\0\x06\0\0\0\x050x2a\0"), Ok(Some(Bitmap::new(6, [1, 3, 5]))));
    assert!(read(b"\x7f\0\0\0\0\0\0\x050x2A\0").is_err());
    assert!(read(b"\0\0\0\x05\0\0\0\x050x2A\0").is_err());
}

#[test]
fn a_batch_launch_names_its_credentials_job() {
    let mut launch = Box::<BatchLaunch>::default();
    launch.credential.content.step_id = StepId::new(7, StepId::BATCH);
    let mut body = Message::BatchLaunch(launch).encode(Version::V24_11);
    body[3] = 8;
    let error = refusal(MsgType::REQUEST_BATCH_JOB_LAUNCH, Version::V24_11, &body);
    assert!(error.contains(".job_id ") && error.ends_with("is 8, but must be 7"), "{error}");
}

#[test]
fn stdio_headers_are_bounded() {
    assert_eq!(
        IoHeader::decode([0, 0, 0, 1, 0, 2, 0, 0, 4, 0]).map(|header| header.length),
        Ok(1024)
    );
    assert!(IoHeader::decode([0, 0, 0, 1, 0, 2, 0, 0, 4, 1]).is_err());
    assert!(IoHeader::decode([0, 5, 0, 0, 0, 0, 0, 0, 0, 0]).is_err());
}

#[test]
fn a_window_size_has_its_columns_first() {
    let size = WindowSize { columns: 300, rows: 24 };
    assert_eq!(size.encode(), [1, 44, 0, 24]);
    assert_eq!(WindowSize::decode(size.encode()), size);
}
