use slurmd_conf::{DebugFlags, NodeKind};

use super::*;

#[test]
fn a_health_check_needs_an_occasion() {
    let check = |more: &str| {
        let check = config(format!("HealthCheckProgram=/a\n{more}")).health_check;
        check.map(|check| (check.at_start, check.timeout.as_secs()))
    };
    assert_eq!(check("HealthCheckInterval=0"), None);
    assert_eq!(check("HealthCheckInterval=9\nHealthCheckTimeout=0"), Some((true, 60)));
    assert_eq!(check("HealthCheckNodeState=start_only\nHealthCheckTimeout=5"), Some((true, 5)));
    assert_eq!(check("HealthCheckNodeState=REBOOT_ONLY"), Some((false, 60)));
    assert_eq!(
        warnings("HealthCheckProgram=nhc\nHealthCheckInterval=9"),
        ["slurm.conf:1: HealthCheckProgram=nhc: is not a full path, so it is not run"]
    );
}

#[test]
fn a_power_action_needs_a_program_and_a_location() {
    assert_error("PowerAction=off Program=/a", 1, "needs a Program and a Location");
    assert_error("PowerAction=off Program=/a Location=moon", 1, "`moon` is not one of");
}

#[test]
fn debug_flags_have_slurm_s_bits() {
    let flags = config("DebugFlags=route,Script,Steps,Novelty").debug_flags;
    assert_eq!((flags.0, flags.to_string()), (1 << 56 | 1 << 29 | 2, "Route,Script,Steps".into()));
    assert_eq!(DebugFlags::REQUESTS.to_string(), "AuditRPCs,Protocol");
}

#[test]
fn a_dynamic_node_s_line_comes_after_the_last_defaults() {
    let nodes =
        config("NodeName=DEFAULT RealMemory=7\nNodeName=a State=CLOUD\nNodeName=DEFAULT TmpDisk=3")
            .nodes;
    assert_eq!(nodes.by_name("a").unwrap().kind, NodeKind::Cloud);
    let dynamic = |name, keys| nodes.dynamic(name, keys, &mut Vec::new());
    let node = dynamic("d", "CPUs=2").unwrap();
    let size = (node.hardware.cpus, node.hardware.real_memory_mib, node.hardware.tmp_disk_mib);
    assert_eq!((node.kind, size), (NodeKind::Dynamic, (2, 7, 3)));
    assert!(dynamic("d[1-2]", "").unwrap_err().message.contains("not the name of one node"));
    assert!(dynamic("d", "CPUs=many").unwrap_err().to_string().starts_with("--conf: CPUs=many"));
}
