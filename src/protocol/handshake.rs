//! STARTUP, SUPPORTED and the login token.

use std::collections::HashMap;

use cassandra_protocol::frame::{Serialize, message_supported::BodyResSupported};

use super::{Malformed, Version, compression::Codec, reader::Reader};

/// The SUPPORTED keys that a driver may see. Any other could lead it to a port of the node's, or change the
/// layout of messages. ScyllaDB's shard keys hold, since a client keeps one node connection.
const OFFERED: [&str; 13] = [
    "CQL_VERSION",
    "COMPRESSION",
    "PROTOCOL_VERSIONS",
    "PRODUCT_TYPE",
    "SCYLLA_SHARD",
    "SCYLLA_NR_SHARDS",
    "SCYLLA_PARTITIONER",
    "SCYLLA_SHARDING_ALGORITHM",
    "SCYLLA_SHARDING_IGNORE_MSB",
    "SCYLLA_HOST_ID",
    "SCYLLA_LWT_ADD_METADATA_MARK",
    "SCYLLA_RATE_LIMIT_ERROR",
    "TABLETS_ROUTING_V1",
];

/// Hidden options that a client could still ask for, after which its requests could not be read.
const CHANGES_LAYOUT: [&[u8]; 2] = [b"SCYLLA_USE_METADATA_ID", b"TABLETS_ROUTING_V2_EXPERIMENTAL"];

/// It is handed to the next process in an upgrade, so a field keeps its name and type.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Startup {
    pub codec: Option<Codec>,
    pub application: Option<String>,
    pub driver_name: Option<String>,
    pub throw_on_overload: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadStartup {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("unknown compression algorithm; use lz4, or snappy before protocol v5")]
    Compression,
    #[error("STARTUP asks for a protocol extension that was not offered")]
    Extension,
}

impl Startup {
    pub fn parse(mut message: Reader<'_>, version: Version) -> Result<Self, BadStartup> {
        let mut startup = Self::default();
        for _ in 0..message.short()? {
            // The node reads keys in the same way.
            let key = String::from_utf8_lossy(message.string()?).to_uppercase();
            let value = message.string()?;
            match key.as_bytes() {
                b"COMPRESSION" => {
                    let codec =
                        Codec::named(value).filter(|codec| version != Version::V5 || *codec == Codec::Lz4);
                    startup.codec = Some(codec.ok_or(BadStartup::Compression)?);
                }
                b"APPLICATION_NAME" if !value.is_empty() => {
                    startup.application = Some(String::from_utf8_lossy(value).into_owned());
                }
                b"DRIVER_NAME" => startup.driver_name = Some(String::from_utf8_lossy(value).into_owned()),
                b"THROW_ON_OVERLOAD" => startup.throw_on_overload = value == b"1",
                key if CHANGES_LAYOUT.contains(&key) => return Err(BadStartup::Extension),
                _ => {}
            }
        }
        Ok(startup)
    }
}

/// The user name in a SASL PLAIN token, which is `authzid NUL user NUL password`.
pub fn user_name(mut message: Reader<'_>) -> Option<String> {
    let mut fields = message.bytes().ok()??.split(|byte| *byte == 0);
    let (user, _password) = (fields.nth(1)?, fields.next()?);
    (!user.is_empty() && fields.next().is_none()).then(|| String::from_utf8_lossy(user).into_owned())
}

/// Whether a SASL PLAIN token has an `authzid`, with which some servers let a user act as another.
pub fn may_act_as_another(mut message: Reader<'_>) -> bool {
    !matches!(message.bytes(), Ok(Some([0, ..])))
}

/// The SUPPORTED message with only what works through the proxy.
pub fn offered_options(mut message: Reader<'_>) -> Result<Vec<u8>, Malformed> {
    /// Far longer than any real value, and short enough to serialise.
    const MAX_VALUE: usize = 1024;
    const MAX_VALUES: usize = 64;

    let mut data = HashMap::new();
    for _ in 0..message.short()? {
        let key = message.string()?;
        let mut values = Vec::new();
        for _ in 0..message.short()? {
            let value = message.string()?;
            let works = match key {
                b"COMPRESSION" => Codec::named(value).is_some(),
                b"PROTOCOL_VERSIONS" => matches!(value, [b'3'..=b'5', b'/', ..]),
                _ => true,
            };
            if works && value.len() <= MAX_VALUE && values.len() < MAX_VALUES {
                values.push(String::from_utf8_lossy(value).into_owned());
            }
        }
        if let Some(key) = OFFERED.iter().find(|offered| offered.as_bytes() == key) {
            data.insert((*key).to_owned(), values);
        }
    }
    Ok(BodyResSupported { data }.serialize_to_vec(Version::V4))
}
