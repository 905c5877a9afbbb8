//! The few calls of NVIDIA's management library that detection needs, loaded at run time.
//! nvml-wrapper lacks those that identify a MIG instance.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;

use crate::Cpus;

const SUCCESS: c_int = 0;
/// Longer than any name, UUID or version.
const TEXT_BYTES: c_uint = 256;
const CPU_MASK_WORDS: c_uint = 512;

/// `nvmlDevice_t`
type Raw = *mut c_void;

/// `nvmlPciInfo_t`
#[repr(C)]
#[derive(Default)]
struct PciInfo {
    short_address: [u8; 16],
    numbers: [c_uint; 5],
    address: [u8; 32],
}

/// `nvmlDeviceAttributes_t`
#[repr(C)]
#[derive(Default)]
pub(super) struct Attributes {
    engines: [c_uint; 6],
    pub gpu_slices: c_uint,
    pub compute_slices: c_uint,
    pub memory_mib: u64,
}

/// Calls a function by name. Each argument is given with its type in nvml.h.
macro_rules! call {
    ($nvml:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let (nvml, name): (&Nvml, _) = ($nvml, stringify!($name));
        // SAFETY: the types are those of the function's declaration in nvml.h.
        match unsafe { nvml.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes()) } {
            // SAFETY: handles come from this library, which is still loaded, and each pointer is
            // to a live value of the type, and of the length, that the call is told.
            Ok(function) => nvml.check(name, unsafe { function($($value),*) }),
            Err(error) => Err(error.to_string()),
        }
    }};
}

/// The library, initialised.
pub(super) struct Nvml(Library);

impl Nvml {
    pub fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the administrator asked for this library, whose initialisers expect nothing.
        let nvml = Self(unsafe { Library::new(path) }.map_err(|error| error.to_string())?);
        call!(&nvml, nvmlInit_v2())?;
        Ok(nvml)
    }

    fn check(&self, function: &str, code: c_int) -> Result<(), String> {
        type Describe = unsafe extern "C" fn(c_int) -> *const c_char;
        if code == SUCCESS {
            return Ok(());
        }
        // SAFETY: that is the function's type, and it returns a static string or null.
        let text = unsafe {
            let text = self.0.get::<Describe>(b"nvmlErrorString").ok().map(|text| text(code));
            text.filter(|text| !text.is_null()).map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        Err(format!("{function}: {}", text.unwrap_or_else(|| format!("error {code}").into())))
    }

    pub fn driver_version(&self) -> Result<String, String> {
        text(|to| call!(self, nvmlSystemGetDriverVersion(to => *mut u8, TEXT_BYTES => c_uint)))
    }

    pub fn count(&self) -> Result<u32, String> {
        value(|to| call!(self, nvmlDeviceGetCount_v2(to => *mut c_uint)))
    }

    pub fn device(&self, index: u32) -> Result<Handle<'_>, String> {
        let mut raw = ptr::null_mut();
        call!(self, nvmlDeviceGetHandleByIndex_v2(index => c_uint, &raw mut raw => *mut Raw))?;
        Ok(Handle { nvml: self, raw })
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // Left open, the devices could be neither reset nor repartitioned. After a failed start
        // this only returns an error.
        let _ = call!(self, nvmlShutdown());
    }
}

/// A GPU or a MIG instance.
#[derive(Clone, Copy)]
pub(super) struct Handle<'a> {
    nvml: &'a Nvml,
    raw: Raw,
}

