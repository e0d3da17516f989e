//! Compressed bodies, as v3 and v4 have them.

use std::borrow::Cow;

use super::{
    Malformed,
    envelope::{Envelope, Header, flag},
    reader::Reader,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Codec {
    Lz4,
    Snappy,
}

impl Codec {
    pub fn named(name: &[u8]) -> Option<Self> {
        [(Self::Lz4, &b"lz4"[..]), (Self::Snappy, b"snappy")]
            .into_iter()
            .find_map(|(codec, known)| name.eq_ignore_ascii_case(known).then_some(codec))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// The body declares this uncompressed length, which is over the cap.
    TooLarge(usize),
    Malformed,
}

impl From<Malformed> for Unreadable {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// Neither format can expand a byte further, so a greater declared length is false.
const MAX_RATIO: usize = 256;

/// The envelope's body, decompressed if need be to at most `cap` bytes.
pub fn plain_body(
    envelope: &Envelope,
    codec: Option<Codec>,
    cap: usize,
) -> Result<Cow<'_, [u8]>, Unreadable> {
    decompress(envelope.header, envelope.body(), codec, cap)
}

/// The length that [`plain_body`] would have, as the envelope declares it.
pub fn plain_len(envelope: &Envelope, codec: Option<Codec>) -> usize {
    let codec = codec.filter(|_| envelope.header.has(flag::COMPRESSED));
    codec.and_then(|codec| Some(block(envelope.body(), codec).ok()?.0)).unwrap_or(envelope.body().len())
}

/// The length that a compressed body declares, and what its codec is to read.
fn block(body: &[u8], codec: Codec) -> Result<(usize, &[u8]), Malformed> {
    let mut reader = Reader::new(body);
    let len = match codec {
        Codec::Lz4 => reader.count()?,
        Codec::Snappy => snap::raw::decompress_len(body).map_err(|_| Malformed)?,
    };
    Ok((len, reader.rest()))
}

/// [`plain_body`] for a body that still lies in a buffer.
#[inline]
pub fn decompress(
    header: Header,
    body: &[u8],
    codec: Option<Codec>,
    cap: usize,
) -> Result<Cow<'_, [u8]>, Unreadable> {
    match codec.filter(|_| header.has(flag::COMPRESSED)) {
        Some(codec) => inflate(body, codec, cap).map(Cow::Owned),
        None => Ok(Cow::Borrowed(body)),
    }
}

fn inflate(body: &[u8], codec: Codec, cap: usize) -> Result<Vec<u8>, Unreadable> {
    let (len, block) = block(body, codec)?;
    if len > cap {
        return Err(Unreadable::TooLarge(len));
    }
    if len / MAX_RATIO > body.len() {
        return Err(Unreadable::Malformed);
    }
    let mut plain = vec![0; len];
    let written = match codec {
        Codec::Lz4 => lz4_flex::block::decompress_into(block, &mut plain).ok(),
        Codec::Snappy => snap::raw::Decoder::new().decompress(block, &mut plain).ok(),
    };
    if written == Some(len) { Ok(plain) } else { Err(Unreadable::Malformed) }
}
