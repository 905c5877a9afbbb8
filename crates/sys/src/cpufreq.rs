//! One CPU's directory in the kernel's cpufreq interface.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

pub struct CpuFreq(PathBuf);

impl CpuFreq {
    pub fn of(cpu: u32) -> Self {
        Self(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq").into())
    }

    /// The words of `scaling_<name>`; none if the driver has no such file.
    pub fn words(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.file(name)).unwrap_or_default();
        text.split_whitespace().map(Into::into).collect()
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        self.words(name).iter().filter_map(|word| word.parse().ok()).collect()
    }

    pub fn set(&self, name: &str, value: impl std::fmt::Display) -> io::Result<()> {
        let path = self.file(name);
        let file = File::options().write(true).truncate(true).open(&path);
        file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes())).map_err(|cause| {
            io::Error::new(cause.kind(), format!("{value} in {}: {cause}", path.display()))
        })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.join(format!("scaling_{name}"))
    }
}