impl Handle<'_> {
    pub fn name(self) -> Result<String, String> {
        let Self { nvml, raw } = self;
        text(|to| call!(nvml, nvmlDeviceGetName(raw => Raw, to => *mut u8, TEXT_BYTES => c_uint)))
    }

    pub fn uuid(self) -> Result<String, String> {
        let Self { nvml, raw } = self;
        text(|to| call!(nvml, nvmlDeviceGetUUID(raw => Raw, to => *mut u8, TEXT_BYTES => c_uint)))
    }

    pub fn minor(self) -> Result<u32, String> {
        value(|to| call!(self.nvml, nvmlDeviceGetMinorNumber(self.raw => Raw, to => *mut c_uint)))
    }

    pub fn address(self) -> Result<String, String> {
        let Self { nvml, raw } = self;
        let pci = value(|to| call!(nvml, nvmlDeviceGetPciInfo_v3(raw => Raw, to => *mut PciInfo)))?;
        Ok(before_nul(&pci.address))
    }

    pub fn cpus(self) -> Result<Cpus, String> {
        let mut words: Vec<c_ulong> = vec![0; CPU_MASK_WORDS as usize];
        call!(self.nvml, nvmlDeviceGetCpuAffinity(
            self.raw => Raw, CPU_MASK_WORDS => c_uint, words.as_mut_ptr() => *mut c_ulong
        ))?;
        let bits = words.iter().flat_map(|word| (0..c_ulong::BITS).map(move |bit| word >> bit & 1));
        Ok((0..).zip(bits).filter(|&(_, bit)| bit == 1).map(|(cpu, _)| cpu).collect())
    }

    /// The PCI address at the other end of an NVLink that is up.
    pub fn peer(self, link: u32) -> Option<String> {
        let Self { nvml, raw } = self;
        let state = value(
            |to| call!(nvml, nvmlDeviceGetNvLinkState(raw => Raw, link => c_uint, to => *mut c_uint)),
        );
        state.ok().filter(|&state| state == 1)?;
        let pci = value(|to| {
            call!(nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2(
                raw => Raw, link => c_uint, to => *mut PciInfo
            ))
        });
        Some(before_nul(&pci.ok()?.address))
    }

    /// False also where the GPU or the driver knows nothing of MIG.
    pub fn has_mig_on(self) -> bool {
        let mut after_reset = 0;
        let now = value(|to| {
            call!(self.nvml, nvmlDeviceGetMigMode(
                self.raw => Raw, to => *mut c_uint, &raw mut after_reset => *mut c_uint
            ))
        });
        now == Ok(1)
    }

    pub fn instances(self) -> Vec<Self> {
        let Self { nvml, raw: parent } = self;
        let places = value(
            |to| call!(nvml, nvmlDeviceGetMaxMigDeviceCount(parent => Raw, to => *mut c_uint)),
        );
        let instance = |place| {
            let mut raw = ptr::null_mut();
            let found = call!(nvml, nvmlDeviceGetMigDeviceHandleByIndex(
                parent => Raw, place => c_uint, &raw mut raw => *mut Raw
            ));
            found.ok().map(|()| Self { nvml, raw })
        };
        (0..places.unwrap_or(0)).filter_map(instance).collect()
    }

    /// The numbers of the GPU instance and of the compute instance in it.
    pub fn instance_ids(self) -> Result<(u32, u32), String> {
        let Self { nvml, raw } = self;
        Ok((
            value(|to| call!(nvml, nvmlDeviceGetGpuInstanceId(raw => Raw, to => *mut c_uint)))?,
            value(|to| call!(nvml, nvmlDeviceGetComputeInstanceId(raw => Raw, to => *mut c_uint)))?,
        ))
    }

    pub fn attributes(self) -> Result<Attributes, String> {
        let Self { nvml, raw } = self;
        value(|to| call!(nvml, nvmlDeviceGetAttributes_v2(raw => Raw, to => *mut Attributes)))
    }
}

fn value<T: Default>(fill: impl FnOnce(*mut T) -> Result<(), String>) -> Result<T, String> {
    let mut value = T::default();
    fill(&raw mut value)?;
    Ok(value)
}

/// `fill` gets room for [`TEXT_BYTES`].
fn text(fill: impl FnOnce(*mut u8) -> Result<(), String>) -> Result<String, String> {
    let mut bytes = [0; TEXT_BYTES as usize];
    fill(bytes.as_mut_ptr())?;
    Ok(before_nul(&bytes))
}

fn before_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
