//! Denying devices: a list in v1, and an eBPF program in v2.

use std::os::fd::AsFd;

use slurmd_link::DeviceNumber;
use slurmd_sys::bpf::{self, Instruction};

use crate::Error;
use crate::group::Group;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;

/// The program's registers.
const VERDICT: u8 = 0;
const REQUEST: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

const BLOCK: i32 = 1;
const CHARACTER: i32 = 2;

pub fn deny_v1(group: &Group, denied: &[DeviceNumber]) -> Result<(), Error> {
    denied.iter().try_for_each(|DeviceNumber { block, major, minor }| {
        let kind = if *block { 'b' } else { 'c' };
        group.write("devices.deny", format!("{kind} {major}:{minor} rwm"))
    })
}

/// Only the lowest filter applies, so `denied` must repeat what the levels above deny. Stock's
/// filters work that way, and a job's group takes no filter of another kind beside stock's.
pub fn deny_v2(group: &Group, denied: &[DeviceNumber], is_leaf: bool) -> Result<(), Error> {
    bpf::filter_devices(group.open(".")?.as_fd(), &program(denied), !is_leaf)
        .map_err(|cause| group.failure("attach an eBPF device filter to", cause))
}

/// Whether the kernel lets this process load a filter. None is attached.
pub fn try_filter() -> std::io::Result<()> {
    bpf::load_device_filter(&program(&[])).map(drop)
}

fn program(denied: &[DeviceNumber]) -> Vec<Instruction> {
    let load = |register, offset| Instruction::new(LOAD_WORD, register, REQUEST, offset, 0);
    let unless =
        |register, value, skip| Instruction::new(SKIP_UNLESS_EQUAL, register, 0, skip, value);
    let answer = |allowed: bool| {
        [Instruction::new(SET, VERDICT, 0, 0, allowed.into()), Instruction::new(EXIT, 0, 0, 0, 0)]
    };
    // The request's first word has the kind of access in its upper half.
    let mut program = vec![
        load(KIND, 0),
        Instruction::new(AND, KIND, 0, 0, 0xffff),
        load(MAJOR, 4),
        load(MINOR, 8),
    ];
    for device in denied {
        program.extend([
            unless(KIND, if device.block { BLOCK } else { CHARACTER }, 4),
            unless(MAJOR, device.major.cast_signed(), 3),
            unless(MINOR, device.minor.cast_signed(), 2),
        ]);
        program.extend(answer(false));
    }
    program.extend(answer(true));
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(program: &[Instruction], device: DeviceNumber) -> bool {
        let read_and_write = 6 << 16;
        let kind = if device.block { BLOCK } else { CHARACTER };
        let request =
            [read_and_write | kind, device.major.cast_signed(), device.minor.cast_signed()];
        let (mut registers, mut next) = ([0; 5], 0);
        loop {
            let instruction = program[next];
            let target = &mut registers[usize::from(instruction.registers().0)];
            let offset = usize::try_from(instruction.offset).unwrap();
            next += 1;
            match instruction.code {
                LOAD_WORD => *target = request[offset / 4],
                AND => *target &= instruction.immediate,
                SET => *target = instruction.immediate,
                SKIP_UNLESS_EQUAL if *target != instruction.immediate => next += offset,
                SKIP_UNLESS_EQUAL => {}
                EXIT => return registers[0] == 1,
                other => panic!("instruction {other:#x}"),
            }
        }
    }

    #[test]
    fn the_program_denies_exactly_the_listed_devices() {
        let numbers =
            (0..8).map(|n| DeviceNumber { block: n & 1 != 0, major: n & 2, minor: n & 4 });
        let all: Vec<_> = numbers.collect();
        for subset in 0..=u8::MAX {
            let listed = all.iter().zip(0..).filter(|(_, bit)| subset >> bit & 1 != 0);
            let denied: Vec<_> = listed.map(|(device, _)| *device).collect();
            let program = program(&denied);
            for device in &all {
                assert_eq!(allows(&program, *device), !denied.contains(device), "{denied:?}");
            }
        }
    }
}
