//! `spank_get_item`, whose arguments `variadic.c` has unpacked.

use std::ffi::{c_char, c_int, c_void};

use crate::callback::Context;
use crate::state::{Call, Error, State, Step, answer};
use crate::strings::lasting;

/// `spank_item_t`.
mod item {
    pub const JOB_UID: i32 = 0;
    pub const JOB_GID: i32 = 1;
    pub const JOB_ID: i32 = 2;
    pub const STEP_ID: i32 = 3;
    pub const NODE_COUNT: i32 = 4;
    pub const NODE_INDEX: i32 = 5;
    pub const LOCAL_TASK_COUNT: i32 = 6;
    pub const TASK_COUNT: i32 = 7;
    pub const CPUS: i32 = 8;
    pub const ARGUMENTS: i32 = 9;
    pub const ENVIRONMENT: i32 = 10;
    pub const TASK_INDEX: i32 = 11;
    pub const TASK_ID: i32 = 12;
    pub const TASK_STATUS: i32 = 13;
    pub const TASK_PID: i32 = 14;
    pub const ID_OF_PID: i32 = 15;
    pub const INDEX_OF_PID: i32 = 16;
    pub const ID_OF_INDEX: i32 = 17;
    pub const INDEX_OF_ID: i32 = 18;
    pub const GROUPS: i32 = 19;
    pub const VERSION: i32 = 20;
    pub const MAJOR: i32 = 21;
    pub const MINOR: i32 = 22;
    pub const MICRO: i32 = 23;
    pub const CPUS_PER_TASK: i32 = 24;
    pub const JOB_CORES: i32 = 25;
    pub const JOB_MEMORY: i32 = 26;
    pub const STEP_CORES: i32 = 27;
    pub const STEP_MEMORY: i32 = 28;
    pub const RESTARTS: i32 = 29;
    pub const ARRAY_JOB: i32 = 30;
    pub const ARRAY_TASK: i32 = 31;
}

/// The arguments that follow the item.
#[repr(C)]
enum Shape {
    Nothing,
    OnePointer,
    TwoPointers,
    KeyAndPointer,
}

#[unsafe(no_mangle)]
extern "C" fn slurmd_rs_item_shape(item: c_int) -> Shape {
    match item {
        item::ARGUMENTS | item::GROUPS => Shape::TwoPointers,
        item::ID_OF_PID..=item::INDEX_OF_ID => Shape::KeyAndPointer,
        item::JOB_UID..=item::ARRAY_TASK => Shape::OnePointer,
        _ => Shape::Nothing,
    }
}

