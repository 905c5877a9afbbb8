//! Finding the functions that a plain step runs, so that the linker can put them side by side.
//!
//! The installed daemons get a breakpoint on every function, and run under a tracer that notes
//! each hit and takes the breakpoint out.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread;

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use slurmd_tests::{out, read, root};

use crate::speed::{Allocation, site};

const BREAKPOINT: u8 = 0xcc;
const HEADING: &str = "/* Written by `cargo benchmark hot`. See docs/performance.md. */";

struct Daemon {
    name: &'static str,
    /// By place in the file: the symbol, and the byte that the breakpoint replaced.
    functions: HashMap<u64, (String, u8)>,
    /// In the order of the hits.
    hit: Vec<String>,
}

/// Each daemon's name and script.
pub fn linker_scripts() -> Vec<(&'static str, String)> {
    let cluster = site();
    let mut daemons = ["slurmd", "slurmstepd"].map(Daemon::with_breakpoints);
    cluster.start_controller();
    thread::scope(|scope| {
        scope.spawn(|| trace(&mut daemons));
        cluster.wait_idle();
        out("srun hostname");
        let allocation = Allocation::new();
        allocation.start_idle_steps(2);
        allocation.cancel();
        slurmd_tests::kill(cluster.pid("n1"), slurmd_tests::Signal::KILL);
    });
    daemons.iter().map(|daemon| (daemon.name, daemon.linker_script())).collect()
}

impl Daemon {
    fn with_breakpoints(name: &'static str) -> Self {
        let path = format!("/usr/sbin/{name}");
        let mut bytes = fs::read(&path).expect("read a daemon");
        let hex = |text: &str| u64::from_str_radix(text, 16).expect("a hexadecimal number");
        let text = root(&format!("objdump -h {path} | awk '$2 == \".text\" {{ print $4, $6 }}'"));
        let (address, offset) = text.split_once(' ').expect("a text section");
        let mut functions = HashMap::new();
        for line in root(&format!("nm {path}")).lines() {
            if let [start, "t" | "T", symbol] = line.split(' ').collect::<Vec<_>>()[..] {
                let place = hex(start) + hex(offset) - hex(address);
                let byte = &mut bytes[usize::try_from(place).expect("a place in the file")];
                // The C start-up code is in sections of its own, with other offsets.
                if symbol.starts_with("_ZN") || symbol.starts_with("_R") {
                    functions
                        .entry(place)
                        .or_insert_with(|| (symbol.into(), std::mem::replace(byte, BREAKPOINT)));
                }
            }
        }
        fs::write(&path, bytes).expect("write a daemon");
        Self { name, functions, hit: Vec::new() }
    }

    fn linker_script(&self) -> String {
        let mut seen = HashSet::new();
        let patterns = self.hit.iter().map(|symbol| pattern(symbol));
        let first = patterns.filter(|pattern| seen.insert(pattern.clone()));
        let lines: String = first.map(|pattern| format!("*(.text*.{pattern})\n")).collect();
        format!("{HEADING}\nSECTIONS {{ .text.hot : {{\n{lines}}} }} INSERT BEFORE .text;\n")
    }
}

/// Leaves out the hashes, which change with every build.
fn pattern(symbol: &str) -> String {
    let hashes = regex_lite::Regex::new(r"Cs[0-9A-Za-z]+_|B[0-9A-Za-z]*_|\.[0-9]+$");
    let hashes = hashes.expect("a regular expression");
    match symbol.strip_prefix("_ZN").and(symbol.rsplit_once("17h")) {
        Some((name, _hash)) => format!("{name}17h*"),
        None => hashes.replace_all(symbol, "*").replace("**", "*"),
    }
}

/// Returns once slurmd and all that it started have ended.
fn trace(daemons: &mut [Daemon]) {
    let start = "kill -STOP $$; exec /usr/sbin/slurmd -D -N n1 >/dev/null 2>&1";
    let slurmd = Command::new("sh").args(["-c", start]).spawn().map(|shell| shell.id());
    let slurmd = Pid::from_raw(slurmd.expect("start slurmd").cast_signed());
    waitpid(slurmd, Some(WaitPidFlag::WUNTRACED)).expect("wait for the stop");
    let descendants =
        Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(slurmd, descendants).expect("trace slurmd");
    nix::sys::signal::kill(slurmd, Signal::SIGCONT).expect("continue slurmd");
    // Other threads wait for their own commands.
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
        let _ = match status {
            WaitStatus::Stopped(pid, Signal::SIGTRAP) => {
                note_hit(daemons, pid);
                ptrace::cont(pid, None)
            }
            WaitStatus::Stopped(pid, signal) => ptrace::cont(pid, signal),
            WaitStatus::PtraceEvent(pid, ..) => ptrace::cont(pid, None),
            _ => Ok(()),
        };
    }
}

/// `None` if the process has gone.
fn note_hit(daemons: &mut [Daemon], pid: Pid) -> Option<()> {
    let mut registers = ptrace::getregs(pid).ok()?;
    registers.rip -= 1;
    let maps = read(format!("/proc/{pid}/maps"));
    let (daemon, place) = maps.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.first()?.split_once('-')?;
        let within =
            registers.rip.checked_sub(hex(start)?).filter(|_| Some(registers.rip) < hex(end))?;
        let daemon = daemons.iter().position(|daemon| line.ends_with(daemon.name))?;
        Some((daemon, within + hex(fields.get(2)?)?))
    })?;
    let daemon = &mut daemons[daemon];
    let (symbol, byte) = daemon.functions.get(&place)?;
    daemon.hit.push(symbol.clone());
    let memory = File::options().write(true).open(format!("/proc/{pid}/mem")).ok()?;
    memory.write_at(&[*byte], registers.rip).ok()?;
    ptrace::setregs(pid, registers).ok()
}
