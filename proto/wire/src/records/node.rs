//! A node of the job.

use crate::codec::{Codec, Layout, fields, layout};
use crate::gres::MAGIC;
use crate::{Bitmap, GresConfigFlags, Result, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRecord {
    pub name: String,
    /// `NodeAddr`.
    pub address: String,
    pub hostname: String,
    pub port: u16,
    /// The version that its slurmd registered with.
    pub version: Option<Version>,
    /// See [`node_state`](crate::node_state).
    pub state: u32,
    pub features: Option<Text>,
    pub active_features: Option<Text>,
    /// The node's `CpuBind`, as [`CpuBindFlags`](crate::CpuBindFlags).
    pub cpu_bind: u32,
    pub cpus: u16,
    pub boards: u16,
    /// On all boards.
    pub sockets: u16,
    pub cores_per_socket: u16,
    pub threads_per_core: u16,
    /// The CPUs that Slurm counts for a core: 1 where `cpus` is the number of cores.
    pub cpus_per_core: u16,
    pub core_spec_count: u16,
    pub cpu_spec_list: Option<Text>,
    /// In MiB, as is `memory_spec`.
    pub real_memory: u64,
    /// From 24.11.
    pub memory_spec: u64,
    /// `RestrictedCoresPerGPU`.
    pub cores_per_gpu: u16,
    /// The cores that are *not* kept for GPUs.
    pub gpu_spec_cores: Option<Bitmap>,
    /// The `Gres` of its line in slurm.conf.
    pub gres_line: Option<Text>,
    pub gres: Vec<NodeGres>,
}
layout!(NodeRecord:
    "8" since V25_05, "s" since V24_11, address, name, hostname, "sss", features, active_features,
    gres_line, "ss", cpu_spec_list, "4", state, cpu_bind, "4" since V26_05, cpus, boards,
    "2" since V25_05, sockets, cores_per_socket, core_spec_count, memory_spec since V24_11,
    threads_per_core, real_memory, cores_per_gpu, gpu_spec_cores, "4", "s" since V25_05,
    "s" since V25_11 until V25_11, "4888888", "s" since V25_11, port, "s" since V26_05, version,
    cpus_per_core, "s", gres => Codec::short_array, "4",
);

/// All that a node has of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeGres {
    /// [`gres_id`](crate::gres_id) of its name.
    pub id: u32,
    pub flags: GresConfigFlags,
    pub count: u64,
    /// The number of bits in bitmaps of its devices.
    pub device_count: u16,
    pub topology: Vec<GresTopology>,
}

/// Devices of one type that are near the same cores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GresTopology {
    /// None if they are near all.
    pub cores: Option<Bitmap>,
    pub devices: Option<Bitmap>,
    /// The cores that are kept for them.
    pub restricted_cores: Option<Bitmap>,
    pub allocated: u64,
    pub count: u64,
    pub type_id: u32,
    /// Empty without a type.
    pub type_name: Text,
}
layout!(GresTopology: cores, devices, restricted_cores);

impl Layout for NodeGres {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        c.named("magic", |c| c.constant(MAGIC))?;
        fields!(c, self; id, flags, count, device_count, topology => Codec::short_array);
        c.named("topology", |c| {
            c.column(&mut self.topology, |group| &mut group.allocated)?;
            c.column(&mut self.topology, |group| &mut group.count)?;
            c.column(&mut self.topology, |group| &mut group.type_id)?;
            c.column(&mut self.topology, |group| &mut group.type_name)
        })
    }
}

impl Codec<'_> {
    /// An array that holds one field of each row.
    fn column<R, T: Layout>(&mut self, rows: &mut [R], field: fn(&mut R) -> &mut T) -> Result<()> {
        let found = self.count32(rows.len())?;
        self.expect(rows.len() as u64, found as u64)?;
        rows.iter_mut().try_for_each(|row| self.value(field(row)))
    }
}
