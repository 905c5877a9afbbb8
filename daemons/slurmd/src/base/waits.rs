//! What the daemon as a whole is waiting for. systemd is told too.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::systemd;
use super::words::{Awaited, NodeWait, Time, Wait};

#[derive(Default)]
struct Board {
    /// The text is part of the key only for waits of which there can be several.
    waits: BTreeMap<(Awaited, String), NodeWait>,
    /// When the controller last accepted the node, unless it has refused it since.
    registered: Option<Time>,
}

thread_local! {
    // The first waits begin before there is a configuration.
    static BOARD: RefCell<Board> = RefCell::default();
}

/// `text` follows "waiting for". Any user may read it. A wait of the same kind keeps its start.
pub fn begin(kind: Awaited, text: impl ToString) {
    put((kind, String::new()), text);
}

pub fn end(kind: Awaited) {
    remove(&(kind, String::new()));
}

/// One of any number of its kind, which lasts as long as the result.
pub fn during(kind: Awaited, text: String) -> impl Drop {
    struct Waiting((Awaited, String));
    impl Drop for Waiting {
        fn drop(&mut self) {
            remove(&self.0);
        }
    }
    put((kind, text.clone()), &text);
    Waiting((kind, text))
}

pub fn is_on(kind: Awaited) -> bool {
    all().iter().any(|found| found.wait.is(kind))
}

fn put(key: (Awaited, String), text: impl ToString) {
    change(|board| {
        let since = board.waits.get(&key).map_or_else(Time::now, |old| old.since);
        let wait = Wait::new(key.0, text);
        board.waits.insert(key, NodeWait { wait, since });
    });
}

fn remove(key: &(Awaited, String)) {
    if BOARD.with_borrow(|board| board.waits.contains_key(key)) {
        change(|board| drop(board.waits.remove(key)));
    }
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

pub fn all() -> Vec<NodeWait> {
    let log = slurmd_log::stalled().map(|path| NodeWait {
        wait: Wait::new(Awaited::File, format_args!("{} to answer", path.display())),
        since: Time::now(),
    });
    BOARD.with_borrow(|board| board.waits.values().cloned().chain(log).collect())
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
