use slurmd_link::{Command, JobRecord, PrologState, Role};
use slurmd_wire::{Message, ReturnCode, job_state};

use crate::base::programs;
use crate::testing::{TestNode, on_thread};

#[test]
fn an_epilog_that_failed_unwatched_drains_the_node_before_its_report() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        node.leave_work(1, 7, Role::Epilog, Some(256));
        node.start().await;
        let code = node.controller.hears(|message| match message {
            Message::EpilogComplete(done) => Some(done.return_code),
            _ => None,
        });
        assert_eq!(code.await, ReturnCode::EPILOG_FAILED);
        assert_eq!(node.controller.told(), ["REQUEST_UPDATE_NODE", "MESSAGE_EPILOG_COMPLETE"]);
        let reason = node.controller.reason.take().unwrap();
        assert_eq!(reason, "Epilog error: job 7: it failed with wait status 256");
    });
}

#[test]
fn a_stepd_that_is_rejoined_gets_the_stored_suspension() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        let mut commands = node.leave_running(1, 7);
        node.spool()
            .store(&7, &JobRecord { job: 7, suspended: Some(true), ..Default::default() })
            .unwrap();
        let jobs = node.start().await.jobs;
        commands.wait_for(|told| told.contains(&Command::Suspend)).await.unwrap();
        jobs.order_suspension(7, false);
        commands.wait_for(|told| told.last() == Some(&Command::Resume)).await.unwrap();
        assert_eq!(node.spool().load::<JobRecord>(&7).unwrap().unwrap().suspended, Some(false));
    });
}

#[test]
fn a_node_whose_stepd_dies_at_once_drains_and_gives_the_job_back_unheld() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        // It collects the whole process's children, so no other test may have one.
        tokio::task::spawn_local(programs::reaper().unwrap());
        node.leave_work(1, 7, Role::Batch, None);
        let record =
            JobRecord { job: 7, issued: 100, prolog: PrologState::Passed, ..Default::default() };
        node.spool().store(&7, &record).unwrap();
        node.start().await;
        let requeued = node.controller.hears(|message| match message {
            Message::JobRequeue(request) => Some((request.job_id.job, request.flags)),
            _ => None,
        });
        assert_eq!(requeued.await, (7, job_state::PENDING));
        let reason = node.controller.reason.take().unwrap();
        assert_eq!(
            reason,
            "slurmstepd cannot start: its slurmstepd has died with exit code 1 at once"
        );
        assert_eq!(node.spool().survey().unwrap().works, [].into());
    });
}
