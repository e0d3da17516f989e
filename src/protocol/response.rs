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
    rows::{ColumnSpec, column_specs},
};

/// The codes of ERROR.
pub mod code {
    pub const PROTOCOL: u32 = 0x000A;
    pub const BAD_CREDENTIALS: u32 = 0x0100;
    pub const UNAVAILABLE: u32 = 0x1000;
    pub const OVERLOADED: u32 = 0x1001;
    pub const WRITE_TIMEOUT: u32 = 0x1100;
    pub const READ_TIMEOUT: u32 = 0x1200;
    pub const READ_FAILURE: u32 = 0x1300;
    pub const UNAUTHORIZED: u32 = 0x2100;
}

/// The kinds of RESULT.
pub mod kind {
    pub const ROWS: u32 = 2;
    pub const SET_KEYSPACE: u32 = 3;
    pub const PREPARED: u32 = 4;
    pub const SCHEMA_CHANGE: u32 = 5;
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

/// The warnings that the proxy acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warning {
    /// The node has stopped reading the connection.
    Backpressure,
    Tombstones,
}

impl Warning {
    /// Warnings quote tables and keys, which clients name. So each is known by the words that it starts with.
    fn of(text: &[u8]) -> Option<Self> {
        let mut words = text.split(|byte| *byte == b' ');
        match std::array::from_fn::<_, 7, _>(|_| words.next().unwrap_or_default()) {
            [b"Request", ..] if text.windows(12).any(|word| word == b"backpressure") => {
                Some(Self::Backpressure)
            }
            [b"Read", _, b"live", b"rows", b"and", _, b"tombstone"]
            | [_, b"nodes", b"scanned", b"up", b"to", _, b"tombstones"] => Some(Self::Tombstones),
            _ => None,
        }
    }
}

/// The first such warning of an answer.
pub fn warning(header: &Header, body: &[u8]) -> Result<Option<Warning>, Malformed> {
    let mut reader = Reader::new(body);
    if header.has(flag::TRACING) {
        reader.take(16)?;
    }
    for _ in 0..if header.has(flag::WARNING) { reader.short()? } else { 0 } {
        if let Some(warning) = Warning::of(reader.string()?) {
            return Ok(Some(warning));
        }
    }
    Ok(None)
}

/// The answer with one more warning. `body` is its own, decompressed.
pub fn with_warning(mut header: Header, body: &[u8], warning: &str) -> Result<Envelope, Malformed> {
    let mut reader = Reader::new(body);
    let mut out = reader.take(if header.has(flag::TRACING) { 16 } else { 0 })?.to_vec();
    let others = if header.has(flag::WARNING) { reader.short()? } else { 0 };
    out.put_u16(others.checked_add(1).ok_or(Malformed)?);
    out.put_u16(u16::try_from(warning.len()).map_err(|_| Malformed)?);
    out.put_slice(warning.as_bytes());
    out.put_slice(reader.rest());
    header.flags |= flag::WARNING;
    Ok(Envelope::new(header, &out))
}

/// The bind markers of a prepared statement.
#[derive(Debug)]
pub struct Markers<'a> {
    pub columns: Vec<ColumnSpec<'a>>,
    /// Which of them make up the partition key. Empty unless they give all of it, and `None` in v3.
    pub partition_key: Option<Vec<u16>>,
}

impl<'a> Markers<'a> {
    /// Reads a Prepared result from just after the statement's id.
    pub fn parse(mut reader: Reader<'a>, version: Version) -> Result<Self, Malformed> {
        if version == Version::V5 {
            reader.string()?;
        }
        let flags = reader.bits()?;
        let count = u16::try_from(reader.count()?).map_err(|_| Malformed)?;
        let mut partition_key = None;
        if version != Version::V3 {
            partition_key = Some((0..reader.count()?).map(|_| reader.short()).collect::<Result<_, _>>()?);
        }
        if count > 0 {
            reader.string()?;
            reader.string()?;
        }
        Ok(Self { columns: column_specs(&mut reader, count, flags)?, partition_key })
    }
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

/// The event that says that the node at `address` is up.
pub fn node_up(version: Version, address: SocketAddr) -> Bytes {
    const EVENT_STREAM: i16 = -1;
    let event = NodeEvent { change: b"UP", address, before_address: b"\0\x0dSTATUS_CHANGE\0\x02UP" };
    let header = Header::new(u8::from(version) | RESPONSE, EVENT_STREAM, Opcode::Event);
    Envelope::new(header, &event.body_with(address)).bytes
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
