//! Generic resources: what a node has, and what a job or a step was given.
//!
//! Vectors said to be per node are indexed by the position in the *job's* host list, also for a
//! step. They are either empty or `node_count` long.

use crate::codec::{Codec, Layout, fields};
use crate::{Bitmap, GresConfigFlags, Result, Text, Version};

pub(crate) const MAGIC: u32 = 0x438a_34d4;

/// The number by which records name a kind of resource, such as "gpu".
pub fn gres_id(name: &str) -> u32 {
    let shifts = [0, 8, 16, 24].into_iter().cycle();
    name.bytes().zip(shifts).fold(0, |id, (byte, shift)| id.wrapping_add(u32::from(byte) << shift))
}

/// One resource that a node registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GresConfig {
    pub count: u64,
    /// The node's number of CPUs.
    pub cpu_count: u32,
    pub flags: GresConfigFlags,
    /// [`gres_id`] of `name`.
    pub id: u32,
    /// The abstract cores near the resource, as ranges.
    pub cores: Option<Text>,
    pub links: Option<Text>,
    pub name: String,
    pub type_name: Option<Text>,
    pub unique_id: Option<Text>,
}

impl Layout for GresConfig {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        c.named("magic", |c| c.constant(MAGIC))?;
        fields!(c, self; count, cpu_count, flags, id, cores, links, name, type_name, unique_id);
        Ok(())
    }
}

/// A job's share of one resource, in a credential.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobGres {
    pub id: u32,
    pub cpus_per_gres: u16,
    pub flags: u16,
    pub per_job: u64,
    pub per_node: u64,
    pub per_socket: u64,
    pub per_task: u64,
    pub memory_per_gres: u64,
    pub tasks_per_gres: Option<u16>,
    pub total: u64,
    pub type_name: Option<Text>,
    pub node_count: u32,
    /// Per node, the amount allocated.
    pub counts: Vec<u64>,
    /// Per node, the devices allocated.
    pub devices: Vec<Option<Bitmap>>,
    /// Per node, the amount of a shared resource on each device; from 23.11.
    pub shares: Vec<Vec<u64>>,
    /// The part of `devices` that steps use. Only the controller's state has these three.
    pub step_devices: Vec<Option<Bitmap>>,
    pub step_counts: Vec<u64>,
    pub step_shares: Vec<Vec<u64>>,
}

impl Layout for JobGres {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        c.named("magic", |c| c.constant(MAGIC))?;
        fields!(c, self;
            id, cpus_per_gres, flags, per_job, per_node, per_socket, per_task, memory_per_gres,
            tasks_per_gres, total, type_name, node_count,
            counts => |c, counts| c.node_counts(counts, self.node_count),
            devices => |c, devices| c.per_node(devices, self.node_count),
            shares since V23_11 => |c, shares| c.node_shares(shares, self.node_count),
            step_devices => |c, devices| c.per_node(devices, self.node_count),
            step_counts => |c, counts| c.per_node(counts, self.node_count),
            step_shares since V23_11 => |c, shares| c.node_shares(shares, self.node_count),
        );
        Ok(())
    }
}

/// A step's share of one resource, in a credential.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepGres {
    pub id: u32,
    pub cpus_per_gres: u16,
    pub flags: u16,
    pub per_step: u64,
    pub per_node: u64,
    pub per_socket: u64,
    pub per_task: u64,
    pub memory_per_gres: u64,
    pub total: u64,
    pub type_name: Option<Text>,
    pub node_count: u32,
    pub nodes_in_use: Option<Bitmap>,
    /// Per node, the amount allocated.
    pub counts: Vec<u64>,
    /// Per node, the devices allocated.
    pub devices: Vec<Option<Bitmap>>,
    /// Per node, the amount of a shared resource on each device; from 23.11.
    pub shares: Vec<Vec<u64>>,
}

impl Layout for StepGres {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        c.named("magic", |c| c.constant(MAGIC))?;
        fields!(c, self;
            id, cpus_per_gres, flags, per_step, per_node, per_socket, per_task, memory_per_gres,
            total, type_name since V24_05, node_count, nodes_in_use,
            counts => |c, counts| c.node_counts(counts, self.node_count),
            devices => |c, devices| c.per_node(devices, self.node_count),
            shares since V23_11 => |c, shares| c.node_shares(shares, self.node_count),
        );
        Ok(())
    }
}

/// A job's share of one resource, for the environment of its prolog and epilog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrologGres {
    pub id: u32,
    pub node_count: u32,
    /// Per node, the amount allocated.
    pub counts: Vec<u64>,
    /// Per node, the devices allocated.
    pub devices: Vec<Option<Bitmap>>,
}

impl Layout for PrologGres {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        c.named("magic", |c| c.constant(MAGIC))?;
        fields!(c, self;
            id, node_count,
            counts => |c, counts| c.node_counts(counts, self.node_count),
            devices => |c, devices| c.per_node(devices, self.node_count),
        );
        Ok(())
    }
}

impl Codec<'_> {
    pub(crate) fn prolog_gres(&mut self, gres: &mut Vec<PrologGres>) -> Result<()> {
        if self.version >= Version::V25_05 { self.list(gres) } else { self.short_array(gres) }
    }

    /// The size of a blob and the blob, which starts with a version that changes nothing in it.
    pub(crate) fn gres_config(&mut self, gres: &mut Vec<GresConfig>) -> Result<()> {
        self.measured(size_of::<u32>(), |c| {
            c.measured(0, |c| {
                c.pass(c.version.to_wire())?;
                c.short_array(gres)
            })
        })
    }

    fn node_counts(&mut self, counts: &mut Vec<u64>, nodes: u32) -> Result<()> {
        if self.pass(!counts.is_empty())? { self.array_of(counts, nodes as usize) } else { Ok(()) }
    }

    fn per_node<T: Layout + Default>(&mut self, items: &mut Vec<T>, nodes: u32) -> Result<()> {
        if self.pass(!items.is_empty())? { self.items(items, nodes as usize) } else { Ok(()) }
    }

    fn node_shares(&mut self, shares: &mut Vec<Vec<u64>>, nodes: u32) -> Result<()> {
        self.items_with(shares, nodes as usize, |c, node| {
            if c.pass(!node.is_empty())? { c.value(node) } else { Ok(()) }
        })?;
        if shares.iter().all(Vec::is_empty) {
            *shares = Vec::new();
        }
        Ok(())
    }
}
