use std::cell::RefCell;

use slurmd_link::{DrainCause, NodeRecord, Process};
use slurmd_sys::processes::Status;
use slurmd_wire::{Message, ReturnCode, StepId};
use tokio::task::spawn_local;

use super::Occupants;
use crate::base::words::Awaited;
use crate::base::{Store, waits};
use crate::testing::{TestNode, on_thread, until};

#[derive(Default)]
struct Steps(RefCell<Vec<StepId>>);

impl Occupants for Steps {
    fn step_ids(&self) -> Vec<StepId> {
        self.0.borrow().clone()
    }

    fn is_live(&self, _: u32) -> bool {
        true
    }
}

#[test]
fn a_registration_that_has_waited_lists_the_steps_of_the_moment() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        let (uplink, steps) = (node.start().await.uplink, Steps::default());
        node.controller.is_away.set(true);
        let come_back = async {
            until(|| waits::is_on(Awaited::Controller)).await;
            steps.0.borrow_mut().push(StepId::new(7, 0));
            node.controller.is_away.set(false);
        };
        tokio::join!(uplink.register(&steps, ReturnCode::SUCCESS), come_back);
        let listed = node.controller.hears(|message| match message {
            Message::Registration(registration) => Some(registration.steps.clone()),
            _ => None,
        });
        assert_eq!(listed.await, [StepId::new(7, 0)]);
        assert!(!waits::is_on(Awaited::Controller));
    });
}

#[test]
fn a_drain_outlasts_its_slurmd_and_the_controller_s_absence() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        node.controller.is_away.set(true);
        // Its tasks end with it.
        let first = tokio::task::LocalSet::new();
        first
            .run_until(async { node.start().await.uplink.drains.add(DrainCause::Spool, "ours") })
            .await;
        drop(first);
        let uplink = node.start().await.uplink;
        until(|| node.controller.hang_ups.get() > 0).await;
        node.controller.is_away.set(false);
        uplink.drains.all_sent().await;
        assert_eq!(node.controller.reason.borrow().as_deref(), Some("ours"));
    });
}

#[test]
fn another_s_reason_is_neither_replaced_nor_resumed() {
    for (before, after) in [(None, None), (Some("fan"), Some("fan"))] {
        on_thread(async {
            let node = TestNode::new("", "auto_resume").await;
            node.controller.reason.replace(before.map(Into::into));
            let daemon = node.start().await;
            daemon.uplink.drains.add(DrainCause::Processes(Vec::new()), "Kill task failed");
            spawn_local(daemon.node.watch_drains());
            until(|| !daemon.uplink.drains.any(|_| true)).await;
            assert_eq!(node.controller.reason.borrow().as_deref(), after);
            assert_eq!(node.controller.told().len(), if before.is_none() { 2 } else { 0 });
        });
    }
}

#[test]
fn a_process_that_lives_keeps_the_node_drained_also_after_a_reboot() {
    on_thread(async {
        let node = TestNode::new("", "auto_resume").await;
        let before = NodeRecord { boot: "another".into(), ..Default::default() };
        node.spool().store(&Store::NODE_KEY.to_owned(), &before).unwrap();
        let daemon = node.start().await;
        let Status { pid, start_ticks, .. } = Status::of(std::process::id()).unwrap();
        daemon.uplink.drains.add(DrainCause::Processes(vec![Process { pid, start_ticks }]), "ours");
        spawn_local(daemon.node.watch_drains());
        until(|| waits::is_on(Awaited::Repair)).await;
        assert_eq!(node.controller.reason.borrow().as_deref(), Some("ours"));
    });
}

#[test]
fn a_node_stays_drained_without_the_option_or_after_a_failed_script() {
    for (parameters, script_failed, shown) in
        [("", false, Awaited::Resume), ("auto_resume", true, Awaited::Repair)]
    {
        on_thread(async {
            let node = TestNode::new("", parameters).await;
            let daemon = node.start().await;
            daemon.uplink.drains.add(DrainCause::Processes(Vec::new()), "Kill task failed");
            if script_failed {
                daemon.uplink.drains.add(DrainCause::Lasting, "Epilog error");
            }
            spawn_local(daemon.node.watch_drains());
            until(|| waits::is_on(shown)).await;
            assert_eq!(node.controller.reason.borrow().as_deref(), Some("Kill task failed"));
        });
    }
}
