use crate::Site;

/// `text` is from line 1. Gives the severity and place of each finding for node n1.
fn findings(site: &Site, text: &str) -> Vec<String> {
    let nodes = if text.contains("NodeName") { "" } else { "NodeName=n1" };
    let config = site.load(&format!("{text}\nProctrackType=pgid\n{nodes}")).unwrap().config;
    let findings = config.unsupported(&config.nodes.by_name("n1").unwrap());
    findings.iter().map(|f| format!("{:?} {}", f.severity, site.relative(&f.location))).collect()
}

#[test]
fn settings_that_ask_for_nothing_pass() {
    let text = "TaskPlugin=task/none\nSwitchType=switch/none\nMpiDefault=none\nUsePAM=0\n\
        JobAcctGatherType=jobacct_gather/none\nVSizeFactor=0\nTLSType=tls/none\nGresTypes=gpu\n\
        JobContainerType=job_container/none\nTopologyPlugin=topology/flat\nPrologFlags=Alloc\n\
        PrEpPlugins=prep/script\nJobAcctGatherParams=NoOverMemoryKill\n\
        NodeName=n1\nNodeName=n2 CPUs=4 CoreSpecCount=1 Gres=gpu:1";
    assert_eq!(findings(&Site::new(&[]), text), [""; 0]);
}

#[test]
fn each_setting_is_found_at_its_line() {
    let refused = "AuthType=auth/slurm;CredType=cred/none;TLSType=tls/s2n;TaskPlugin=task/cgroup;\
        TaskPlugin=affinity;TaskPlugin=task/cray_aries;PrologFlags=contain;PrologFlags=X11;\
        PrologFlags=RunInJob;PrEpPlugins=script,site;UsePAM=yes;NamespaceType=namespace/linux;\
        JobContainerType=job_container/tmpfs;JobAcctGatherParams=UsePss,OverMemoryKill;\
        VSizeFactor=110;SwitchType=switch/hpe_slingshot;SlurmctldParameters=enable_stepmgr;\
        NodeName=n1 CPUs=2 CoreSpecCount=1;NodeName=n1 CpuSpecList=0;\
        NodeName=n1 RealMemory=9 MemSpecLimit=1;NodeName=n1 GresConf=name=gpu,file=/dev/a";
    let warned = "NodeName=n1 Gres=lic:1;JobAcctGatherType=linux;AcctGatherEnergyType=rapl;\
        AcctGatherFilesystemType=lustre;AcctGatherInfinibandType=ofed;AcctGatherProfileType=hdf5;\
        HealthCheckProgram=/a;RebootProgram=/a;NodeFeaturesPlugins=helpers;MpiDefault=pmi2;\
        TopologyPlugin=topology/tree;GpuFreqDef=low;LaunchParameters=enable_nss_slurm;\
        LaunchParameters=slurmstepd_memlock";
    let site = Site::new(&[]);
    for (lines, expected) in [(refused, "Refuse slurm.conf:1"), (warned, "Warn slurm.conf:1")] {
        for line in lines.split(';') {
            assert_eq!(findings(&site, line), [expected], "{line}");
        }
    }
}

#[test]
fn the_default_process_tracker_is_refused() {
    let config = crate::config("NodeName=n1");
    let findings = config.unsupported(&config.nodes.by_name("n1").unwrap());
    assert_eq!(
        findings.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "/nonexistent/slurm.conf: ProctrackType=proctrack/cgroup (the default) is not supported: \
          jobs would not be held in cgroups; set proctrack/linuxproc or proctrack/pgid"
        ]
    );
}

#[test]
fn spank_plugins_are_found_through_globs() {
    let site = Site::new(&[
        ("plugstack.conf", "# required a.so\noptional b.so x=1\ninclude none/*\ninclude d/*.conf"),
        ("d/.hidden.conf", "required c.so"),
        ("d/site.conf", "\r\nREQUIRED d.so\r\n"),
        ("loop.conf", "include loop.conf"),
    ]);
    assert_eq!(findings(&site, ""), ["Refuse d/site.conf:2", "Warn plugstack.conf:2"]);
    assert_eq!(findings(&site, "PlugStackConfig=absent.conf"), [""; 0]);
    assert_eq!(
        site.error("PlugStackConfig=loop.conf"),
        "loop.conf:1: include loop.conf: nested more than 16 deep"
    );
}

#[test]
fn devices_count_on_their_own_node() {
    let refusals = |gres_conf: &str, node: &str| {
        let site = Site::new(&[("gres.conf", gres_conf)]);
        let mut found = findings(&site, &format!("GresTypes=gpu\nNodeName=n1 {node}"));
        found.retain(|finding| finding.starts_with("Refuse"));
        found.join(" ")
    };
    let gpu = "Gres=gpu:1";
    assert_eq!(refusals("\nNodeName=n[1-2] Name=gpu File=/dev/a", gpu), "Refuse gres.conf:2");
    assert_eq!(refusals("NodeName=n2 Name=gpu File=/dev/a", gpu), "");
    assert_eq!(refusals("Name=gpu File=/dev/a", ""), "");
    assert_eq!(refusals("AutoDetect=nvml", gpu), "Refuse gres.conf:1");
    assert_eq!(refusals("AutoDetect=nvml\nNodeName=n1 AutoDetect=off", gpu), "");
}
