//! What the daemon as a whole is waiting for. systemd is told too.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::report::{Awaited, NodeWait, Time, Wait};
use crate::systemd;

#[derive(Default)]
struct Board {
    waits: BTreeMap<Awaited, NodeWait>,
    /// When the controller last accepted the node, unless it has refused it since.
    registered: Option<Time>,
}

thread_local! {
    // The first waits begin before there is a `Node`.
    static BOARD: RefCell<Board> = RefCell::default();
}

/// `text` follows "waiting for". Any user may read it. A wait of the same kind keeps its start.
pub fn begin(kind: Awaited, text: impl ToString) {
    change(|board| {
        let since = board.waits.get(&kind).map_or_else(Time::now, |old| old.since);
        board.waits.insert(kind, NodeWait { wait: Wait::new(kind, text), since });
    });
}

pub fn end(kind: Awaited) {
    if is_on(kind) {
        change(|board| drop(board.waits.remove(&kind)));
    }
}

pub fn is_on(kind: Awaited) -> bool {
    BOARD.with_borrow(|board| board.waits.contains_key(&kind))
}

/// The controller has answered a registration, with `trouble` unless it accepted it.
pub fn note_registration(trouble: Option<&str>) {
    change(|board| board.registered = trouble.is_none().then(Time::now));
    match trouble {
        Some(why) => {
            begin(Awaited::Registration, format_args!("the controller to accept the node: {why}"))
        }
        None => end(Awaited::Registration),
    }
}

pub fn registered() -> Option<Time> {
    BOARD.with_borrow(|board| board.registered)
}

pub(super) fn all() -> Vec<NodeWait> {
    BOARD.with_borrow(|board| board.waits.values().cloned().collect())
}

fn change(edit: impl FnOnce(&mut Board)) {
    BOARD.with_borrow_mut(|board| {
        edit(board);
        let texts: Vec<_> = board.waits.values().map(|found| found.wait.text.as_str()).collect();
        systemd::status(&match (texts.is_empty(), board.registered) {
            (false, _) => format!("Waiting for {}", texts.join("; and for ")),
            (true, Some(_)) => "Registered".into(),
            (true, None) => "Not registered yet".into(),
        });
    });
}
