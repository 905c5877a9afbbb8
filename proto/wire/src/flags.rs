//! Flag words. Bits without a name here are kept as they came.

use crate::Result;
use crate::codec::{Codec, Layout};

macro_rules! flag_words {
    ($($(#[$doc:meta])* $name:ident: $word:ty { $($flags:tt)+ })+) => {$(
        bitflags::bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name: $word { $($flags)+ }
        }

        impl Layout for $name {
            fn layout(&mut self, c: &mut Codec) -> Result<()> {
                *self = Self::from_bits_retain(c.pass(self.bits())?);
                Ok(())
            }
        }
    )+};
}

flag_words! {
    HeaderFlags: u16 {
        const GLOBAL_AUTH_KEY = 0x01;
        /// Relays go by `BcastAddr`.
        const BROADCAST_NETWORK = 0x10;
        /// The reply may come without an auth block; from 23.02.
        const NO_AUTH = 0x40;
        /// The forwarding part has a `net_cred`; from 23.11.
        const PACK_ADDRESSES = 0x80;
    }

    RegistrationFlags: u16 {
        const CONFIGLESS = 0x1;
        /// Asks for a registration response in place of a return code.
        const WANT_RESPONSE = 0x2;
    }

    RebootFlags: u16 {
        const ASAP = 0x1;
        const FORCE = 0x2;
    }

    ConfigRequestFlags: u32 {
        const SLURMD = 0x1;
        const SACKD = 0x2;
    }

    LaunchFlags: u32 {
        const PARALLEL_DEBUG = 0x0001;
        const MULTI_PROG = 0x0002;
        const PTY = 0x0004;
        const BUFFERED_IO = 0x0008;
        const LABEL_IO = 0x0010;
        const EXTERNAL_LAUNCHER = 0x0020;
        const NO_ALLOC = 0x0040;
        const OVERCOMMIT = 0x0080;
        const NO_SIGNAL_FAIL = 0x0100;
        const GRES_ALLOW_TASK_SHARING = 0x0200;
        const WAIT_FOR_CHILDREN = 0x0400;
        const KILL_ON_BAD_EXIT = 0x0800;
        const LOCAL_IO = 0x1000;
    }

    StepFlags: u32 {
        /// Its CPUs are not shared with other steps.
        const EXCLUSIVE = 0x0001;
        /// It outlives the failure of a node.
        const NO_KILL = 0x0002;
        const OVERCOMMIT = 0x0004;
        const WHOLE = 0x0008;
        const INTERACTIVE = 0x0010;
        /// `--mem=0`: it may use all of the job's memory, and reserves none.
        const MEM_ZERO = 0x0020;
        /// `--overlap`: it reserves nothing.
        const OVERLAP_FORCE = 0x0040;
        const NO_SIGNAL_FAIL = 0x0080;
        const EXTERNAL_LAUNCHER = 0x0100;
        const GRES_ALLOW_TASK_SHARING = 0x0200;
        const WAIT_FOR_CHILDREN = 0x0400;
        const KILL_ON_BAD_EXIT = 0x0800;
        const ASYNC = 0x1000;
    }

    JobFlags: u64 {
        const GRES_ENFORCE_BIND = 1 << 4;
        const TASK_COUNT_SET = 1 << 14;
        const CPUS_PER_TASK_SET = 1 << 15;
        const GRES_DISABLE_BIND = 1 << 19;
        const MEMORY_SET = 1 << 23;
        const EXTERNAL = 1 << 24;
        const GRES_ONE_TASK_PER_SHARING = 1 << 38;
        const GRES_MULTIPLE_TASKS_PER_SHARING = 1 << 39;
        const GRES_ALLOW_TASK_SHARING = 1 << 40;
        const STEPMGR_ENABLED = 1 << 41;
        const EXPEDITED_REQUEUE = 1 << 45;
    }

    KillFlags: u16 {
        /// Only the batch script's shell.
        const BATCH = 0x0001;
        const ARRAY_TASK = 0x0002;
        /// Every step but the batch step.
        const STEPS_ONLY = 0x0004;
        /// Every step, and all processes of the batch step.
        const FULL_JOB = 0x0008;
        const FEDERATION_REQUEUE = 0x0010;
        const HURRY = 0x0020;
        const OUT_OF_MEMORY = 0x0040;
        const NO_SIBLINGS = 0x0080;
        const RESERVATION = 0x0100;
        const NO_SIGNAL_FAIL = 0x0400;
        /// From 25.05.
        const FAIL_JOB = 0x2000;
    }

    CpuBindFlags: u16 {
        const VERBOSE = 0x0001;
        const TO_THREADS = 0x0002;
        const TO_CORES = 0x0004;
        const TO_SOCKETS = 0x0008;
        const TO_LDOMS = 0x0010;
        const NONE = 0x0020;
        /// Up to 24.05.
        const RANK = 0x0040;
        const MAP = 0x0080;
        const MASK = 0x0100;
        const LDOM_RANK = 0x0200;
        const LDOM_MAP = 0x0400;
        const LDOM_MASK = 0x0800;
        const ONE_THREAD_PER_CORE = 0x2000;
        const AUTO_TO_THREADS = 0x4000;
    }

    MemoryBindFlags: u16 {
        const VERBOSE = 0x01;
        const NONE = 0x02;
        const RANK = 0x04;
        const MAP = 0x08;
        const MASK = 0x10;
        const LOCAL = 0x20;
        const SORT = 0x40;
        const PREFER = 0x80;
    }

    AcceleratorBindFlags: u16 {
        const VERBOSE = 0x1;
        const CLOSEST_GPU = 0x2;
        const CLOSEST_NIC = 0x8;
    }

    BroadcastFlags: u16 {
        const FORCE = 0x1;
        const LAST_BLOCK = 0x2;
        const LIBRARY = 0x4;
        /// Its libraries follow.
        const EXECUTABLE = 0x8;
    }

    /// The nodes on which X11 is forwarded.
    X11Flags: u16 {
        const ALL = 0x1;
        const BATCH = 0x2;
        const FIRST = 0x4;
        const LAST = 0x8;
    }

    GresConfigFlags: u32 {
        const HAS_MULTIPLE_FILES = 0x0001;
        const HAS_FILE = 0x0002;
        const HAS_TYPE = 0x0004;
        const COUNT_ONLY = 0x0008;
        const LOADED = 0x0010;
        const ENV_NVML = 0x0020;
        const ENV_RSMI = 0x0040;
        const ENV_OPENCL = 0x0080;
        const ENV_DEFAULT = 0x0100;
        const SHARED = 0x0200;
        const ONE_SHARING = 0x0400;
        const ENV_ONEAPI = 0x0800;
        const EXPLICIT = 0x1000;
    }
}
