use super::*;

const TREE: &str = "TopologyPlugin=topology/tree\nTopologyParam=RouteTree";
const SWITCHES: &str = "SwitchName=top Switches=a,s3\nSwitchName=a Switches=s[1-2]\n\
    SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n[3-4]\nSwitchName=s3 Nodes=n[5-6]\n\
    SwitchName=island Nodes=m[1-2]";

fn route(settings: &str, nodes: &str) -> Option<String> {
    let config = Site::new(&[("topology.conf", SWITCHES)]).load(settings).unwrap().config;
    let nodes: Vec<_> = nodes.split(' ').map(String::from).collect();
    let route = config.networks.in_force(true).route(&nodes)?;
    let branches: Vec<_> = route.branches.iter().map(|branch| branch.nodes.join(" ")).collect();
    Some(format!("{} / {} {}", branches.join(", "), route.levels, route.fullest_leaf))
}

/// Before 25.05 Slurm does not read topology.yaml, so its faults stop nothing.
fn first_warning(site: &Site) -> String {
    let warning = site.relative(&site.load(TREE).unwrap().warnings[0]);
    warning.strip_suffix("; the file is ignored").unwrap().to_owned()
}

#[test]
fn nodes_are_divided_at_the_lowest_switch_that_joins_them() {
    assert_eq!(route(TREE, "n2 n3 n4 n5").unwrap(), "n2 n3 n4, n5 / 2 2");
    assert_eq!(route(TREE, "n2 n3 n4").unwrap(), "n2, n3 n4 / 1 2");
    assert_eq!(route(TREE, "x n1 n2 y").unwrap(), "n1 n2, x, y / 0 2");
    assert_eq!(route(TREE, "m1 m2 n1 n3 n6").unwrap(), "n1 n3, n6, m1 m2 / 2 2");
    assert_eq!([route(TREE, "n3 n4"), route(TREE, "x y"), route(TREE, "n1")], [None, None, None]);
    assert_eq!(route("TopologyPlugin=topology/tree\nTopologyParam=RoutePart", "n1 n3"), None);
    assert!(route("TopologyPlugin=topology/tree\nRoutePlugin=route/topology", "n1 n3").is_some());
}

#[test]
fn a_bad_topology_is_named_with_its_place() {
    for (file, text, error) in [
        ("conf", "SwitchName=a Switches=b", "conf:1: switch a has the unknown child b"),
        ("conf", "SwitchName=a\nSwitchName=a", "conf:2: switch a is defined twice"),
        ("conf", "SwitchName=a Switches=b\nSwitchName=b Switches=a", "conf:1: switch a has a loop"),
        ("conf", "SwitchName=a Switches=a Nodes=n", "conf:1: a has both Nodes and Switches"),
        ("conf", "BlockName=b Nodes=n", "conf:1: expected SwitchName, found BlockName"),
        ("conf", "SwitchName=a Nodes=n[1", "conf:1: Nodes=n[1: unbalanced"),
        ("yaml", "- topology: a\n  tree: }", "yaml:2: "),
        ("yaml", "topology: a", "yaml: expected a list of topologies"),
        ("yaml", "- tree: {switches: [{nodes: n}]}", "yaml: an entry has no `switch`"),
        ("yaml", "- ring: {rings: 3}", "yaml: rings must be a list"),
        ("yaml", "- torus3d: {toruses: [{name: t, dims: {x: 1, y: 0}}]}", "yaml: t: dims needs"),
    ] {
        let site = Site::new(&[(&format!("topology.{file}"), text)]);
        let found = if file == "yaml" { first_warning(&site) } else { site.error(TREE) };
        assert!(found.starts_with(&format!("topology.{error}")), "{found}");
    }
}

#[test]
fn the_sizes_of_blocks_are_the_controllers_under_either_name() {
    for sizes in ["BlockSizes=1,2", "blocklevels=0-1"] {
        let site = Site::new(&[("topology.conf", &format!("BlockName=b Nodes=n1\n{sizes}"))]);
        let config = site.load("TopologyPlugin=topology/block").unwrap().config;
        assert_eq!(config.networks.in_force(true).address("n1").address, "b.n1");
    }
}

#[test]
fn a_stale_topology_conf_beside_the_yaml_stops_nothing() {
    let yaml = "- tree: {switches: [{switch: s, nodes: n1}]}";
    let site = Site::new(&[("topology.conf", "BlockName=b"), ("topology.yaml", yaml)]);
    let Loaded { config, warnings } = site.load(TREE).unwrap();
    assert_eq!(config.networks.in_force(true).address("n1").address, "s.n1");
    assert!(matches!(&warnings[..], [only] if only.message.ends_with("the file is ignored")));
}

#[test]
fn a_missing_or_unknown_topology_is_flat_with_a_warning() {
    for site in [Site::new(&[]), Site::new(&[("topology.yaml", "- {topology: a, mesh: true}")])] {
        let Loaded { config, warnings } = site.load(TREE).unwrap();
        assert_eq!(config.networks.in_force(true).address("n1").address, "n1");
        assert!(matches!(&warnings[..], [only] if only.message.contains("flat")), "{warnings:?}");
    }
}

#[test]
fn yaml_is_bounded_in_depth_and_with_its_aliases() {
    let error = |text: &str| first_warning(&Site::new(&[("topology.yaml", text)]));
    assert_eq!(error(&"- ".repeat(100_000)), "topology.yaml:1: nested more than 64 deep");
    let doubling = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1));
    let said = error(&format!("- &a0 x\n{}", String::from_iter(doubling)));
    assert!(said.ends_with("its values and aliases take more than 64 MiB"), "{said}");
    let shared = "- &t {ring: {rings: [{ring: r, nodes: n1}]}}\n- *t";
    let config = Site::new(&[("topology.yaml", shared)]).load(TREE).unwrap().config;
    assert_eq!(config.networks.in_force(true).address("n1").address, "r:0.n1");
}
