//! The CQL native protocol, versions 3 to 5.
//!
//! An *envelope* is one message. From v5, envelopes travel inside checksummed *segments*. Everything here
//! checks a length before it trusts it, so that no input can cause a panic or a large allocation.

pub mod compression;
pub mod decoder;
pub mod encoder;
pub mod envelope;
pub mod handshake;
pub mod own;
pub mod reader;
pub mod request;
pub mod response;
pub mod rows;
mod segment;

#[cfg(test)]
mod tests;

pub use cassandra_protocol::frame::{Opcode, Version};

/// How envelopes are wrapped on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// v3, v4, and the start of every v5 connection.
    #[default]
    Bare,
    Segments,
    Lz4Segments,
}

/// A fault after which the rest of a byte stream cannot be understood.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("CRC mismatch in a segment's header")]
    HeaderChecksum,
    #[error("CRC mismatch in a segment's body")]
    BodyChecksum,
    #[error("a segment does not decompress to its declared length")]
    Decompression,
    #[error("segments do not add up to whole messages")]
    Boundaries,
    #[error("a message declares a negative length")]
    NegativeLength,
}

/// A message body that does not have the layout that its opcode calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message body")]
pub struct Malformed;
