//! Views of a node's answers, and the errors that the proxy sends of its own.

use std::net::SocketAddr;

use bytes::{BufMut, Bytes};
use cassandra_protocol::{
    frame::{
        Serialize,
        message_error::{ErrorBody, ErrorType, UnpreparedError},
    },
    types::CBytesShort,
};

use super::{
    Malformed, Opcode, Version,
    envelope::{CONNECTION_STREAM, Envelope, Header, RESPONSE, flag},
    reader::{Reader, ip_cell},
};

pub const PROTOCOL_ERROR: u32 = 0x000A;

/// The kinds of RESULT.
pub mod kind {
    pub const ROWS: u32 = 2;
    pub const SET_KEYSPACE: u32 = 3;
    pub const PREPARED: u32 = 4;
}

/// A reader at the start of a response's message, past any trace id, warnings and custom payload.
pub fn message<'a>(header: &Header, body: &'a [u8]) -> Result<Reader<'a>, Malformed> {
    let mut reader = Reader::new(body);
    if header.has(flag::TRACING) {
        reader.take(16)?;
    }
    if header.has(flag::WARNING) {
        reader.skip_string_list()?;
    }
    if header.has(flag::CUSTOM_PAYLOAD) {
        reader.skip_bytes_map()?;
    }
    Ok(reader)
}

/// A TOPOLOGY_CHANGE or STATUS_CHANGE event.
#[derive(Clone, Copy, Debug)]
pub struct NodeEvent<'a> {
    pub change: &'a [u8],
    pub address: SocketAddr,
    before_address: &'a [u8],
}

pub enum Event<'a> {
    Node(NodeEvent<'a>),
    Schema,
    /// It may hold addresses that the proxy does not know how to find.
    Unknown,
}

impl<'a> Event<'a> {
    pub fn parse(header: &Header, body: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = message(header, body)?;
        Ok(match reader.string()? {
            b"TOPOLOGY_CHANGE" | b"STATUS_CHANGE" => {
                let change = reader.string()?;
                let before_address = reader.since(Reader::new(body));
                Self::Node(NodeEvent { change, before_address, address: reader.inet()? })
            }
            b"SCHEMA_CHANGE" => Self::Schema,
            _ => Self::Unknown,
        })
    }
}

impl NodeEvent<'_> {
    /// The body of the same event about another address.
    pub fn body_with(&self, address: SocketAddr) -> Vec<u8> {
        let mut body = self.before_address.to_vec();
        body.put_u8(if address.is_ipv4() { 4 } else { 16 });
        body.extend(ip_cell(address.ip()));
        body.put_u32(address.port().into());
        body
    }
}

/// `message` must be under 32 KiB.
pub fn error(version: Version, stream: i16, ty: ErrorType, message: String) -> Bytes {
    let header = Header::new(u8::from(version) | RESPONSE, stream, Opcode::Error);
    Envelope::new(header, &ErrorBody { message, ty }.serialize_to_vec(version)).bytes
}

/// Makes the driver prepare the statement with this id again.
pub fn unprepared(version: Version, stream: i16, id: &[u8]) -> Bytes {
    let ty = ErrorType::Unprepared(UnpreparedError { id: CBytesShort::new(id.to_vec()) });
    error(version, stream, ty, "cql-throttle: this statement must be prepared again".into())
}

/// Refuses a connection's first byte as Cassandra does: drivers step down on these words, on stream 0, and
/// some adopt the version in the header.
pub fn unsupported_version(offered: u8) -> Bytes {
    let text = format!(
        "Invalid or unsupported protocol version ({offered}); supported versions are (3/v3, 4/v4, 5/v5)"
    );
    let reply = error(Version::V5, CONNECTION_STREAM, ErrorType::Protocol, text);
    if !matches!(offered, 1 | 2) {
        return reply;
    }
    // In these versions the stream id is one byte, not two.
    [offered | RESPONSE].into_iter().chain(reply.into_iter().skip(2)).collect()
}
