//! slurm.key and slurm.jwks. No error and no `Debug` output quotes a secret.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;
use slurmd_wire::token::{ALGORITHM, decode_base64};

use crate::TokenError;

const LARGEST_FILE: u64 = 16 << 20;
const SHORTEST_LISTED_KEY: usize = 16;
/// Any peer chooses the name of an unknown key, and it goes to the log.
const LONGEST_QUOTED_ID: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("there is no key for auth/slurm or cred/slurm; looked for {}", list(.0))]
    Missing(Vec<PathBuf>),
    #[error("cannot read the key file {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("the key file {} is insecure: its mode {mode:04o} lets other users in", file.display())]
    Insecure { file: PathBuf, mode: u32 },
    #[error("the key file {} is not valid: {problem}", file.display())]
    Invalid { file: PathBuf, problem: String },
}

fn list(files: &[PathBuf]) -> String {
    files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>().join(", ")
}

/// Where to look. The first that exists is used, and any set goes before any single key.
#[derive(Clone, Debug, Default)]
pub struct KeyFiles {
    pub sets: Vec<PathBuf>,
    pub singles: Vec<PathBuf>,
}

impl KeyFiles {
    const SET_VARIABLE: &str = "SLURM_SACK_JWKS";
    const SINGLE_VARIABLE: &str = "SLURM_SACK_KEY";

    /// The files in `directories`, unless the environment names others.
    pub fn within(directories: &[PathBuf]) -> Self {
        let candidates = |variable, name| match env::var_os(variable) {
            Some(file) => vec![file.into()],
            None => directories.iter().map(|directory| directory.join(name)).collect(),
        };
        Self {
            sets: candidates(Self::SET_VARIABLE, "slurm.jwks"),
            singles: candidates(Self::SINGLE_VARIABLE, "slurm.key"),
        }
    }

    /// Stock then uses auth/slurm, whatever `AuthType` says.
    pub fn named_in_environment() -> bool {
        [Self::SET_VARIABLE, Self::SINGLE_VARIABLE].iter().any(|name| env::var_os(name).is_some())
    }

    /// Blocks.
    pub fn load(&self) -> Result<Keys, KeyError> {
        let all = || self.sets.iter().chain(&self.singles);
        // One that cannot be examined is not passed over for another key.
        let found = all().find(|file| !matches!(file.try_exists(), Ok(false)));
        let file = found.ok_or_else(|| KeyError::Missing(all().cloned().collect()))?.clone();
        let (bytes, owner) = read_private(&file)?;
        let keys = if self.sets.contains(&file) {
            parse_set(&bytes)
        } else if bytes.is_empty() {
            Err("it is empty".into())
        } else {
            Ok(vec![Key { id: None, secret: bytes, expires: None }])
        };
        match keys {
            Ok(keys) => Ok(Keys { file, owner, keys }),
            Err(problem) => Err(KeyError::Invalid { file, problem }),
        }
    }
}

/// Returns the content and the owner.
fn read_private(file: &Path) -> Result<(Vec<u8>, u32), KeyError> {
    let unreadable = |cause| KeyError::Unreadable { file: file.into(), cause };
    // A pipe in its place must not hang us.
    let opened = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(file);
    let mut opened = opened.map_err(unreadable)?;
    let status = opened.metadata().map_err(unreadable)?;
    if !status.is_file() || status.len() > LARGEST_FILE {
        let problem = format!("it must be a regular file of at most {} MiB", LARGEST_FILE >> 20);
        return Err(KeyError::Invalid { file: file.into(), problem });
    }
    if status.mode() & 0o007 != 0 {
        return Err(KeyError::Insecure { file: file.into(), mode: status.mode() & 0o777 });
    }
    let mut bytes = Vec::new();
    opened.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok((bytes, status.uid()))
}

/// Puts the default key first. It goes through `Value`, since serde's typed errors quote values.
fn parse_set(bytes: &[u8]) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_slice(bytes).map_err(|error| format!("no JSON: {error}"))?;
    let entries = set["keys"].as_array().filter(|entries| !entries.is_empty());
    let (mut keys, mut has_default) = (Vec::<Key>::new(), false);
    for (number, entry) in (1..).zip(entries.ok_or("it has no list of \"keys\"")?) {
        let key = parse_key(entry).map_err(|problem| format!("key {number}: {problem}"))?;
        if keys.iter().any(|other| other.id == key.id) {
            return Err(format!("key {number} repeats the \"kid\" of another"));
        }
        if !says(entry, "use", "default") {
            keys.push(key);
        } else if std::mem::replace(&mut has_default, true) {
            return Err(format!("key {number} is a second default"));
        } else {
            keys.insert(0, key);
        }
    }
    Ok(keys)
}

fn parse_key(entry: &Value) -> Result<Key, String> {
    let id = entry["kid"].as_str().ok_or("it has no \"kid\"")?;
    for (field, value) in [("kty", "oct"), ("alg", ALGORITHM)] {
        if !says(entry, field, value) {
            return Err(format!("{field:?} must be {value:?}"));
        }
    }
    let secret = entry["k"].as_str().and_then(decode_base64).ok_or("\"k\" must be base64")?;
    if secret.len() < SHORTEST_LISTED_KEY {
        return Err(format!("\"k\" must hold at least {SHORTEST_LISTED_KEY} bytes"));
    }
    let expires = match &entry["exp"] {
        Value::Null => Some(0),
        Value::String(number) => number.parse().ok(),
        number => number.as_u64(),
    };
    let expires = Some(expires.ok_or("\"exp\" must be a Unix time")?).filter(|&time| time != 0);
    Ok(Key { id: Some(id.into()), secret, expires })
}

fn says(entry: &Value, field: &str, word: &str) -> bool {
    entry[field].as_str().is_some_and(|value| value.eq_ignore_ascii_case(word))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Keys {
    file: PathBuf,
    owner: u32,
    /// Never empty. The first is the default.
    keys: Vec<Key>,
}

impl Keys {
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// What is wrong, but no reason to refuse the file.
    pub fn doubts(&self, slurm_uid: u32) -> Vec<String> {
        let (file, owner) = (self.file.display(), self.owner);
        let mut doubts = Vec::new();
        if ![0, slurm_uid].contains(&owner) {
            doubts
                .push(format!("{file} belongs to uid {owner}, who is neither root nor SlurmUser"));
        }
        if let Some(since) = self.default_key().expired_since(super::now()) {
            doubts.push(format!("the default key in {file} expired {since} s ago"));
        }
        doubts
    }

    pub(super) fn default_key(&self) -> &Key {
        &self.keys[0]
    }

    /// slurm.key's one key answers to every name.
    pub(super) fn find(&self, id: Option<&str>) -> Result<&Key, TokenError> {
        let Some(id) = id else { return Ok(self.default_key()) };
        let found = self.keys.iter().find(|key| key.id.as_ref().is_none_or(|own| own == id));
        found.ok_or_else(|| TokenError::UnknownKey {
            id: id.chars().take(LONGEST_QUOTED_ID).collect(),
            file: self.file.clone(),
        })
    }
}

#[derive(PartialEq, Eq)]
pub(super) struct Key {
    pub id: Option<String>,
    secret: Vec<u8>,
    expires: Option<u64>,
}

impl Key {
    pub fn mac(&self, bytes: &[u8]) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.secret).expect("HMAC takes any key").chain_update(bytes)
    }

    pub fn expired_since(&self, now: u64) -> Option<u64> {
        now.checked_sub(self.expires?).filter(|&seconds| seconds > 0)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("id", &self.id).finish_non_exhaustive()
    }
}
