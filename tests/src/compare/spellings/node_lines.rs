//! `NodeName` lines, and `--conf`.

use super::Part::{self, *};
use super::{Spelling, spelling};

const TWO_CORES: Part = Cpus("CPUs=2 Sockets=1 CoresPerSocket=2");
const CPUSET: Part = Conf("TaskPlugin=task/cgroup,task/affinity");
const OVERRIDES: Part = Conf("SlurmdParameters=config_overrides");

#[rustfmt::skip]
pub(super) const TABLE: &[Spelling] = &[
    spelling("procs", &[Cpus("procs=0x2")]),
    spelling("zero-counts", &[Cpus("Boards=0 Sockets=0 CoresPerSocket=2 ThreadsPerCore=\"\"")]),
    spelling("both-socket-keys", &[Cpus("CPUs=3 Sockets=2 SocketsPerBoard=1 CoresPerSocket=02")]),
    spelling("boards", &[Cpus("Boards=2"), OVERRIDES]),

    spelling("spec-bracketed", &[Node("CpuSpecList=[1]"), TWO_CORES, CPUSET]),
    spelling("spec-stepped", &[Node("CpuSpecList=0-2:2"), TWO_CORES, CPUSET]),
    spelling("spec-spaces", &[Node("CPUSpecList=\"1, 1\""), TWO_CORES, CPUSET]),
    spelling("spec-beyond", &[Node("CpuSpecList=2-9 CoreSpecCount=1"), TWO_CORES, CPUSET]),
    spelling("spec-malformed", &[Node("CpuSpecList=0:1"), TWO_CORES]),
    spelling("spec-empty", &[Node("CpuSpecList=\"\" CoreSpecCount=1"), TWO_CORES]),
    spelling("spec-count-high", &[Node("CpuSpecList=9 CoreSpecCount=7"), TWO_CORES, CPUSET]),

    spelling("memory-k", &[Node("RealMemory=3k")]),
    spelling("memory-spec-hex", &[Node("MemSpecLimit=0x200")]),
    spelling("memory-spec-high", &[Node("MemSpecLimit=UNLIMITED")]),
    spelling("disk-empty", &[Node("TmpDisk=\"\"")]),
    spelling("port-suffix", &[Node("Port=17001/tcp")]),
    spelling("port-open-range", &[Node("Port=17001-")]),
    spelling("features", &[Node("Features=\"b\" Feature=a Weight=INFINITE CpuBind=novel")]),
    spelling("state", &[Node("State=Unknown Reason=\"a b\"")]),
    spelling("own-parameters", &[Node("Parameters=\"allow_ecores novel\"")]).since(25, 11),
    spelling("defaults", &[Lines("NodeName=default CoresPerSocket=2 TmpDisk=1\nnodename=\"DEFAULT\" Weight=3")]),
    spelling("addresses", &[Node("NodeAddr=\"127.0.0.[1],\" BcastAddr=\"\"")]),

    spelling("other-beyond", &[Lines("NodeName=a1 NodeAddr=127.0.0.9 CPUs=2 CpuSpecList=64")]),
    spelling("other-nameless", &[Lines("NodeName= CPUs=4 NodeAddr=127.0.0.9")]),
    spelling("other-open-quote", &[Lines("NodeName=b1 NodeAddr=127.0.0.9 Features=\"a")]),
    spelling("other-ranges", &[Lines("NodeName=\"c[1-,3] d[1-2]x[08-09]\" NodeAddr=127.0.0.9")]),

    spelling("conf-empty-last", &[Dynamic("Features=pods Topology=")]),
    spelling("conf-stray-word", &[Dynamic("Features=pods stray Weight=3")]),
];
