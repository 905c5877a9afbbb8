use crate::Site;

#[test]
fn plugins_are_found_through_globs_and_plugin_dir() {
    let site = Site::new(&[
        (
            "plugstack.conf",
            "# required a.so\noptional b.so x=1 y#z\ninclude no/*\ninclude [\ninclude d/[^x]**.conf",
        ),
        ("d/.hidden.conf", "required c.so"),
        ("d/site.conf", "\r\nrequired /d.so\r\nRequired /e.so"),
        ("loop.conf", "include loop.conf"),
    ]);
    let lines = |text| {
        let lines = site.load(text).unwrap().config.spank_lines.into_iter();
        let lines =
            lines.map(|l| format!("{} {} {:?} {:?}", l.at, l.required, l.paths, l.arguments));
        lines.map(|line| site.relative(line)).collect::<Vec<_>>()
    };
    assert_eq!(
        lines("PluginDir=/p:/q/"),
        [
            r#"plugstack.conf:2 false ["/p/b.so", "/q/b.so", "b.so"] ["x=1", "y"]"#,
            r#"d/site.conf:2 true ["/d.so"] []"#
        ]
    );
    for none in ["PlugStackConfig=absent.conf", "PlugStackConfig=\"\"", "PlugStackConfig=d"] {
        assert_eq!(lines(none), [""; 0]);
    }
    assert_eq!(
        site.error("PlugStackConfig=loop.conf"),
        "loop.conf:1: include loop.conf: nested more than 16 deep"
    );
}
