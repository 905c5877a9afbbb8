//! The tokens of auth/slurm and cred/slurm: JSON Web Tokens. Nothing here checks a signature.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use base64::prelude::Engine;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// The only algorithm that Slurm uses.
pub const ALGORITHM: &str = "HS256";
/// As [`Claims::reader`].
pub const ANY_READER: u32 = u32::MAX;
/// Of the header and of the claims. MUNGE, which carries the same, stops at 1 MiB.
const LONGEST_PART: usize = 16 << 20;

/// A token, split but not decoded.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// What the signature covers.
    pub signed: &'a [u8],
    header: &'a [u8],
    claims: &'a [u8],
    signature: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "alg")]
    pub algorithm: String,
    /// Names one of slurm.jwks's keys.
    #[serde(rename = "kid", skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    #[serde(rename = "typ", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// What a token is for. One key signs them all, so a reader must insist on the right one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Context {
    /// A daemon's message.
    #[default]
    Auth,
    /// A message of whoever asked on a SACK socket. That is any user, with any payload.
    Sack,
    Launch,
    Net,
    Sbcast,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(rename = "iat")]
    pub issued: u64,
    /// The last second in which the token is good.
    #[serde(rename = "exp")]
    pub expires: u64,
    #[serde(rename = "ver", default)]
    pub protocol: u16,
    #[serde(rename = "ruid")]
    pub reader: u32,
    pub context: Context,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The sender, or in a credential the job's user.
    pub uid: u32,
    pub gid: u32,
    pub host: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "in_base64")]
    pub payload: Vec<u8>,
    #[serde(rename = "id", skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    #[serde(rename = "netcred", skip_serializing_if = "Option::is_none")]
    pub addresses: Option<Addresses>,
    #[serde(rename = "sbcast", skip_serializing_if = "Option::is_none")]
    pub broadcast: Option<Broadcast>,
}

/// What the name service knows of the token's user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub name: Option<String>,
    pub gecos: Option<String>,
    #[serde(rename = "dir")]
    pub home: Option<String>,
    pub shell: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, u32>,
    /// In place of `groups`, where their names are not sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gids: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    #[serde(rename = "addrs")]
    pub nodes: Vec<NodeAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeAddress {
    pub name: String,
    pub ip: IpAddr,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broadcast {
    /// A host list.
    pub nodes: String,
    pub job_id: u32,
    pub het_job_id: u32,
    pub step_id: u32,
    /// 0 before 25.11.
    #[serde(default, skip_serializing_if = "as_sluid::is_unknown", with = "as_sluid")]
    pub sluid: u64,
}

impl<'a> Token<'a> {
    /// `None` for anything that lacks a token's shape.
    pub fn split(text: &'a [u8]) -> Option<Self> {
        let fits = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        // That is how `{"` and a letter begin in base64.
        if !text.starts_with(b"eyJ") || !text.iter().all(fits) {
            return None;
        }
        let mut parts = text.split(|&byte| byte == b'.');
        let (header, claims, signature) = (parts.next()?, parts.next()?, parts.next()?);
        let signed = &text[..header.len() + 1 + claims.len()];
        parts.next().is_none().then_some(Self { signed, header, claims, signature })
    }

    /// The token that `bytes` begin with, as a counted string.
    pub(crate) fn leading(bytes: &'a [u8]) -> Option<Self> {
        let (&length, rest) = bytes.split_first_chunk()?;
        Self::split(rest.get(..u32::from_be_bytes(length) as usize)?.strip_suffix(&[0])?)
    }

    pub fn header(&self) -> Result<Header, Problem> {
        from_json(self.header, "its header cannot be read")
    }

    pub fn claims(&self) -> Result<Claims, Problem> {
        from_json(self.claims, "its claims are not Slurm's")
    }

    pub fn signature(&self) -> Result<Vec<u8>, Problem> {
        URL_SAFE_NO_PAD
            .decode(self.signature)
            .map_err(|_| Problem::Invalid("its signature is not base64"))
    }
}

/// Lays a token out. `sign` gets the bytes to cover.
pub fn encode(
    key_id: Option<&str>,
    claims: &Claims,
    sign: impl FnOnce(&[u8]) -> Vec<u8>,
) -> Vec<u8> {
    let header = Header {
        algorithm: ALGORITHM.into(),
        key_id: key_id.map(Into::into),
        kind: Some("JWT".into()),
    };
    let signed = format!("{}.{}", to_json(&header), to_json(claims));
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(sign(signed.as_bytes()))).into_bytes()
}

/// Either alphabet, with or without padding.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_")).ok()
}

fn to_json(value: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(value).unwrap_or_default())
}

fn from_json<T: DeserializeOwned>(part: &[u8], complaint: &'static str) -> Result<T, Problem> {
    if part.len() > LONGEST_PART {
        return Err(Problem::Invalid("it is longer than 16 MiB"));
    }
    let json = URL_SAFE_NO_PAD.decode(part).map_err(|_| Problem::Invalid(complaint))?;
    // Slurm copies whatever bytes a password entry has.
    serde_json::from_str(&String::from_utf8_lossy(&json)).map_err(|_| Problem::Invalid(complaint))
}

mod in_base64 {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        decode_base64(&String::deserialize(input)?).ok_or_else(|| Error::custom("not base64"))
    }
}

/// An `s`, and thirteen digits of Crockford's base 32.
mod as_sluid {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    const DIGITS: &str = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";

    pub fn is_unknown(sluid: &u64) -> bool {
        *sluid == 0
    }

    pub fn serialize<S: Serializer>(sluid: &u64, output: S) -> Result<S::Ok, S::Error> {
        let digit =
            |place: u64| char::from(DIGITS.as_bytes()[((*sluid >> (5 * place)) % 32) as usize]);
        output.collect_str(&['s'].into_iter().chain((0..13).rev().map(digit)).collect::<String>())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
        let push = |sum: u64, digit| Some(sum.checked_mul(32)? + DIGITS.find(digit)? as u64);
        let text = String::deserialize(input)?;
        let sluid = text.strip_prefix('s').and_then(|digits| digits.chars().try_fold(0, push));
        sluid.ok_or_else(|| Error::custom("not a SLUID"))
    }
}
