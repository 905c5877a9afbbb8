//! A step's socket in the spool directory is called `<node>_<job>.<step>[.<het component>]`.

use crate::StepId;

pub fn socket_name(node: &str, id: StepId) -> String {
    let StepId { job, step, het_component, .. } = id;
    match het_component {
        Some(component) => format!("{node}_{job}.{step}.{component}"),
        None => format!("{node}_{job}.{step}"),
    }
}

/// The step whose socket on `node` is called `name`. Nodes may share a spool directory, and one's
/// name may begin with another's.
pub fn parse_socket_name(node: &str, name: &str) -> Option<StepId> {
    let mut numbers = name.strip_prefix(node)?.strip_prefix('_')?.split('.').map(str::parse);
    let id = StepId::new(numbers.next()?.ok()?, numbers.next()?.ok()?);
    let id = StepId { het_component: numbers.next().transpose().ok()?, ..id };
    // With a sign, a leading zero or a further part, the id would not lead back to this file.
    (socket_name(node, id) == name).then_some(id)
}
