//! The topology, helpers.conf, mpi.conf, plugstack.conf and acct_gather.conf.

use super::Part::{self, *};
use super::{Spelling, spelling};

const TREE: Part = Conf("TopologyPlugin=topology/tree");
/// A topology names the node, so it must have a line.
const LISTED: Part = Node("NodeHostname=ctl");
const HELPERS: Part = Conf("NodeFeaturesPlugins=node_features/helpers");
const HELPER: Part = File("helper", "#!/bin/sh\necho b");
const STACK: Part = Conf("PlugStackConfig");

#[rustfmt::skip]
pub(super) const TABLE: &[Spelling] = &[
    spelling("switches", &[TREE, LISTED, Conf("TopologyParam=\"routetree TopoOptional\""),
        File("topology.conf", "switchname=\"s1\" nodes=\"n1 gone[1-2]\" LinkSpeed=1k\nSwitchName=top \\\n Switches=s[1]")]),
    spelling("switches-by-file-name", &[Conf("TopologyPlugin=topology_tree"), LISTED,
        File("topology.conf", "SwitchName=s1 Nodes=n1\nSwitchName=s2 Nodes=n1\nSwitchName=s3 Nodes=\"\"")]),
    spelling("blocks", &[Conf("TopologyPlugin=topology/block"), LISTED,
        File("topology.conf", "blocksizes=1x\nblockname=b1 nodes=n1")]).since(24, 5),
    spelling("block-levels", &[Conf("TopologyPlugin=topology/block"), LISTED,
        File("topology.conf", "BlockName=b1 Nodes=n1\nBlockLevels=0-1")]).since(23, 11).until(23, 11),
    spelling("topology-unused", &[Conf("TopologyPlugin=topology/none"), File("topology.conf", "words")]),
    spelling("topology-stale", &[TREE, LISTED, File("topology.conf", "BlockName=b1 Nodes=n1"),
        File("topology.yaml", "- topology: t\n  cluster_default: Yes\n  tree:\n    switches:\n      - switch: s1\n        nodes: n[1]")]).since(25, 5),
    spelling("yaml-blank", &[Conf("TopologyPlugin"), File("topology.yaml", "# Nothing.")]).until(24, 11),
    spelling("yaml-unread", &[Conf("TopologyPlugin"), File("topology.yaml", "tree: }")]).until(24, 11),
    spelling("yaml-forms", &[Conf("TopologyPlugin"), LISTED,
        File("topology.yaml", "---\n- {topology: a, flat: true, novel: 1}\n- topology: b\n  cluster_default: 1\n  block: {block_sizes: ['1'], blocks: [{block: 7, nodes: 'n1'}]}")]).since(25, 5),

    spelling("helpers", &[HELPERS, HELPER, Node("Features=b"),
        File("helpers.conf", "feature=a helper=\"/etc/slurm/helper\"\nFeature=b Helper=/etc/slurm/helper\nExecTime=0x10\nMutuallyExclusive=a,b")]),
    spelling("helpers-for-nodes", &[HELPERS, HELPER, Node("Features=b"),
        File("helpers.conf", "NodeName=n1 Feature=,a,b Helper=/etc/slurm/helper Flags=Rebootless,novel")]).since(24, 5),
    spelling("helper-missing", &[HELPERS, HELPER, Node("Features=b"),
        File("helpers.conf", "Feature=a\nFeature=b Helper=/etc/slurm/helper")]),
    spelling("helpers-blank", &[HELPERS, File("helpers.conf", "BootTime=1k\nAllowUserBoot=root")]).since(24, 11),

    spelling("mpi-unknown", &[File("mpi.conf", "PMIxNovel=1\nPMIxEnv=\nwords\npmixtimeout=1k PMIxDebug=x")]),
    spelling("acct-gather-blank", &[File("acct_gather.conf", "# Nothing.")]),

    spelling("stack-capitals", &[STACK, File("plugstack.conf", "Required /nowhere.so\nrequired\noptional /nowhere.so")]),
    spelling("stack-patterns", &[STACK, File("plugstack.conf", "include d/**.conf\ninclude [\ninclude /etc/slurm/")]),
    spelling("stack-unset", &[Conf("PlugStackConfig=\"\""), File("plugstack.conf", "required /nowhere.so")]),
    spelling("stack-directory", &[Conf("PlugStackConfig=/etc/slurm")]),
];
