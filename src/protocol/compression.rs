//! Compressed bodies, as v3 and v4 have them.

use std::borrow::Cow;

use super::{
    Malformed,
    envelope::{Envelope, flag},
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
    let body = envelope.body();
    let Some(codec) = codec.filter(|_| envelope.header.has(flag::COMPRESSED)) else {
        return Ok(Cow::Borrowed(body));
    };
    let mut block = Reader::new(body);
    let len = match codec {
        Codec::Lz4 => block.count()?,
        Codec::Snappy => snap::raw::decompress_len(body).map_err(|_| Malformed)?,
    };
    if len > cap {
        return Err(Unreadable::TooLarge(len));
    }
    if len / MAX_RATIO > body.len() {
        return Err(Unreadable::Malformed);
    }
    let mut plain = vec![0; len];
    let written = match codec {
        Codec::Lz4 => lz4_flex::block::decompress_into(block.rest(), &mut plain).ok(),
        Codec::Snappy => snap::raw::Decoder::new().decompress(body, &mut plain).ok(),
    };
    if written == Some(len) { Ok(Cow::Owned(plain)) } else { Err(Unreadable::Malformed) }
}
