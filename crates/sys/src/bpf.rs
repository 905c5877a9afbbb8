//! The eBPF programs through which cgroup v2 decides who may open a device.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::checked;

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const ALLOW_OVERRIDE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Instruction {
    pub code: u8,
    /// The target in the low four bits and the source in the high, on little-endian machines.
    registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

impl Instruction {
    pub const fn new(code: u8, target: u8, source: u8, offset: i16, immediate: i32) -> Self {
        let (low, high) =
            if cfg!(target_endian = "little") { (target, source) } else { (source, target) };
        Self { code, registers: high << 4 | low, offset, immediate }
    }

    /// The target and the source.
    pub const fn registers(self) -> (u8, u8) {
        let (low, high) = (self.registers & 15, self.registers >> 4);
        if cfg!(target_endian = "little") { (low, high) } else { (high, low) }
    }
}

/// The leading fields of `union bpf_attr` for each command. The kernel takes the rest as zero.
#[repr(C)]
struct Load {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct Attach {
    cgroup: libc::c_int,
    program: libc::c_int,
    attach_type: u32,
    flags: u32,
}

/// It has no effect until it is attached.
pub fn load_device_filter(program: &[Instruction]) -> io::Result<OwnedFd> {
    let load = Load {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        instruction_count: program.len().try_into().map_err(io::Error::other)?,
        instructions: program.as_ptr() as u64,
        license: c"GPL".as_ptr() as u64,
    };
    // SAFETY: the kernel only reads `load` and what it points to, which outlive the call.
    let loaded = unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, &load, size_of::<Load>()) };
    checked(loaded)?;
    let loaded = loaded.try_into().map_err(io::Error::other)?;
    // SAFETY: the call has just made this descriptor, and nothing else knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(loaded) })
}

/// Makes `program` the cgroup's device filter, in place of any that was attached in the same way.
/// If it is `overridable`, a filter further down applies instead of it.
pub fn filter_devices(
    cgroup: BorrowedFd<'_>,
    program: &[Instruction],
    overridable: bool,
) -> io::Result<()> {
    let loaded = load_device_filter(program)?;
    let attach = Attach {
        cgroup: cgroup.as_raw_fd(),
        program: loaded.as_raw_fd(),
        attach_type: ATTACH_CGROUP_DEVICE,
        flags: if overridable { ALLOW_OVERRIDE } else { 0 },
    };
    // SAFETY: the kernel only reads `attach`.
    checked(unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, &attach, size_of::<Attach>()) })
}
