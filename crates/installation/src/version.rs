//! The Slurm that a plugin was built for.

use std::ffi::c_long;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u8,
    pub minor: u8,
    pub micro: u8,
}

impl Version {
    pub const fn release(major: u8, minor: u8) -> Self {
        Self { major, minor, micro: 0 }
    }

    /// From `plugin_version`.
    pub fn from_number(number: u32) -> Self {
        let [_, major, minor, micro] = number.to_be_bytes();
        Self { major, minor, micro }
    }

    /// The number in the name of this release's libslurm. It grows by one with each release.
    pub fn api(self) -> c_long {
        (41 + (c_long::from(self.major) - 24) * 2 + c_long::from(self.minor >= 11)).max(38)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}.{}", self.major, self.minor, self.micro)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_has_its_libslurm() {
        let releases = [(22, 5), (23, 2), (23, 11), (24, 5), (24, 11), (25, 5), (25, 11), (26, 5)];
        let numbers = releases.map(|(major, minor)| Version::release(major, minor).api());
        assert_eq!(numbers, [38, 39, 40, 41, 42, 43, 44, 45]);
    }
}
