//! Which home a node takes. One with its name is its own. The plain one is the same for every node
//! that shares the cgroup tree, so it goes to the first, which marks it.

use rustix::fs::{XattrFlags, getxattr, setxattr};
use slurmd_link::CgroupHome;
use tracing::warn;

use super::Host;
use super::sweep::StepsByJob;
use crate::Error;
use crate::group::Group;
use crate::layout::{self, Controller};

/// The first needs CAP_SYS_ADMIN, and the second Linux 5.7. A mark lasts while its slurmd is away.
const MARKS: [&str; 2] = ["trusted.slurmd.node", "user.slurmd.node"];

/// The two forms of a home in one place.
pub struct Homes {
    named: CgroupHome,
    plain: CgroupHome,
}

impl Homes {
    pub fn new(host: &Host, home: impl Fn(Option<&str>) -> CgroupHome) -> Self {
        Self { named: home(Some(host.node)), plain: home(None) }
    }
}

/// Returns the home that `make` has made, and whether another node may have steps in it. Running
/// steps keep theirs, which may be in any of `places`. A new one is in the first.
pub async fn settle(
    host: &Host<'_>,
    places: &[Homes],
    make: impl AsyncFn(&CgroupHome) -> Result<CgroupHome, Error>,
) -> Result<(CgroupHome, bool), Error> {
    let running = StepsByJob::new(host.running);
    let is_used = |home: &&CgroupHome| {
        let is_running = |job: &Group| running.of(job).iter().any(|step| job.child(step).exists());
        layout::jobs(home).iter().any(|(_, job)| is_running(job))
    };
    // Without a mark, as under stock and earlier releases, only its steps tell whose it is.
    let is_free = |home: &CgroupHome| match owner(home) {
        Some(owner) => owner == host.node,
        None => !has_unknown_steps(home, &running),
    };
    let has_own_host = host.node == host.hostname;
    let wants_name = host.multiple_slurmd.unwrap_or(!has_own_host);

    if let Some(home) = places.iter().map(|it| &it.named).find(is_used) {
        return Ok((make(home).await?, false));
    }
    // The steps of one job have the same names on every node.
    let may_be_ours = |home: &&CgroupHome| owner(home).is_none_or(|owner| owner == host.node);
    if let Some(home) = places.iter().map(|it| &it.plain).filter(may_be_ours).find(is_used) {
        let home = make(home).await?;
        let is_likely = has_own_host || !wants_name || owner(&home).is_some();
        let is_ours =
            is_likely && is_free(&home) && claim(&home, host.node).unwrap_or(has_own_host);
        return Ok((home, !is_ours));
    }
    let Homes { named, plain } = &places[0];
    if !wants_name {
        if is_free(plain) {
            let home = make(plain).await?;
            if claim(&home, host.node).unwrap_or(has_own_host) {
                return Ok((home, false));
            }
        }
        let other = owner(plain).map_or("may be another node's".into(), |it| format!("is {it}'s"));
        let name = |home| layout::base(home, Controller::Freezer).name().to_owned();
        warn!("the cgroup {} {other}, so this node uses {}", name(plain), name(named));
    }
    Ok((make(named).await?, false))
}

/// Whether the home is now the node's. `None` where it can have no mark.
pub fn claim(home: &CgroupHome, node: &str) -> Option<bool> {
    if owner(home).is_none_or(|owner| owner == node) {
        for base in bases(home) {
            let set = |mark| setxattr(&base.0, mark, node.as_bytes(), XattrFlags::CREATE);
            // Whoever loses a race for the first hierarchy leaves the others alone.
            if MARKS.into_iter().any(|mark| set(mark).is_ok() || mark_of(&base).is_some())
                && mark_of(&base).is_some_and(|owner| owner != node)
            {
                break;
            }
        }
    }
    owner(home).map(|owner| owner == node)
}

pub fn owner(home: &CgroupHome) -> Option<String> {
    bases(home).find_map(|base| mark_of(&base))
}

fn mark_of(base: &Group) -> Option<String> {
    MARKS.into_iter().find_map(|mark| {
        let mut name = [0; 256];
        let length = getxattr(&base.0, mark, &mut name[..]).ok()?;
        Some(String::from_utf8_lossy(name.get(..length)?).into())
    })
}

fn bases(home: &CgroupHome) -> impl Iterator<Item = Group> {
    layout::hierarchies(home).iter().map(|&controller| layout::base(home, controller))
}

fn has_unknown_steps(home: &CgroupHome, running: &StepsByJob) -> bool {
    // Processes of another pid namespace show only in the events.
    let is_populated = |step: &Group| {
        !step.pids().is_empty()
            || step.read("cgroup.events").is_ok_and(|events| events.contains("populated 1"))
    };
    layout::jobs(home).iter().any(|(_, job)| {
        let known = running.of(job);
        job.children().iter().any(|step| !known.contains(step.name()) && is_populated(step))
    })
}
