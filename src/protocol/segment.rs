//! The header and checksums of a v5 segment. Its integers are little-endian.

use cassandra_protocol::crc::{crc24, crc32};

use super::Broken;

pub(super) const MAX_PAYLOAD: usize = (1 << LENGTH_BITS) - 1;
pub(super) const TRAILER_LEN: usize = 4;
const LENGTH_BITS: u32 = 17;
const CRC24_LEN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SegmentHeader {
    pub payload_len: usize,
    /// Zero for a payload that is stored as it is.
    pub inflated_len: usize,
    /// Whether the payload is whole envelopes, rather than a piece of one.
    pub self_contained: bool,
}

/// The length of a header and its checksum.
pub(super) fn header_len(lz4: bool) -> usize {
    CRC24_LEN + if lz4 { 5 } else { 3 }
}

fn flag_bit(lz4: bool) -> u32 {
    if lz4 { 2 * LENGTH_BITS } else { LENGTH_BITS }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn header_checksum(fields: &[u8]) -> u64 {
    crc24(fields).cast_unsigned().into()
}

impl SegmentHeader {
    /// `None` until the whole header is there.
    pub(super) fn parse(bytes: &[u8], lz4: bool) -> Result<Option<Self>, Broken> {
        let Some((fields, checksum)) =
            bytes.get(..header_len(lz4)).and_then(<[u8]>::split_last_chunk::<CRC24_LEN>)
        else {
            return Ok(None);
        };
        if header_checksum(fields) != little_endian(checksum) {
            return Err(Broken::HeaderChecksum);
        }
        let bits = little_endian(fields);
        #[expect(clippy::cast_possible_truncation, reason = "masked to 17 bits")]
        let length = |shift: u32| (bits >> shift) as usize & MAX_PAYLOAD;
        Ok(Some(Self {
            payload_len: length(0),
            inflated_len: if lz4 { length(LENGTH_BITS) } else { 0 },
            self_contained: bits >> flag_bit(lz4) & 1 == 1,
        }))
    }

    /// Fills the first [`header_len`] bytes of `out`.
    pub(super) fn write(&self, out: &mut [u8], lz4: bool) {
        let bits = self.payload_len as u64
            | (self.inflated_len as u64) << LENGTH_BITS
            | u64::from(self.self_contained) << flag_bit(lz4);
        let bytes = bits.to_le_bytes();
        let fields = bytes.get(..header_len(lz4) - CRC24_LEN).unwrap_or_default();
        let checksum = header_checksum(fields).to_le_bytes();
        for (slot, byte) in out.iter_mut().zip(fields.iter().chain(checksum.iter().take(CRC24_LEN))) {
            *slot = *byte;
        }
    }
}

pub(super) fn trailer(payload: &[u8]) -> [u8; TRAILER_LEN] {
    crc32(payload).to_le_bytes()
}
