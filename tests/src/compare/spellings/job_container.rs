//! job_container.conf.

use super::Part::{self, *};
use super::{Spelling, spelling};

const TMPFS: Part = Conf("JobContainerType=job_container/tmpfs");
const CONTAIN: Part = Conf("PrologFlags=Contain");
const INIT: Part = File("init", "#!/bin/sh\ntouch /var/ran/init");

const fn file(text: &'static str) -> Part {
    File("job_container.conf", text)
}

#[rustfmt::skip]
pub(super) const TABLE: &[Spelling] = &[
    spelling("base-slash", &[TMPFS, CONTAIN, INIT,
        file("nodename=n[1 basepath=/nowhere\nnodename=n1 basepath=/var/scratch/%n/ autobasepath=UP initscript=/etc/slurm/init")]),
    spelling("base-none", &[TMPFS, CONTAIN, file("BasePath=/var/scratch\nNodeName=n1 BasePath=None/")]).since(23, 2),
    spelling("dirs-in-base", &[TMPFS, CONTAIN, file("BasePath=/var/scratch Dirs=,/var/tmp,/var/scratch/own")]).since(23, 2),
    spelling("dirs-empty", &[TMPFS, CONTAIN, file("Dirs=/tmp\nBasePath=/var/scratch Dirs=\"\"")]).since(23, 2),
    spelling("epilog-relative", &[TMPFS, CONTAIN, INIT, file("BasePath=/var/scratch CloneNSEpilog=init CloneNSEpilog_Wait=1k")]).since(24, 11),
    spelling("namespace-type", &[Conf("NamespaceType=namespace/tmpfs"), Conf("JobContainerType=job_container/none"), CONTAIN, INIT,
        file("Shared=Up\nEntireStepInNS=1\nBasePath=/var//scratch Dirs=/tmp/,/dev/shm CloneNSScript=/etc/slurm/init CloneNSScript_Wait=UNLIMITED")]).since(25, 11),
    spelling("base-unset", &[TMPFS, CONTAIN, file("AutoBasePath=no")]).since(23, 2),
    spelling("base-missing", &[TMPFS, CONTAIN, Alone, file("BasePath=/nowhere")]),
    spelling("base-relative", &[TMPFS, CONTAIN, Alone, file("AutoBasePath=true\nBasePath=nowhere")]),
    spelling("init-relative", &[TMPFS, CONTAIN, Alone, INIT, file("BasePath=/var/scratch InitScript=init")]),
    spelling("dirs-relative", &[TMPFS, CONTAIN, Alone, file("BasePath=/var/scratch Dirs=/tmp,nowhere")]).since(23, 2),
];
