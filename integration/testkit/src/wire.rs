//! Envelopes, v5 segments and compression. The decoder is as strict as Cassandra's.

use std::io::{self, BufReader, Read};

use bytes::{Buf, BufMut};
use cassandra_protocol::crc::{crc24, crc32};

pub const HEADER_LEN: usize = 9;
pub const MAX_SEGMENT_PAYLOAD: usize = 131_071;
/// The bit of the version byte that marks a response.
pub const RESPONSE: u8 = 0x80;

pub mod opcode {
    pub const ERROR: u8 = 0x00;
    pub const STARTUP: u8 = 0x01;
    pub const READY: u8 = 0x02;
    pub const AUTHENTICATE: u8 = 0x03;
    pub const OPTIONS: u8 = 0x05;
    pub const SUPPORTED: u8 = 0x06;
    pub const QUERY: u8 = 0x07;
    pub const RESULT: u8 = 0x08;
    pub const PREPARE: u8 = 0x09;
    pub const EXECUTE: u8 = 0x0A;
    pub const REGISTER: u8 = 0x0B;
    pub const EVENT: u8 = 0x0C;
    pub const BATCH: u8 = 0x0D;
    pub const AUTH_RESPONSE: u8 = 0x0F;
    pub const AUTH_SUCCESS: u8 = 0x10;
}

pub mod flag {
    pub const COMPRESSED: u8 = 0x01;
    pub const TRACING: u8 = 0x02;
    pub const CUSTOM_PAYLOAD: u8 = 0x04;
    pub const WARNING: u8 = 0x08;
    pub const BETA: u8 = 0x10;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Lz4,
    Snappy,
}

impl Compression {
    pub fn named(name: Option<&str>) -> Self {
        [Self::None, Self::Lz4, Self::Snappy].into_iter().find(|each| each.name() == name).unwrap()
    }

    /// Its name in STARTUP.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Lz4 => Some("lz4"),
            Self::Snappy => Some("snappy"),
        }
    }
}

/// What the two ends of a connection agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub version: u8,
    pub compression: Compression,
    /// Cassandra 3.11's v5, which has no segments.
    pub beta: bool,
}

impl Dialect {
    pub const V3: Self = Self { version: 3, compression: Compression::None, beta: false };
    pub const V4: Self = Self { version: 4, ..Self::V3 };
    pub const V5: Self = Self { version: 5, ..Self::V3 };
    pub const ALL: [Self; 8] = [
        Self::V3,
        Self::V3.lz4(),
        Self::V3.snappy(),
        Self::V4,
        Self::V4.lz4(),
        Self::V4.snappy(),
        Self::V5,
        Self::V5.lz4(),
    ];

    pub const fn lz4(self) -> Self {
        Self { compression: Compression::Lz4, ..self }
    }

    pub const fn snappy(self) -> Self {
        Self { compression: Compression::Snappy, ..self }
    }

    /// The framing once STARTUP has been answered.
    pub fn framing(self) -> Framing {
        Framing { segments: self.version >= 5 && !self.beta, compression: self.compression }
    }
}

/// One message, with its body not compressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub version: u8,
    pub flags: u8,
    pub stream: i16,
    pub opcode: u8,
    pub body: Vec<u8>,
}

impl Envelope {
    /// A header that declares `len` bytes of body, true or not.
    pub fn header(&self, len: i32) -> Vec<u8> {
        let mut header = vec![self.version, self.flags];
        header.put_i16(self.stream);
        header.put_u8(self.opcode);
        header.put_i32(len);
        header
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.header(self.body.len().try_into().unwrap());
        bytes.extend_from_slice(&self.body);
        bytes
    }

    pub(crate) fn read(source: &mut impl Read) -> io::Result<Self> {
        let header = read_vec(source, HEADER_LEN)?;
        let mut header = header.as_slice();
        let (version, flags, stream, opcode) =
            (header.get_u8(), header.get_u8(), header.get_i16(), header.get_u8());
        let len = header.get_u32() as usize;
        ensure(len <= 256 << 20, "an envelope is over the protocol's limit")?;
        Ok(Self { version, flags, stream, opcode, body: read_vec(source, len)? })
    }
}

/// How envelopes travel. The default is how every connection starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Framing {
    pub segments: bool,
    pub compression: Compression,
}

impl Framing {
    /// Small envelopes share segments, as they do coming from a driver.
    pub fn encode(self, envelopes: impl IntoIterator<Item = Envelope>) -> Vec<u8> {
        let (mut out, mut shared) = (Vec::new(), Vec::new());
        for envelope in envelopes {
            if !self.segments {
                out.extend_from_slice(&self.compress_body(envelope).to_bytes());
                continue;
            }
            let bytes = envelope.to_bytes();
            if !shared.is_empty() && shared.len() + bytes.len() > MAX_SEGMENT_PAYLOAD {
                out.extend_from_slice(&self.segment(&std::mem::take(&mut shared), true));
            }
            if bytes.len() <= MAX_SEGMENT_PAYLOAD {
                shared.extend_from_slice(&bytes);
            } else {
                for piece in bytes.chunks(MAX_SEGMENT_PAYLOAD) {
                    out.extend_from_slice(&self.segment(piece, false));
                }
            }
        }
        if !shared.is_empty() {
            out.extend_from_slice(&self.segment(&shared, true));
        }
        out
    }

