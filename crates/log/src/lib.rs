//! The log of both daemons: stock's lines, to a file, standard error and syslog.
//!
//! No output can hold up the caller. A forked child must not log.

mod echo;
mod escape;
mod journal;
mod queue;
mod rate;
mod stream;
mod subject;

use std::fmt::{self, Write as _};
use std::os::unix::net::UnixDatagram;
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, panic, process};

pub use echo::echo;
use escape::OneLine;
pub use escape::{abridged, printable};
pub use rate::RateLimit;
use stream::Stream;
use subject::Subject;
pub use subject::{about, always_about};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// Slurm's level for ordinary messages. 0 is quiet and 9 the most detailed.
pub const INFO: u8 = 3;
const ERROR: u8 = 2;
/// For each of the file and standard error.
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

/// Where lines go, and up to which level.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub file: Option<PathBuf>,
    pub file_level: u8,
    pub stderr_level: u8,
    /// Standard error is the systemd journal, which reads a priority from each line.
    pub stderr_is_journal: bool,
    pub syslog_level: u8,
    /// A strftime pattern.
    pub time_format: String,
    /// Starts every message: the step that a slurmstepd runs.
    pub prefix: String,
}

static PROGRAM: OnceLock<&str> = OnceLock::new();
static MOST_DETAILED: AtomicU8 = AtomicU8::new(0);
static SINKS: Mutex<Option<Sinks>> = Mutex::new(None);
/// The process that last logged or configured. In a copy of it, a thread that is gone may hold a lock.
static OWNER: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
struct Sinks {
    outputs: Outputs,
    file: Option<Stream>,
    /// From its first line on.
    stderr: Option<Stream>,
}

fn sinks() -> MutexGuard<'static, Option<Sinks>> {
    SINKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the log, or redirects it. The file is opened anew, as log rotation needs. If it cannot
/// be, that is logged, the other outputs still change and the old file stays in use.
///
/// From here on the process may have more threads.
pub fn configure(program: &'static str, outputs: Outputs) {
    PROGRAM.get_or_init(|| {
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Lines));
        slurmd_sys::daemon::at_exit(flush_at_exit);
        log_panics();
        program
    });
    OWNER.store(process::id(), Ordering::Relaxed);
    MOST_DETAILED.store(
        outputs.file_level.max(outputs.stderr_level).max(outputs.syslog_level),
        Ordering::Relaxed,
    );
    // The working directory may have changed by the time that it is opened.
    let path = outputs.file.as_ref().map(|path| path::absolute(path).unwrap_or(path.clone()));
    let mut sinks = sinks();
    let sinks = sinks.get_or_insert_default();
    sinks.outputs = outputs;
    match path {
        None => sinks.file = None,
        Some(path) => Stream::open(&mut sinks.file, &path)
            .unwrap_or_else(|cause| sinks.cannot_open(&path, &cause)),
    }
}

/// Nobody reads a slurmstepd's standard error, and a task that panics just ends.
fn log_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        // The panic may be the log's own.
        if OWNER.load(Ordering::Relaxed) == process::id() && SINKS.try_lock().is_ok() {
            write(ERROR, &info.to_string());
        }
        usual(info);
    }));
}

/// The log file, if it has taken nothing for 2 s although lines wait.
pub fn stalled() -> Option<PathBuf> {
    let sinks = sinks();
    let queue = sinks.as_ref()?.file.as_ref()?.queue()?;
    queue.path().filter(|_| queue.is_stalled()).map(Into::into)
}

/// Waits for the lines that are queued, for a second at most. `exit` and the end of `main` do this
/// themselves; `exec` and `_exit` do not.
pub fn flush() {
    if OWNER.load(Ordering::Relaxed) != process::id() {
        return;
    }
    let Some(sinks) = &mut *sinks() else { return };
    sinks.file.as_ref().and_then(Stream::queue).inspect(|queue| queue.wait(FLUSH_PATIENCE));
    sinks.report_late_refusal();
    sinks.stderr.as_ref().and_then(Stream::queue).inspect(|queue| queue.wait(FLUSH_PATIENCE));
}

extern "C" fn flush_at_exit() {
    flush();
}

/// The local time now, in a strftime pattern.
pub fn local_time(format: &str) -> String {
    local_time_at(chrono::Utc::now().timestamp_millis(), format)
}

/// The same for a time in milliseconds since 1970.
pub fn local_time_at(milliseconds: i64, format: &str) -> String {
    let time = chrono::DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
    let mut text = String::new();
    let _ = write!(text, "{}", time.with_timezone(&chrono::Local).format(format));
    text
}

