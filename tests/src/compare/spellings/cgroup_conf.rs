//! cgroup.conf.

use super::Part::{self, *};
use super::{Spelling, spelling};

const ENFORCED: Part = Conf("TaskPlugin=task/cgroup,task/affinity");
const SWAP: Part = Cgroup("ConstrainSwapSpace=yes");

#[rustfmt::skip]
pub(super) const TABLE: &[Spelling] = &[
    spelling("ram-up", &[Cgroup("constrainramspace = Up"), ENFORCED]),
    spelling("swap-down", &[Cgroup("ConstrainSwapSpace=DOWN"), ENFORCED]),
    spelling("cores-repeated", &[Cgroup("ConstrainCores=0\nConstrainCores=\"1\""), ENFORCED]),
    spelling("ram-exponent", &[Cgroup("AllowedRAMSpace=1.5e2"), ENFORCED]),
    spelling("ram-hex", &[Cgroup("AllowedRAMSpace=0x78"), ENFORCED]),
    spelling("ram-spaced", &[Cgroup("AllowedRAMSpace=\" +90.\""), ENFORCED]),
    spelling("swap-empty", &[Cgroup("AllowedSwapSpace=\"\""), ENFORCED]),
    spelling("swap-fraction", &[Cgroup("AllowedSwapSpace=.5"), ENFORCED]),
    spelling("swap-negative", &[Cgroup("MaxSwapPercent=-1"), ENFORCED]),
    spelling("most-ram-negative", &[Cgroup("MaxRAMPercent=-1"), ENFORCED]),
    spelling("least-ram-k", &[Cgroup("MinRAMSpace=1K"), ENFORCED]),
    spelling("swappiness-high", &[Cgroup("MemorySwappiness=UNLIMITED"), ENFORCED, SWAP]),
    spelling("swappiness-octal", &[Cgroup("MemorySwappiness=010"), ENFORCED, SWAP]),
    spelling("mountpoint-slash", &[Cgroup("CgroupMountpoint=/sys/fs/cgroup/")]),
    spelling("cgroup-retired", &[Cgroup("AllowedDevicesFile=/nowhere\nCgroupAutomount=no\nMemoryLimitThreshold=9")]),
    spelling("controllers-unknown", &[Cgroup("EnableExtraControllers=\"cpu pids\"")]).since(25, 5),
    spelling("systemd-timeout", &[Cgroup("SystemdTimeout=1k\nSignalChildrenProcesses=TRUE")]).since(24, 5),
    spelling("cgroup-wildcard", &[Cgroup("CgroupJobIdPaths=no\nInclude cgroup.d/*"), Conf("DebugFlags=glob_silence")]).since(26, 5),
    spelling("controllers-down", &[Cgroup("EnableControllers=down\nIgnoreSystemdOnFailure=1")]).since(23, 2),
    spelling("slice-quoted", &[Cgroup("CgroupSlice=\"system.slice\"")]).since(25, 11),
];
