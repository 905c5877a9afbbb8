//! An environment in the bytes that serde gives it, copied by the string and not by the byte.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Variable;

/// Laid out as an `OsString`.
#[derive(Serialize, Deserialize)]
enum Text<'a> {
    Unix(#[serde(with = "serde_bytes")] &'a [u8]),
}

pub fn serialize<S: Serializer>(variables: &[Variable], serializer: S) -> Result<S::Ok, S::Error> {
    let pairs = variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    serializer.collect_seq(pairs.map(|(name, value)| (Text::Unix(name), Text::Unix(value))))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Variable>, D::Error> {
    let owned = |Text::Unix(bytes)| OsStr::from_bytes(bytes).to_owned();
    let pairs = Vec::<(Text<'de>, Text<'de>)>::deserialize(deserializer)?;
    Ok(pairs.into_iter().map(|(name, value)| (owned(name), owned(value))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sections::{decode_value, encode_value};

    #[derive(Serialize, Deserialize)]
    struct Environment(#[serde(with = "super")] Vec<Variable>);

    #[test]
    fn the_bytes_are_those_of_plain_strings() {
        let value = OsStr::from_bytes(&[0xff; 300]);
        let variables: Vec<Variable> = vec![("A".into(), "".into()), ("B".into(), value.into())];
        let plain = encode_value(&variables).unwrap();
        assert_eq!(decode_value::<Environment>(&plain).unwrap().0, variables);
        assert_eq!(encode_value(&Environment(variables)).unwrap(), plain);
    }
}