    pub fn segment(self, payload: &[u8], self_contained: bool) -> Vec<u8> {
        if self.compression == Compression::None {
            let header = payload.len() as u64 | u64::from(self_contained) << 17;
            return with_checksums(&header.to_le_bytes()[..3], payload);
        }
        match lz4_flex::compress(payload) {
            packed if packed.len() < payload.len() => lz4_segment(&packed, payload.len(), self_contained),
            _ => lz4_segment(payload, 0, self_contained),
        }
    }

    fn compress_body(self, envelope: Envelope) -> Envelope {
        let body = match self.compression {
            Compression::None => return envelope,
            Compression::Lz4 => {
                [&(envelope.body.len() as u32).to_be_bytes()[..], &lz4_flex::compress(&envelope.body)]
                    .concat()
            }
            Compression::Snappy => snap::raw::Encoder::new().compress_vec(&envelope.body).unwrap(),
        };
        Envelope { flags: envelope.flags | flag::COMPRESSED, body, ..envelope }
    }

    pub(crate) fn decompress_body(self, envelope: Envelope) -> io::Result<Envelope> {
        if envelope.flags & flag::COMPRESSED == 0 {
            return Ok(envelope);
        }
        let body = match self.compression {
            Compression::None => return Err(invalid("a body is compressed without agreement")),
            Compression::Lz4 => {
                let mut block = envelope.body.as_slice();
                let len = block.try_get_u32().map_err(invalid)?;
                lz4_exact(block, len as usize)?
            }
            Compression::Snappy => {
                snap::raw::Decoder::new().decompress_vec(&envelope.body).map_err(invalid)?
            }
        };
        Ok(Envelope { flags: envelope.flags & !flag::COMPRESSED, body, ..envelope })
    }
}

/// An LZ4 segment that declares `unpacked_len`, true or not. Zero means that the payload is stored as it is.
pub fn lz4_segment(payload: &[u8], unpacked_len: usize, self_contained: bool) -> Vec<u8> {
    let header = payload.len() as u64 | (unpacked_len as u64) << 17 | u64::from(self_contained) << 34;
    with_checksums(&header.to_le_bytes()[..5], payload)
}

fn with_checksums(header: &[u8], payload: &[u8]) -> Vec<u8> {
    [header, &crc24(header).to_le_bytes()[..3], payload, &crc32(payload).to_le_bytes()].concat()
}

/// Reads envelopes from a socket. Whatever breaks the protocol is an `InvalidData` error.
pub struct Decoder<R> {
    pub source: BufReader<R>,
    pub framing: Framing,
    /// What is left of the last self-contained segment.
    segment: io::Cursor<Vec<u8>>,
}

impl<R: Read> Decoder<R> {
    pub fn new(source: R) -> Self {
        let source = BufReader::with_capacity(64 << 10, source);
        Self { source, framing: Framing::default(), segment: io::Cursor::default() }
    }

    pub fn read(&mut self) -> io::Result<Envelope> {
        if !self.framing.segments {
            return self.framing.decompress_body(Envelope::read(&mut self.source)?);
        }
        while !self.segment.has_remaining() {
            let (mut payload, self_contained) = self.read_segment()?;
            if !self_contained {
                self.read_other_pieces(&mut payload)?;
            }
            self.segment = io::Cursor::new(payload);
        }
        Envelope::read(&mut self.segment).map_err(|_| invalid("a segment ends inside an envelope"))
    }

    fn read_other_pieces(&mut self, payload: &mut Vec<u8>) -> io::Result<()> {
        ensure(payload.len() >= HEADER_LEN, "the first piece lacks a whole header")?;
        let len = HEADER_LEN + (&payload[5..]).get_u32() as usize;
        ensure(payload.len() < len, "a message in one piece is not marked self-contained")?;
        while payload.len() < len {
            let (piece, self_contained) = self.read_segment()?;
            ensure(!self_contained, "a self-contained segment interrupts a large message")?;
            payload.extend_from_slice(&piece);
        }
        ensure(payload.len() == len, "the pieces are longer than their message")
    }

    fn read_segment(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let lz4 = self.framing.compression == Compression::Lz4;
        let header_len = if lz4 { 5 } else { 3 };
        let head = read_vec(&mut self.source, header_len + 3)?;
        let (header, mut checksum) = head.split_at(header_len);
        ensure(checksum.get_uint_le(3) == crc24(header) as u64, "wrong CRC24")?;
        let bits = (&header[..]).get_uint_le(header_len) as usize;
        let payload = read_vec(&mut self.source, bits & MAX_SEGMENT_PAYLOAD)?;
        ensure(read_vec(&mut self.source, 4)? == crc32(&payload).to_le_bytes(), "wrong CRC32")?;
        let (unpacked_len, rest) =
            if lz4 { (bits >> 17 & MAX_SEGMENT_PAYLOAD, bits >> 34) } else { (0, bits >> 17) };
        ensure(rest <= 1, "a segment header's padding is not zero")?;
        Ok((if unpacked_len == 0 { payload } else { lz4_exact(&payload, unpacked_len)? }, rest == 1))
    }
}

fn lz4_exact(block: &[u8], len: usize) -> io::Result<Vec<u8>> {
    let bytes = lz4_flex::decompress(block, len).map_err(invalid)?;
    ensure(bytes.len() == len, "an LZ4 block is shorter than declared")?;
    Ok(bytes)
}

fn read_vec(source: &mut impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    source.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn ensure(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}
