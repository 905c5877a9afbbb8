use slurmd_link::{NodeRecord, Role};

use super::*;
use crate::testing::{TestNode, on_thread};

fn running(job: u32) -> JobRecord {
    JobRecord { job, issued: 100, prolog: PrologState::Passed, ..Default::default() }
}

#[test]
fn a_damaged_record_lets_a_running_job_go_on_and_no_other_start() {
    on_thread(async {
        let node = TestNode::new("Prolog=/bin/true", "").await;
        let _stepd = node.leave_running(1, 7);
        node.leave_work(2, 8, Role::Batch, None);
        for name in ["7.job", "8.job", "9.job"] {
            fs::write(node.spool().directory().join(name), "damaged").unwrap();
        }
        let table = node.start().await.jobs.table();
        let state = |job| table.get(job).map(|job| (job.record().prolog, job.has_works())).unwrap();
        use PrologState::{Failed, NotAsked, Passed};
        assert_eq!([7, 8, 9].map(state), [(Passed, true), (Failed, false), (NotAsked, false)]);
    });
}

#[test]
fn after_a_reboot_nothing_starts_and_old_credentials_are_void() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        let before =
            NodeRecord { boot: "another".into(), clock_offset: Some(0), ..Default::default() };
        node.spool().store(&Store::NODE_KEY.to_owned(), &before).unwrap();
        node.spool().store(&7, &running(7)).unwrap();
        node.leave_work(1, 7, Role::Batch, None);
        let daemon = node.start().await;
        assert_eq!(node.spool().survey().unwrap().works, [].into());
        assert!(!daemon.jobs.table().get(7).unwrap().has_live_run());
        assert!((daemon.store.now() - slurmd_sys::unix_milliseconds()).abs() < 60_000);
    });
}

#[test]
fn deadlines_keep_their_clock_within_a_boot() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        Store::new(node.spool()).change_node(|record| record.clock_offset = Some(0));
        let store = node.start().await.store;
        assert!(store.now() <= Store::uptime());
    });
}

#[test]
fn a_dead_stock_stepd_s_socket_goes_and_a_live_one_is_taken_up() {
    on_thread(async {
        let node = TestNode::new("", "").await;
        let setup = node.start().await.config.setup();
        let [live, dead] = [7, 8].map(|job| {
            slurmd_step_socket::socket_path(&setup.spool_dir, "n1", StepId::new(job, 0))
        });
        let _listener = tokio::net::UnixListener::bind(live).unwrap();
        fs::write(&dead, "").unwrap();
        assert_eq!(unknown_steps(&setup, Vec::new()).await, [StepId::new(7, 0)]);
        assert!(!dead.exists());
    });
}
