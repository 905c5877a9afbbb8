//! The CPUs that a thread runs on, and the NUMA nodes that it takes memory from.
//!
//! A mask has a bit for each, lowest word first, and may be of any length. Children and programs inherit
//! both settings. The functions that set one thread's neither allocate nor lock.

use std::{fs, io};

use crate::checked;

/// Linux can be built for no more CPUs than this.
pub const MOST_CPUS: usize = 8192;
const MPOL_PREFERRED: libc::c_int = 1;
const MPOL_BIND: libc::c_int = 2;

/// `thread` is a process's first thread if it is a pid, and the caller if it is 0. CPUs that are absent or
/// outside the thread's cpuset are left out; it is an error if none remains.
pub fn set_cpus(thread: u32, mask: &[u64]) -> io::Result<()> {
    // SAFETY: the kernel reads no more than the given number of bytes, which the slice has.
    checked(unsafe {
        libc::syscall(libc::SYS_sched_setaffinity, thread, size_of_val(mask), mask.as_ptr())
    })
}

/// Leaves the caller this one CPU.
pub fn move_to(cpu: usize) -> io::Result<()> {
    let mut mask = vec![0; cpu / 64];
    mask.push(1 << (cpu % 64));
    set_cpus(0, &mask)
}

/// Moves every thread of a process.
pub fn set_process_cpus(pid: u32, mask: &[u64]) -> io::Result<()> {
    for entry in fs::read_dir(format!("/proc/{pid}/task"))? {
        let Ok(thread) = entry?.file_name().to_string_lossy().parse() else { continue };
        match set_cpus(thread, mask) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// `thread` is as in [`set_cpus`].
pub fn cpus(thread: u32) -> io::Result<Vec<u64>> {
    let mut mask = vec![0u64; MOST_CPUS / 64];
    let bytes = size_of_val(mask.as_slice());
    // SAFETY: the kernel writes no more than the given number of bytes, which the vector has.
    checked(unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, thread, bytes, mask.as_mut_ptr())
    })?;
    while mask.pop_if(|word| *word == 0).is_some() {}
    Ok(mask)
}

/// The caller gets memory from these nodes only.
pub fn bind_memory(nodes: &[u64]) -> io::Result<()> {
    set_memory_policy(MPOL_BIND, nodes)
}

/// The caller gets memory from the lowest of these nodes for as long as that has any.
pub fn prefer_memory(nodes: &[u64]) -> io::Result<()> {
    set_memory_policy(MPOL_PREFERRED, nodes)
}

fn set_memory_policy(mode: libc::c_int, nodes: &[u64]) -> io::Result<()> {
    let bits = size_of_val(nodes) * 8;
    // SAFETY: the kernel reads one bit fewer than it is told, which is exactly the slice.
    match checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, nodes.as_ptr(), bits + 1) })
    {
        // A kernel without NUMA has only one place to take memory from.
        Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_of_any_length_binds_the_thread() {
        std::thread::spawn(|| {
            let mut one = cpus(0).unwrap();
            let (highest, lower) = one.split_last_mut().unwrap();
            *highest = 1 << highest.ilog2();
            lower.fill(0);
            set_cpus(0, &[one.clone(), vec![0; 500]].concat()).unwrap();
            assert_eq!(cpus(0).unwrap(), one);
            assert_eq!(set_cpus(0, &[0]).unwrap_err().raw_os_error(), Some(libc::EINVAL));
        })
        .join()
        .unwrap();
    }
}
