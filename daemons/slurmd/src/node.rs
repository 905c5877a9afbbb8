//! The state that all of slurmd's tasks share. They run on one thread, and hold no borrow across an await.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use slurmd_auth::Authenticator;
use slurmd_link::{NodeRecord, Settings, Spool};
use slurmd_log::RateLimit;
use slurmd_release::Release;
use slurmd_rpc::Client;
use slurmd_wire::Version;
use tokio::sync::{Notify, watch};
use tracing::error;

use crate::cli::Cli;
use crate::configless::Source;
use crate::controller::Uplink;
use crate::facilities::Facilities;
use crate::features::Features;
use crate::job::Jobs;
use crate::programs::Program;
use crate::sack::Sack;
use crate::setup::Setup;

/// The key of the node's own record in the spool.
pub const RECORD_KEY: &str = "this";

pub struct Node {
    pub cli: Cli,
    /// Where slurmd was started, which relative paths refer to.
    pub start_folder: PathBuf,
    pub started: i64,
    /// Stands in for the boot time, after `-b` or a change of features that needed no reboot.
    pub rebooted: Cell<Option<i64>>,
    pub source: Source,
    pub features: RefCell<Features>,
    pub setup: RefCell<Arc<Setup>>,
    pub facilities: RefCell<Rc<Facilities>>,
    /// Every stepd is sent each new value.
    pub settings: watch::Sender<Settings>,
    pub record: RefCell<NodeRecord>,
    pub spool: Spool,
    pub auth: Authenticator,
    pub sack: Sack,
    pub client: Client,
    pub uplink: Uplink,
    pub stepd: Program,
    pub broadcasts: crate::broadcast::Broadcasts,
    pub jobs: RefCell<Jobs>,
    pub timelines: RefCell<crate::status::Timelines>,
    pub totals: OnceCell<crate::http::metrics::Totals>,
    /// Something about some job has changed.
    pub job_news: watch::Sender<()>,
    /// The process is about to exit or to execute another slurmd, so requests must stop waiting.
    pub leaving: watch::Sender<bool>,
    pub reconfigure_asked: Notify,
    pub reboot_asked: Notify,
    pub shutdown_asked: Notify,
    /// For every line that a peer can cause at will.
    pub complaints: RateLimit,
}

impl Node {
    pub fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.borrow())
    }

    pub fn facilities(&self) -> Rc<Facilities> {
        Rc::clone(&self.facilities.borrow())
    }

    pub fn name(&self) -> String {
        self.setup.borrow().node.name.clone()
    }

    /// The release whose behaviour users see: the controller's, or `guess` until that is known.
    pub fn release(&self, guess: Version) -> Release {
        let remembered = self.remembered_version();
        Release::new(
            self.uplink.controller.version().or(remembered).unwrap_or(guess).max(Version::OLDEST),
        )
    }

    /// The protocol last agreed with the controller, also by an earlier slurmd.
    pub fn remembered_version(&self) -> Option<Version> {
        Version::from_wire(self.record.borrow().protocol?).ok()
    }

    /// Leads with the release, since that is what sites' tools compare.
    pub fn version_text(&self, guess: Version) -> String {
        format!("{}.0-rs{}", self.release(guess).version, env!("CARGO_PKG_VERSION"))
    }

    pub fn store_record(&self) {
        if let Err(cause) = self.spool.store(&RECORD_KEY.to_owned(), &*self.record.borrow()) {
            error!("{cause}");
        }
    }

    pub async fn until_leaving(&self) {
        let _ = self.leaving.subscribe().wait_for(|leaving| *leaving).await;
    }
}
