use slurmd_conf::{Node, NumberList, Specialization};

use crate::{assert_error, config, parse, warnings};

fn node(keys: &str) -> Node {
    parse(format!("NodeName=n {keys}")).unwrap().config.nodes.by_name("n").unwrap()
}

#[test]
fn names_addresses_and_ports_pair_up() {
    let config = config(
        "NodeName=a[1-2] NodeHostname=h[8-9] NodeAddr=10.0.0.[1-2] Port=7001-7002\n\
         NodeName=b[1-2] NodeHostname=big Port=[7003,7005]\n\
         NodeName=c,d Port=7\nNodeName=e NodeAddr=::1\nSlurmdPort=99",
    );
    let show = |n: Node| format!("{} {} {} {}", n.name, n.hostname, n.address, n.port);
    assert_eq!(
        config.nodes.iter().map(show).collect::<Vec<_>>(),
        [
            "a1 h8 10.0.0.1 7001",
            "a2 h9 10.0.0.2 7002",
            "b1 big big 7003",
            "b2 big big 7005",
            "c c c 7",
            "d d d 7",
            "e e ::1 99"
        ]
    );
    assert_eq!(config.nodes.by_name("b2").unwrap().location.line, Some(2));
    assert_eq!(config.nodes.by_name("h8"), None);
}

#[test]
fn a_host_finds_its_node() {
    let lines = "NodeName=a NodeHostname=one.site\nNodeName=b[1-2] NodeHostname=two NodeAddr=net";
    let find = |text: &str, names: &[&str]| config(text).nodes.by_host(names).map(|node| node.name);
    assert_eq!(find(lines, &["one", "one.site"]).unwrap(), "a");
    assert_eq!(find(lines, &["two", "one.site"]).unwrap(), "b1");
    assert_eq!(find(lines, &["net"]).unwrap(), "b1");
    assert_eq!(find(lines, &["a"]), None);
    assert_eq!(find(&format!("{lines}\nNodeName=localhost"), &["net"]).unwrap(), "localhost");
}

#[test]
fn defaults_add_up_and_apply_downwards() {
    let config = config(
        "NodeName=a\nNodeName=DEFAULT RealMemory=100 Feature=x Gres=gpu:1\nNodeName=b\n\
         nodename=default realmemory=200\nNodeName=c Features=y\nNodeName=d Gres=\"\"",
    );
    let show = |n: Node| format!("{} {:?} {:?}", n.hardware.real_memory_mib, n.features, n.gres);
    assert_eq!(
        config.nodes.iter().map(show).collect::<Vec<_>>(),
        [
            "1 None None",
            r#"100 Some("x") Some("gpu:1")"#,
            r#"200 Some("y") Some("gpu:1")"#,
            r#"200 Some("x") None"#
        ]
    );
}

#[test]
fn counts_are_filled_in_and_repaired() {
    // CPUs, boards, sockets, cores, threads; then how many repairs are reported.
    for (keys, expected, repairs) in [
        ("", [1, 1, 1, 1, 1], 0),
        ("Procs=8", [8, 1, 8, 1, 1], 0),
        ("CPUs=16 CoresPerSocket=4 ThreadsPerCore=2", [16, 1, 2, 4, 2], 0),
        ("CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", [8, 1, 2, 4, 2], 0),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=3", [12, 2, 4, 3, 1], 0),
        ("Boards=2", [2, 2, 2, 1, 1], 0),
        ("CPUs=6 CoresPerSocket=4", [4, 1, 1, 4, 1], 1),
        ("Sockets=4 SocketsPerBoard=2", [2, 1, 2, 1, 1], 1),
        ("Boards=2 Sockets=1", [1, 1, 1, 1, 1], 1),
        ("CPUs=0 ThreadsPerCore=0", [1, 1, 1, 1, 1], 2),
    ] {
        let h = node(keys).hardware;
        let counts = [h.cpus, h.boards, h.sockets, h.cores_per_socket, h.threads_per_core];
        assert_eq!(counts, expected, "{keys}");
        assert_eq!(warnings(&format!("NodeName=n {keys}")).len(), repairs, "{keys}");
    }
}

#[test]
fn specialization_is_reconciled() {
    assert_eq!(
        node("CPUs=4 RealMemory=9 CoreSpecCount=2 CPUSpecList=0-1 MemSpecLimit=8").specialization,
        Specialization { core_count: 0, cpu_list: NumberList::parse("0-1"), memory_mib: 8 }
    );
    assert_eq!(
        node("CPUs=4 RealMemory=9 CoreSpecCount=4 MemSpecLimit=9").specialization,
        Specialization { core_count: 1, cpu_list: None, memory_mib: 0 }
    );
}