enum Value {
    Short(u16),
    Word(u32),
    Long(u64),
    Text(String),
    Texts(*mut *mut c_char),
    Arguments(c_int, *mut *mut c_char),
    Groups(*const u32, u32),
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurmd_rs_item(
    handle: *const c_void,
    item: c_int,
    key: u32,
    first: *mut c_void,
    second: *mut c_void,
) -> c_int {
    unsafe fn put<T>(place: *mut c_void, value: T) -> Result<(), Error> {
        // SAFETY: the plugin passes pointers to the types that the item is documented with.
        unsafe { place.cast::<T>().as_mut() }.map(|place| *place = value).ok_or(Error::BadArgument)
    }
    answer(handle, |state, call| {
        let found = look_up(state, call, item, key);
        // SAFETY: each item's value has its documented type.
        unsafe {
            match found {
                Ok(Value::Short(number)) => put(first, number),
                Ok(Value::Word(number)) => put(first, number),
                Ok(Value::Long(number)) => put(first, number),
                Ok(Value::Text(text)) => put(first, lasting(text.as_bytes())),
                Ok(Value::Texts(texts)) => put(first, texts),
                Ok(Value::Arguments(count, texts)) => put(first, count).and(put(second, texts)),
                Ok(Value::Groups(groups, count)) => put(first, groups).and(put(second, count)),
                Err(error) => {
                    let blank = value_on_failure(item).filter(|_| error != Error::NotAvailable);
                    blank.map(|blank| put(first, blank));
                    Err(error)
                }
            }
        }
    })
}

/// Plugins that ignore the error rely on these.
fn value_on_failure(item: c_int) -> Option<u32> {
    match item {
        item::TASK_INDEX | item::ID_OF_PID..=item::INDEX_OF_ID => Some(u32::MAX),
        item::TASK_PID => Some(0),
        _ => None,
    }
}

fn look_up(state: &State, call: Call, item: c_int, key: u32) -> Result<Value, Error> {
    let (version, owner) = (call.plugin.version, state.owner.ok_or(Error::NotAvailable));
    Ok(match item {
        item::VERSION => Value::Text(version.to_string()),
        item::MAJOR => Value::Text(version.major.to_string()),
        item::MINOR => Value::Text(format!("{:02}", version.minor)),
        item::MICRO => Value::Text(version.micro.to_string()),
        item::JOB_UID => Value::Word(owner?.uid),
        item::JOB_GID => Value::Word(owner?.gid),
        item::JOB_ID => Value::Word(owner?.job),
        _ => {
            let step = state.step.as_ref().filter(|_| state.context == Some(Context::Remote));
            of_step(step.ok_or(Error::NotAvailable)?, call, item, key)?
        }
    })
}

fn word(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn of_step(step: &Step, call: Call, item: c_int, key: u32) -> Result<Value, Error> {
    use Value::{Long, Text, Word};
    let (facts, tasks) = (&step.facts, &step.tasks);
    let own = || call.task.and_then(|index| tasks.get(index)).ok_or(Error::NotTask);
    let index_of_pid = || match call.callback.knows_pids() {
        true => tasks.iter().position(|task| task.pid == Some(key)).ok_or(Error::NoTask),
        false => Err(Error::NotStarted),
    };
    Ok(match item {
        item::STEP_ID => Word(step.id),
        item::NODE_COUNT => Word(facts.node_count),
        item::NODE_INDEX => Word(facts.node_index),
        item::LOCAL_TASK_COUNT => Word(word(tasks.len())),
        item::TASK_COUNT => Word(facts.task_count),
        item::CPUS => Value::Short(facts.cpus),
        item::CPUS_PER_TASK => Word(facts.cpus_per_task.into()),
        item::ARGUMENTS => Value::Arguments(step.arguments.count(), step.arguments.as_ptr()),
        item::ENVIRONMENT => Value::Texts(step.environment.0.as_ptr()),
        item::GROUPS => Value::Groups(step.groups.as_ptr(), word(step.groups.len())),
        item::JOB_CORES => Text(facts.cores.0.clone()),
        item::STEP_CORES => Text(facts.cores.1.clone()),
        item::JOB_MEMORY => Long(step.memory_mib.0),
        item::STEP_MEMORY => Long(step.memory_mib.1),
        item::RESTARTS => Word(facts.restarts),
        item::ARRAY_JOB => Word(facts.array.0),
        item::ARRAY_TASK => Word(facts.array.1),
        item::TASK_INDEX => Word(word(call.task.ok_or(Error::NotTask)?)),
        item::TASK_ID => Word(own()?.id),
        item::TASK_STATUS => Word(own()?.status.ok_or(Error::NotTask)?),
        item::TASK_PID => Word(own()?.pid.unwrap_or_default()),
        item::ID_OF_PID => Word(tasks[index_of_pid()?].id),
        item::INDEX_OF_PID => Word(word(index_of_pid()?)),
        item::ID_OF_INDEX => Word(tasks.get(key as usize).ok_or(Error::NoTask)?.id),
        item::INDEX_OF_ID if key < facts.task_count => {
            Word(word(tasks.iter().position(|task| task.id == key).ok_or(Error::NoTask)?))
        }
        _ => return Err(Error::BadArgument),
    })
}
