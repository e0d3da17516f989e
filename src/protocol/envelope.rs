//! One message: its nine-byte header and its body.

use std::iter;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Broken, Opcode};

pub const HEADER_LEN: usize = 9;

/// Set in the version byte of everything that a server sends.
pub const RESPONSE: u8 = 0x80;

/// The stream of errors that belong to no request. It is also a legal stream for a request.
pub const CONNECTION_STREAM: i16 = 0;

/// Bits of the header's flags.
pub mod flag {
    use cassandra_protocol::frame::Flags;

    pub const COMPRESSED: u8 = Flags::COMPRESSION.bits();
    pub const TRACING: u8 = Flags::TRACING.bits();
    pub const CUSTOM_PAYLOAD: u8 = Flags::CUSTOM_PAYLOAD.bits();
    pub const WARNING: u8 = Flags::WARNING.bits();
    pub const BETA: u8 = Flags::BETA.bits();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// As sent, with the [`RESPONSE`] bit.
    pub version: u8,
    pub flags: u8,
    pub stream: i16,
    opcode: u8,
    body_len: u32,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_LEN]) -> Result<Self, Broken> {
        let [version, flags, s0, s1, opcode, len @ ..] = *bytes;
        let body_len = u32::try_from(i32::from_be_bytes(len)).map_err(|_| Broken::NegativeLength)?;
        Ok(Self { version, flags, stream: i16::from_be_bytes([s0, s1]), opcode, body_len })
    }

    /// A header for [`Envelope::new`], which fills in the length.
    pub fn new(version: u8, stream: i16, opcode: Opcode) -> Self {
        Self { version, flags: 0, stream, opcode: opcode.into(), body_len: 0 }
    }

    pub fn opcode(&self) -> Option<Opcode> {
        Opcode::try_from(self.opcode).ok()
    }

    #[inline]
    pub fn is(&self, opcode: Opcode) -> bool {
        self.opcode == u8::from(opcode)
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The version without the [`RESPONSE`] bit.
    pub fn protocol(&self) -> u8 {
        self.version & !RESPONSE
    }

    /// The length of header and body together.
    pub fn size(&self) -> usize {
        HEADER_LEN + self.body_len as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub header: Header,
    /// Header and body, as on the wire.
    pub bytes: Bytes,
}

impl Envelope {
    /// An envelope like `header` around an uncompressed body. An uncompressed message is legal whatever was
    /// negotiated.
    pub fn new(header: Header, body: &[u8]) -> Self {
        // Bodies come from buffers that are capped far below 2 GiB.
        let body_len = u32::try_from(body.len()).unwrap_or(u32::MAX);
        let header = Header { flags: header.flags & !flag::COMPRESSED, body_len, ..header };
        let mut bytes = BytesMut::with_capacity(header.size());
        bytes.put_slice(&[header.version, header.flags]);
        bytes.put_i16(header.stream);
        bytes.put_u8(header.opcode);
        bytes.put_u32(body_len);
        bytes.put_slice(body);
        Self { header, bytes: bytes.freeze() }
    }

    /// The body as sent, which may be compressed.
    pub fn body(&self) -> &[u8] {
        self.bytes.get(HEADER_LEN..).unwrap_or_default()
    }
}

/// The whole envelopes at the start of these bytes, each with its body.
#[inline]
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    iter::from_fn(move || {
        let header = Header::parse(bytes.first_chunk()?).ok()?;
        Some((header, bytes.split_off(..header.size())?.get(HEADER_LEN..)?))
    })
}

/// The same envelope on another stream. It is copied only if it is shared.
pub fn with_stream(envelope: Bytes, stream: i16) -> Bytes {
    let mut bytes = BytesMut::from(envelope);
    bytes.get_mut(2..4).into_iter().for_each(|field| field.copy_from_slice(&stream.to_be_bytes()));
    bytes.freeze()
}