#[test]
fn a_cpu_list_that_does_not_fit_gives_way_to_the_count() {
    let counted = Specialization { core_count: 2, ..Specialization::default() };
    for list in ["3-4", "1:2"] {
        let keys = format!("CPUs=4 CoreSpecCount=2 CpuSpecList={list}");
        assert_eq!(node(&keys).specialization, counted);
        let warning =
            format!("slurm.conf:1: CpuSpecList={list}: ignored: expected CPUs from 0 to 3");
        assert_eq!(warnings(&format!("NodeName=n {keys}")), [warning]);
    }
    assert_eq!(node("CPUs=4 CoreSpecCount=2 CpuSpecList=\"\"").specialization.core_count, 0);
}

#[test]
fn odd_lines_that_slurm_takes() {
    assert_eq!(node("Port=7001/tcp").port, 7001);
    assert_eq!(node("RealMemory=\"\"").hardware.real_memory_mib, 0);
    assert_eq!(config(b"NodeName=n Features=caf\xe9").nodes.len(), 1);
    assert!(warnings("NodeName= CPUs=4")[0].contains("the name is missing"));
    assert!(warnings("NodeName=n Features=\"a")[0].contains("a quote is not closed"));
}

#[test]
fn the_command_lines_keys_end_at_what_is_no_pair() {
    for keys in ["CPUs=2 Features=a Topology=", "CPUs=2 Features=a stray CPUs=3"] {
        let mut warnings = Vec::new();
        let node = config("").nodes.dynamic("n", keys, &mut warnings).unwrap();
        assert_eq!((node.hardware.cpus, &*node.features.unwrap()), (2, "a"));
        assert!(matches!(&warnings[..], [only] if only.message.ends_with("ignoring the rest")));
    }
}

#[test]
fn a_node_adds_its_own_parameters() {
    let own = node("Parameters=allow_ecores\nSlurmdParameters=config_overrides").parameters;
    assert!(own.allow_ecores && own.config_overrides && !own.l3cache_as_socket);
}

#[test]
fn bad_node_lines() {
    assert_error("NodeName=n[1-3]\nNodeName=n2", 2, "node n2 is also defined at");
    assert_error("NodeName=n[1-3] NodeAddr=a[1-2]", 1, "2 values for 3 nodes");
    assert_error("NodeName=n Port=70000", 1, "a port is a number");
    assert_error("NodeName=n[1-", 1, "unbalanced brackets");
    assert_error("NodeName=ALL", 1, "reserved");
    assert_error("NodeName=DEFAULT NodeAddr=a", 1, "not allowed");
    assert_error("NodeName=DEFAULT RealMemory=4G\nNodeName=n", 1, "RealMemory=4G");
    assert_error("NodeName=n Sockets=256 CoresPerSocket=256", 1, "more than 65535");
    assert_error("NodeName=a \\\nNodeName=b", 1, "NodeName does not belong");
    assert_error("NodeName=a[1-999999]\nNodeName=b[1-999999]", 2, "nodes in all");
    assert_eq!(
        warnings("NodeName=n Weight=1 SuspendTime=5 Colour=red"),
        ["slurm.conf:1: unknown node key Colour is ignored"]
    );
}

#[test]
fn a_hundred_thousand_nodes() {
    let nodes = config("NodeName=r[1-500]n[001-200] NodeAddr=ib[0-99999]").nodes;
    assert_eq!(nodes.len(), 100_000);
    assert_eq!(nodes.by_name("r500n200").unwrap().address, "ib99999");
    assert_eq!(nodes.by_host(&["r2n001"]).unwrap().address, "ib200");
}

#[test]
fn a_malformed_node_name_in_gres_conf_covers_no_node() {
    let site = crate::Site::new(&[("gres.conf", "NodeName=n[1 Name=seat")]);
    let loaded = site.load("GresTypes=seat\nNodeName=n1").unwrap();
    let gres = loaded.config.gres_of(&loaded.config.nodes.by_name("n1").unwrap()).unwrap();
    assert_eq!((gres.entries.len(), loaded.warnings.len()), (0, 1));
}

#[test]
fn an_empty_tmp_fs_has_no_disk() {
    let path = |text| config(text).tmp_disk_path(&node("")).display().to_string();
    assert_eq!(["", "TmpFS=/a/%n", "TmpFS=\"\""].map(path), ["/tmp", "/a/n", ""]);
}
