//! Protocol versions, named by the release that introduced them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::codec::{Codec, Layout};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u8);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "\"{0}\" is not a supported Slurm release ({oldest} to {newest})",
    oldest = Version::OLDEST,
    newest = Version::NEWEST
)]
pub struct UnknownRelease(pub String);

/// Each version, its release, and the oldest version which that release accepts.
const RELEASES: [(Version, &str, Version); 11] = [
    (Version::V20_11, "20.11", Version::V20_11),
    (Version::V21_08, "21.08", Version::V20_11),
    (Version::V22_05, "22.05", Version::V20_11),
    (Version::V23_02, "23.02", Version::V21_08),
    (Version::V23_11, "23.11", Version::V22_05),
    (Version::V24_05, "24.05", Version::V23_02),
    (Version::V24_11, "24.11", Version::V23_02),
    (Version::V25_05, "25.05", Version::V23_11),
    (Version::V25_11, "25.11", Version::V24_05),
    (Version::V26_05, "26.05", Version::V24_11),
    (Version::V26_11, "26.11", Version::V25_05),
];

impl Version {
    /// Only for the small messages that a 22.05 controller sends to groups of nodes.
    pub const V20_11: Self = Self(36);
    /// Only for the small messages that 22.05 and 23.02 controllers send to groups of nodes.
    pub const V21_08: Self = Self(37);
    pub const V22_05: Self = Self(38);
    pub const V23_02: Self = Self(39);
    pub const V23_11: Self = Self(40);
    pub const V24_05: Self = Self(41);
    pub const V24_11: Self = Self(42);
    pub const V25_05: Self = Self(43);
    pub const V25_11: Self = Self(44);
    pub const V26_05: Self = Self(45);
    /// Known only from a draft, so it is read and answered, but no exchange is begun in it.
    pub const V26_11: Self = Self(46);

    /// The versions that are spoken in full, oldest first.
    pub const ALL: [Self; 8] = [
        Self::V22_05,
        Self::V23_02,
        Self::V23_11,
        Self::V24_05,
        Self::V24_11,
        Self::V25_05,
        Self::V25_11,
        Self::V26_05,
    ];
    pub const OLDEST: Self = Self::V22_05;
    /// The newest of [`ALL`](Self::ALL).
    pub const NEWEST: Self = Self::V26_05;
    /// The newest in which a request is served.
    pub const NEWEST_SERVED: Self = Self::V26_11;

    pub fn from_wire(number: u16) -> Result<Self> {
        RELEASES
            .iter()
            .map(|&(version, ..)| version)
            .find(|version| version.to_wire() == number)
            .ok_or(Error::UnknownVersion(number))
    }

    pub const fn to_wire(self) -> u16 {
        u16::from_be_bytes([self.0, 0])
    }

    /// The release, such as "24.11".
    pub fn release(self) -> &'static str {
        self.row().1
    }

    /// The version in which to address a peer of this one, and whose behaviour to follow.
    ///
    /// Before 26.11 can be spoken, [`IoInit`](crate::stdio::IoInit) needs a digest as its key.
    pub fn spoken(self) -> Self {
        self.min(Self::NEWEST)
    }

    /// The versions that stock daemons of this release accept.
    pub fn window(self) -> RangeInclusive<Self> {
        self.row().2..=self
    }

    fn row(self) -> (Self, &'static str, Self) {
        // Every `Version` is one of the constants, and the table has them all in order.
        RELEASES[usize::from(self.0 - Self::V20_11.0)]
    }
}

impl Default for Version {
    fn default() -> Self {
        Self::NEWEST
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.release())
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.release())
    }
}

impl FromStr for Version {
    type Err = UnknownRelease;

    fn from_str(release: &str) -> Result<Self, UnknownRelease> {
        Self::ALL
            .into_iter()
            .find(|version| version.release() == release)
            .ok_or_else(|| UnknownRelease(release.to_owned()))
    }
}

impl Layout for Version {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = Self::from_wire(c.pass(self.to_wire())?)?;
        Ok(())
    }
}

/// A version that is only noted, and may be unset or unknown.
impl Layout for Option<Version> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = Version::from_wire(c.pass(self.map_or(0, Version::to_wire))?).ok();
        Ok(())
    }
}
