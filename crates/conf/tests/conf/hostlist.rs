use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use slurmd_conf::{HostList, HostListError};

fn names(text: &str) -> String {
    HostList::parse(text).unwrap().iter().collect::<Vec<_>>().join(" ")
}

#[test]
fn expands_in_slurms_order() {
    assert_eq!(names(""), "");
    assert_eq!(names("b,a b\t,,fe80::1"), "b a b fe80::1");
    assert_eq!(names("n[8-10,01-02],x"), "n8 n9 n10 n01 n02 x");
    assert_eq!(names("n[1-,2- 3, 4]"), "n1 n2 n3 n04");
    assert_eq!(names("n[099-100]-ib"), "n099-ib n100-ib");
    assert_eq!(names("r[1-2]n[1-2]"), "r1n1 r1n2 r2n1 r2n2");
    assert_eq!(
        names("a[1-2]b[3-4]c[5-6]"),
        "a1b3c5 a1b3c6 a2b3c5 a2b3c6 a1b4c5 a1b4c6 a2b4c5 a2b4c6"
    );
}

#[test]
fn compresses_neighbours_only() {
    for (names, compressed) in [
        ("n1", "n1"),
        ("n1 n2 n3 n5", "n[1-3,5]"),
        ("n2 n1 n1", "n[2,1,1]"),
        ("n9 n10 n011", "n[9-10,011]"),
        ("n09 n10", "n[09-10]"),
        ("n1 n02", "n[1,02]"),
        ("n1 n n2", "n1,n,n2"),
        ("r1n1 r1n2 r2n1", "r1n[1-2],r2n1"),
        ("n1-ib n2-ib", "n1-ib,n2-ib"),
        ("7 8", "[7-8]"),
        (
            "n18446744073709551615 n18446744073709551616",
            "n18446744073709551615,n18446744073709551616",
        ),
    ] {
        assert_eq!(HostList::from_names(names.split(' ')).to_string(), compressed);
    }
}

#[test]
fn finds_names_as_they_are_spelled() {
    let list = HostList::parse("login,n[01-10],m[1-12][1-12]").unwrap();
    assert_eq!(list.position("n02"), Some(2));
    assert_eq!(list.position("n2"), None);
    assert_eq!(list.position("n002"), None);
    assert_eq!(list.position("m111"), Some(21));
    assert_eq!(list.get(list.len()), None);
}

#[test]
fn rejects_malformed_and_huge_lists() {
    let error = |text: &str| HostList::parse(text).unwrap_err();
    for text in ["n[1", "n1]", "n[[1]]", "n]1[2]"] {
        assert_eq!(error(text), HostListError::Brackets(text.into()));
    }
    for range in ["", "2-1", "a", "-1", "+1", "1-2-3", "99999999999999999999"] {
        assert_eq!(error(&format!("n[{range}]")), HostListError::Range(range.into()));
    }
    let product = "[0-9]".repeat(40);
    for text in ["n[0-18446744073709551615]", "n[0-1048576]", "a[1-1048576],b", &product] {
        assert_eq!(error(text), HostListError::TooManyNames);
    }
    for text in ["n".repeat(256), "[1]".repeat(100_000), format!("[{}]", "0".repeat(70_000))] {
        assert_eq!(error(&text), HostListError::NameTooLong);
    }
    assert_eq!(HostList::parse_nodes("n[1-65536]"), Err(HostListError::TooManyNodes));
    assert_eq!(HostList::parse_nodes("n[1-65535]").unwrap().len(), HostList::MAX_NODES);
    let largest = HostList::parse("r[1-1024]n[1-1024]").unwrap();
    assert_eq!(largest.position("r1024n1024"), Some(HostList::MAX_LEN - 1));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn names_survive_compression(names in prop::collection::vec("(n|r1n|)0?[019]?[0-9](-ib)?|n", 0..40)) {
        let list = HostList::parse(&HostList::from_names(&names).to_string()).unwrap();
        prop_assert_eq!(list.iter().collect::<Vec<_>>(), names);
    }

    #[test]
    fn look_ups_agree_with_iteration(text in r"((n|r1|)(\[0?[0-2](-[2-4])?(,9-11)?\]x?){1,3},){1,3}") {
        let list = HostList::parse(&text).unwrap();
        let names: Vec<_> = list.iter().collect();
        prop_assert_eq!(list.len(), names.len());
        for (index, name) in names.iter().enumerate() {
            prop_assert_eq!(list.get(index), Some(name.clone()));
            prop_assert_eq!(list.position(name), names.iter().position(|other| other == name));
        }
    }

    #[test]
    fn any_text_is_rejected_or_round_trips(text in r"[\[\]né0-2, -]{0,10}") {
        if let Ok(list) = HostList::parse(&text) {
            prop_assert_eq!(HostList::parse(&list.to_string()), Ok(list));
        }
    }
}
