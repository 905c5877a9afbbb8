use slurmd_conf::NumberList;

#[test]
fn lists_mean_what_they_mean_to_the_controller() {
    for (text, numbers) in [
        ("0-2,5", &[0, 1, 2, 5][..]),
        ("[0-1],[4]", &[0, 1, 4]),
        ("1, 3 - 4", &[1, 3, 4]),
        ("1 2", &[12]),
        ("0x03", &[3]),
        ("2,", &[2, 0]),
        ("-2", &[0, 1, 2]),
        ("1-2-3", &[2, 3]),
        ("3-1", &[]),
        (",1", &[]),
        ("", &[]),
        ("1-6:2", &[1, 3, 5]),
        ("0-4:2", &[0, 2]),
        ("2-2:1", &[]),
    ] {
        let list = NumberList::parse(text).unwrap();
        assert_eq!((&*list.iter().collect::<Vec<_>>(), &*list.to_string()), (numbers, text));
    }
    for text in ["0-3:2,6", "1:2", "3-1:1", "0-3:0", "[0-3:2]", "99999999999"] {
        assert_eq!(NumberList::parse(text), None, "{text}");
    }
}

#[test]
fn every_written_bound_must_fit_but_the_end_of_steps() {
    let fits = |text| NumberList::parse(text).unwrap().is_below(4);
    assert_eq!(
        ["0-3", "0-4", "4-1", "0-4:2", "1-6:4"].map(fits),
        [true, false, false, true, false]
    );
}
