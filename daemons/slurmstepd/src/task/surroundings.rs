//! What every process of a step is put inside of: its cgroups, its PAM session, its job's mounts.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::os::fd::AsFd;

use slurmd_cgroup::StepCgroups;
use slurmd_link::{Namespace, Step};
use slurmd_namespace::Session;
use slurmd_sys::child::Child;
use slurmd_sys::inheritance::Inheritance;
use slurmd_sys::mounts;
use tracing::error;

pub struct Surroundings {
    pub cgroups: Option<StepCgroups>,
    /// The variables that lead to its X11 display.
    pub display: OnceCell<Vec<slurmd_link::Variable>>,
    namespace: Option<Namespace>,
    is_extern: bool,
    session: OnceCell<Session>,
    legacy: RefCell<Legacy>,
    /// What SPANK plugins have done to the step's variables.
    pub plugin_variables: RefCell<Vec<slurmd_spank::Change>>,
}

/// Where a new process gets its limits, and mounts other than the job's, from.
enum Legacy {
    Session,
    /// Their process is inside the session.
    Plugins(Inheritance),
    /// This is that process, or its child.
    Parent,
}

impl Surroundings {
    /// Touches nothing yet.
    pub fn new(step: &Step) -> Self {
        Self {
            cgroups: step.cgroups.clone().map(StepCgroups::new),
            display: OnceCell::new(),
            namespace: step.namespace.clone(),
            is_extern: step.container.is_some(),
            session: OnceCell::new(),
            legacy: Legacy::Session.into(),
            plugin_variables: RefCell::default(),
        }
    }

    /// A failure here is the node's fault.
    pub async fn build(&self, step: &Step) -> io::Result<()> {
        if let Some(namespace) = self.namespace.as_ref().filter(|_| step.container.is_some()) {
            slurmd_namespace::create(namespace).await?;
        }
        self.cgroups.iter().try_for_each(StepCgroups::create).map_err(io::Error::other)
    }

    pub async fn open_session(&self, step: &Step, hostname: &str) -> io::Result<()> {
        if step.pam.is_some() {
            let _ = self.session.set(Session::open(&step.user, hostname).await?);
        }
        Ok(())
    }

    /// The cgroups, where they say what belongs to the step.
    pub fn tracker(&self) -> Option<&StepCgroups> {
        self.cgroups.as_ref().filter(|cgroups| cgroups.is_tracking())
    }

    /// For a forked child that is still root, and still has its parent's descriptors.
    pub fn enter(&self, child: &Child, task: Option<usize>) -> io::Result<()> {
        self.enter_with(child, task, self.namespace.as_ref())
    }

    /// The same for the child that opens the step's files, which must not reach a denied device.
    pub fn enter_to_open_files(&self, child: &Child) -> io::Result<()> {
        self.enter_with(
            child,
            None,
            self.namespace.as_ref().filter(|namespace| namespace.whole_step),
        )
    }

    fn enter_with(
        &self,
        child: &Child,
        task: Option<usize>,
        namespace: Option<&Namespace>,
    ) -> io::Result<()> {
        self.enter_cgroups(task)?;
        self.inherit(child, namespace)
    }

    /// For a child that must see the tasks' files, but is not to be confined or killed with them.
    pub fn enter_mounts(&self, child: &Child) -> io::Result<()> {
        self.inherit(child, self.namespace.as_ref())
    }

    fn inherit(&self, child: &Child, namespace: Option<&Namespace>) -> io::Result<()> {
        match &*self.legacy.borrow() {
            Legacy::Session => {
                self.session.get().iter().try_for_each(|session| session.enter(child))?
            }
            Legacy::Plugins(inheritance) => inheritance.take_on(child)?,
            Legacy::Parent => {}
        }
        // From inside, the way in cannot be opened.
        let namespace = namespace.filter(|_| !self.plugins_are_inside());
        Ok(namespace.iter().try_for_each(|namespace| slurmd_namespace::join(child, namespace))?)
    }

    /// Whether this process has the job's mounts from the plugins' process, under `EntireStepInNS`.
    fn plugins_are_inside(&self) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| namespace.whole_step)
            && !self.is_extern
            && !matches!(*self.legacy.borrow(), Legacy::Session)
    }

    /// Plugins stay outside the job's cgroups, as the slurmstepd does.
    pub fn enter_to_host_plugins(&self, child: &Child) -> io::Result<()> {
        let whole = |namespace: &&Namespace| namespace.whole_step && !self.is_extern;
        self.inherit(child, self.namespace.as_ref().filter(whole))?;
        self.legacy.replace(Legacy::Parent);
        Ok(())
    }

    /// Gives later children what plugins have made of their process, for as long as that lives.
    pub fn follow_plugins(&self, host: Option<u32>) {
        let inheritance = host.and_then(|pid| Inheritance::of(pid).ok());
        self.legacy.replace(inheritance.map_or(Legacy::Session, Legacy::Plugins));
    }

    /// Runs `body` inside the job's mounts, if it has any.
    pub fn visit_mounts<T>(&self, child: &Child, body: impl FnOnce() -> T) -> io::Result<T> {
        let Some(namespace) = self.namespace.as_ref().filter(|_| !self.plugins_are_inside()) else {
            return Ok(body());
        };
        let home = mounts::current_namespace()?;
        slurmd_namespace::join(child, namespace)?;
        let result = body();
        mounts::enter(child, home.as_fd()).map(|()| result)
    }

    pub fn enter_cgroups(&self, task: Option<usize>) -> io::Result<()> {
        self.cgroups.iter().try_for_each(|cgroups| cgroups.enter(task)).map_err(io::Error::other)
    }

    pub async fn close_session(&self) {
        if let Some(session) = self.session.get() {
            session.close().await.unwrap_or_else(|cause| error!("{cause}"));
        }
    }

    /// Says whether they are gone.
    pub async fn remove_cgroups(&self) -> bool {
        let Some(cgroups) = &self.cgroups else { return true };
        cgroups.remove().await.inspect_err(|cause| error!("{cause}")).is_ok()
    }

    pub async fn remove_namespace(&self) {
        if let Some(namespace) = &self.namespace {
            slurmd_namespace::remove(namespace).await.unwrap_or_else(|cause| error!("{cause}"));
        }
    }
}
