//! A step's CPUs and cores on one node.

use std::collections::{BTreeSet, VecDeque};

use super::demand::AcrossSockets;
use super::grant::{GrantKind, NodeGrant};
use super::refusal::{Refusal, Shortage};
use super::trial::{Size, Trial};

impl Trial<'_> {
    /// Returns the number of CPUs for which `--mem-per-cpu` counts. `of_gres` are those that
    /// `--cpus-per-gpu` gives.
    pub fn give_cpus(
        &self,
        grant: &mut NodeGrant,
        of_gres: u64,
        size: Size,
    ) -> Result<u64, Refusal> {
        let (demand, node) = (self.demand, self.node(grant.job_node));
        let tasks = u64::from(grant.tasks);
        let per_core = u64::from(node.cpus_per_core);
        let threads = self.threads_per_core().map(u64::from);
        let fewer_threads = threads.filter(|&threads| threads < per_core);

        let asked = if of_gres > 0 { (of_gres / tasks).max(1) } else { demand.cpus_per_task };
        // Tasks that may not share a core get its other threads too.
        let unit = demand.tasks_per_core.map_or(1, |n| threads.unwrap_or(per_core) / u64::from(n));
        let per_task = asked.checked_next_multiple_of(unit.max(1)).unwrap_or(u64::MAX);
        let mut needed = per_task.saturating_mul(tasks);
        if of_gres > 0 {
            grant.cpus_per_task = Some(u16::try_from(per_task).unwrap_or(u16::MAX));
            needed = if per_task == asked { needed.max(of_gres) } else { needed };
        }

        let all = u64::from(node.cpus);
        let (cpus, paid) = match fewer_threads {
            Some(threads) if demand.whole => (all, all.div_ceil(per_core) * threads),
            None if demand.whole => (all, all),
            Some(threads) if self.job.allocates_cores => {
                (needed.div_ceil(threads).saturating_mul(per_core), needed)
            }
            _ => (needed, needed),
        };
        grant.cpus = u32::try_from(cpus).map_err(|_| Shortage::Cpus.refusal())?;
        if demand.kind == GrantKind::Exclusive {
            grant.charged_cpus = u32::try_from(self.charge(cpus, per_core).min(all)).unwrap_or(0);
        }
        grant.cores = self.choose_cores(grant, needed, size)?;
        Ok(paid)
    }

    /// The job's CPUs that `cpus` of a step take up.
    fn charge(&self, cpus: u64, per_core: u64) -> u64 {
        match self.threads_per_core() {
            Some(threads)
                if self.job.allocates_threads && self.release.steps_charge_job_threads =>
            {
                let of_job = self.job.threads_per_core.map_or(per_core, u64::from);
                cpus.div_ceil(threads.into()) * of_job
            }
            _ if self.release.steps_charge_whole_cores => cpus.next_multiple_of(per_core),
            _ => cpus,
        }
    }

    /// `cpus` is 0 where the tasks' size is unknown. Each then gets a core.
    fn choose_cores(
        &self,
        grant: &NodeGrant,
        cpus: u64,
        size: Size,
    ) -> Result<Vec<usize>, Refusal> {
        let (demand, node) = (self.demand, self.node(grant.job_node));
        let taken = &self.taken(grant.job_node).cores;
        let fills_job = !demand.overcommit
            && size.cpus == self.job.total_cpus
            && !self.job.has_spare_cpus
            && demand.tasks_per_core.is_none_or(|n| Some(n) == self.job.threads_per_core);
        if fills_job {
            return taken.is_empty().then(|| node.cores.clone()).ok_or(Shortage::Cpus.refusal());
        }

        let tasks = u64::from(grant.tasks);
        let per_core = match self.uses_one_thread() || node.cpus_per_core == 1 {
            true => 1,
            false => u64::from(self.threads_per_core().unwrap_or(node.threads)),
        };
        let of_job = u64::from(node.cpus).div_ceil(per_core);
        let of_node = node.total_cores() as u64;
        let takes_all = (demand.whole || tasks == of_node && taken.is_empty())
            && tasks <= of_node * demand.tasks_per_core.map_or(per_core, u64::from);
        let count = match cpus {
            _ if takes_all => of_job,
            0 => tasks,
            _ => cpus.div_ceil(per_core),
        };
        if count > of_job && !demand.overcommit {
            return Err(Shortage::Cpus.refusal());
        }

        let in_a_row = usize::try_from(count.div_ceil(tasks)).unwrap_or(usize::MAX);
        let count = usize::try_from(count).unwrap_or(usize::MAX);
        let mut chosen = BTreeSet::new();
        for wish in self.cores_by_nearness(grant) {
            let is_free = |core: &usize| !taken.contains(core) && !chosen.contains(core);
            let order = self.across_sockets(grant, wish.into_iter().filter(is_free), in_a_row);
            let missing = count - chosen.len();
            chosen.extend(order.into_iter().take(missing));
        }
        if chosen.is_empty() || chosen.len() < count && !takes_all && !demand.overcommit {
            return Err(Shortage::Cpus.refusal());
        }
        Ok(chosen.into_iter().collect())
    }

    /// The job's cores near all of the step's devices, those near any, and then all if allowed.
    fn cores_by_nearness(&self, grant: &NodeGrant) -> Vec<Vec<usize>> {
        let node = self.node(grant.job_node);
        let mut groups = Vec::new();
        for (&pool, given) in grant.gres.iter().filter(|(_, given)| given.count > 0) {
            let of_kind = node.affinities.iter().filter(|a| a.gres_id == self.job.pools[pool].id);
            groups.extend(of_kind.filter(|affinity| {
                given.devices.is_empty() || given.devices.keys().any(|&d| affinity.devices.get(d))
            }));
        }
        if groups.is_empty() {
            return vec![node.cores.clone()];
        }
        let cores = || node.cores.iter().copied();
        let mut wishes = vec![
            cores().filter(|&core| groups.iter().all(|group| group.is_near(core))).collect(),
            cores().filter(|&core| groups.iter().any(|group| group.is_near(core))).collect(),
        ];
        if !self.job.enforces_binding {
            wishes.push(node.cores.clone());
        }
        wishes
    }

    /// Puts rising `cores` in the order in which the distribution takes them.
    fn across_sockets(
        &self,
        grant: &NodeGrant,
        cores: impl Iterator<Item = usize>,
        in_a_row: usize,
    ) -> Vec<usize> {
        let per_socket = usize::from(self.node(grant.job_node).shape.cores_per_socket);
        let mut cores: Vec<usize> = cores.collect();
        match self.demand.distribution.across_sockets {
            AcrossSockets::Block => cores,
            AcrossSockets::FullCyclic => {
                cores.sort_by_key(|core| core % per_socket);
                cores
            }
            AcrossSockets::Cyclic => {
                let mut sockets: VecDeque<&[usize]> =
                    cores.chunk_by(|a, b| a / per_socket == b / per_socket).collect();
                let mut order = Vec::with_capacity(cores.len());
                // A task that a socket cannot finish goes on in the next.
                while let Some(socket) = sockets.pop_front() {
                    let missing = in_a_row - order.len() % in_a_row;
                    let (now, later) = socket.split_at(missing.min(socket.len()));
                    order.extend(now);
                    sockets.extend((!later.is_empty()).then_some(later));
                }
                order
            }
        }
    }
}