/// Slurm's level, its label and the syslog priority.
fn severity(level: Level) -> (u8, &'static str, u8) {
    match level {
        Level::ERROR => (ERROR, "error: ", 3),
        Level::WARN => (INFO, "warning: ", 4),
        Level::INFO => (INFO, "", 6),
        Level::DEBUG => (5, "debug:  ", 7),
        Level::TRACE => (6, "debug2: ", 7),
    }
}

struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let level = severity(*metadata.level()).0;
        level <= MOST_DETAILED.load(Ordering::Relaxed) || echo::reader(level).is_some()
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some((span, subject)) = context.span(id).zip(Subject::of_span(attributes)) {
            span.extensions_mut().insert(subject);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let subject = context.event_span(event).and_then(|span| span.extensions().get().cloned());
        let subject = subject.or_else(Subject::of_process);
        let (level, label, priority) = severity(*event.metadata().level());
        let mut message = OneLine::default();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        echo::reader(level).inspect(|reader| reader(&format!("{label}{}", message.text)));
        emit((level, label, priority), &message.text, subject);
    }
}

/// For a plugin's line, which may have any of Slurm's levels.
pub fn write(level: u8, text: &str) {
    const LABELS: [&str; 10] = [
        "", "fatal: ", "error: ", "", "", "debug:  ", "debug2: ", "debug3: ", "debug4: ",
        "debug5: ",
    ];
    let priority = match level {
        ..INFO => 3,
        INFO | 4 => 6,
        _ => 7,
    };
    if let Some(label) = LABELS.get(usize::from(level)).filter(|_| level > 0) {
        let mut message = OneLine::default();
        let _ = message.write_str(text);
        // The plugin has shown its errors to the user itself.
        let reader = echo::reader(level).filter(|_| level >= INFO);
        reader.inspect(|reader| reader(&format!("{label}{}", message.text)));
        emit((level, label, priority), &message.text, Subject::of_process());
    }
}

fn emit(severity: (u8, &str, u8), text: &str, subject: Option<Subject>) {
    if let Some(sinks) = &mut *sinks() {
        sinks.report_late_refusal();
        sinks.write(severity, text, subject);
    }
}

impl Sinks {
    fn write(&mut self, severity: (u8, &str, u8), text: &str, subject: Option<Subject>) {
        let ((level, label, priority), Self { outputs, file, stderr }) = (severity, self);
        let Some(program) = PROGRAM.get() else { return };
        OWNER.store(process::id(), Ordering::Relaxed);
        let fields = subject.as_ref().map(Subject::to_string).unwrap_or_default();
        let line = format!("{}{label}{text}{fields}", outputs.prefix);
        // Other lines stay on the stream, which the journal can tie to a process that has just exited.
        let to_journal = || {
            subject.as_ref().is_some_and(|id| journal::send(program, priority, &line, id).is_ok())
        };
        if let Some(file) = file.as_ref().filter(|_| level <= outputs.file_level) {
            file.write(&format!("[{}] ", local_time(&outputs.time_format)), &line);
        }
        if level <= outputs.stderr_level && !(outputs.stderr_is_journal && to_journal()) {
            let lead = if outputs.stderr_is_journal {
                format!("<{priority}>")
            } else {
                format!("{program}: ")
            };
            stderr.get_or_insert_with(Stream::stderr).write(&lead, &line);
        }
        if level <= outputs.syslog_level && !(journal::takes_syslog() && to_journal()) {
            let _ = syslog(program, priority, &line);
        }
    }

    fn cannot_open(&mut self, path: &Path, cause: &io::Error) {
        let text = printable(&format!("cannot open the log file {}: {cause}", path.display()));
        self.write(severity(Level::ERROR), &text, Subject::of_process());
    }

    /// One that [`configure`] did not wait for.
    fn report_late_refusal(&mut self) {
        if let Some(queue) = self.file.as_ref().and_then(Stream::queue)
            && let Some(cause) = queue.take_open_error()
            && let Some(path) = queue.path().map(PathBuf::from)
        {
            self.cannot_open(&path, &cause);
        }
    }
}

/// Never waits: a stuck syslog daemon loses lines but stops nothing.
fn syslog(program: &str, priority: u8, line: &str) -> io::Result<usize> {
    const DAEMON_FACILITY: u8 = 3 << 3;
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    let (time, pid) = (local_time("%b %e %T"), process::id());
    socket.send_to(
        format!("<{}>{time} {program}[{pid}]: {line}", DAEMON_FACILITY | priority).as_bytes(),
        "/dev/log",
    )
}
