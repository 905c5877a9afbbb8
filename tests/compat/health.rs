//! The HTTP endpoints on the RPC port.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[test!(probes_are_answered_unless_disabled).on(&[Debian::Testing])];

fn probes_are_answered_unless_disabled() {
    needs_release(Release(25, 11)..);
    let cluster = Cluster::new(1).start();
    let plain = |answer: String| answer.to_lowercase();
    for path in ["/healthz", "/livez", "/readyz", "/healthz?x=1"] {
        let expected = "http/1.1 204 no content\r\nconnection: close\r\n\r\n";
        assert_eq!(plain(cluster.get("n1", path)), expected, "{path}");
    }
    assert_matches(&cluster.http("n1", "GET /livez HTTP/1.0\r\n\r\n"), r"\AHTTP/1.0 204 ");
    assert_matches(&cluster.get("n1", "/readyz?verbose"), r"\AHTTP/1.1 200 ");
    assert_matches(&cluster.get("n1", "/"), r"(?s)\AHTTP/1.1 200 .*text/plain.*/readyz");
    for path in ["/metrics", "/healthz/", "/HEALTHZ"] {
        assert_matches(&cluster.get("n1", path), r"\AHTTP/1.1 404 ");
    }
    assert_matches(&cluster.http("n1", "PUT /livez HTTP/1.1\r\n\r\n"), r"\AHTTP/1.1 404 ");
    assert_matches(&cluster.http("n1", "GET nonsense\r\n\r\n"), r"\AHTTP/1.1 [45]00 ");

    // A probe judges the daemon, not the cluster.
    cluster.stop_controller(Signal::TERM);
    cluster.stop_node("n1", Signal::TERM);
    cluster.start_node("n1", "");
    until_contains(|| cluster.get("n1", "/readyz"), " 204 ");

    cluster.stop_node("n1", Signal::TERM);
    let cluster = cluster.set("CommunicationParameters", "disable_http").start();
    assert!(!cluster.get("n1", "/healthz").contains("HTTP"));
    assert_eq!(out("srun echo fine"), "fine");
}
