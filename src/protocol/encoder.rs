//! Turns envelopes into bytes that wait to be written.
//!
//! Small envelopes are copied side by side, so that many leave in one write and share one segment.

use std::{collections::VecDeque, io::IoSlice, mem};

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{
    Framing,
    decoder::LARGE,
    segment::{self, SegmentHeader},
};

/// The tail is sealed at this length, so that a backlog is freed as it is written, and so that a segment
/// of small envelopes always fits its payload.
const SEAL_AT: usize = segment::MAX_PAYLOAD - LARGE;

/// LZ4 finds nothing to save in a payload shorter than this.
const MIN_COMPRESSIBLE: usize = 128;

#[derive(Debug, Default)]
pub struct Encoder {
    framing: Framing,
    /// Each chunk with the memory that it holds.
    sealed: VecDeque<(Bytes, usize)>,
    sealed_len: usize,
    sealed_held: usize,
    tail: BytesMut,
    /// How much of `tail` has been written.
    written: usize,
    /// Where the unfinished segment starts in `tail`.
    open_segment: Option<usize>,
}

impl Encoder {
    /// Takes effect at the next envelope.
    pub fn set_framing(&mut self, framing: Framing) {
        self.close_segment(true);
        self.framing = framing;
    }

    /// Adds a whole envelope, or several of up to [`LARGE`] bytes in all. A large one is kept by reference.
    pub fn push(&mut self, envelope: &Bytes) {
        if envelope.len() <= LARGE {
            self.append(envelope);
        } else if self.framing == Framing::Bare {
            self.seal();
            self.add_sealed(envelope.clone(), envelope.len());
        } else if envelope.len() <= segment::MAX_PAYLOAD {
            self.close_segment(true);
            self.append(envelope);
        } else {
            self.push_piece(envelope);
        }
    }

    /// Adds part of an envelope. Nothing else may be added until its last part has been.
    pub fn push_piece(&mut self, piece: &[u8]) {
        self.close_segment(true);
        for part in piece.chunks(segment::MAX_PAYLOAD) {
            self.copy(part);
            self.close_segment(false);
            self.seal_if_long();
        }
    }

    /// The next bytes to write; empty if there are none.
    pub fn chunk(&mut self) -> &[u8] {
        self.close_segment(true);
        match self.sealed.front() {
            Some((bytes, _)) => bytes,
            None => self.tail.get(self.written..).unwrap_or_default(),
        }
    }

    /// The same and the chunks after it, as many as fit. Says how many that is.
    pub fn chunks<'a>(&'a mut self, out: &mut [IoSlice<'a>]) -> usize {
        self.close_segment(true);
        let tail = self.tail.get(self.written..).filter(|tail| !tail.is_empty());
        let chunks = self.sealed.iter().map(|(bytes, _)| &**bytes).chain(tail);
        out.iter_mut().zip(chunks).map(|(slot, chunk)| *slot = IoSlice::new(chunk)).count()
    }

    /// Records that the next `count` bytes were written.
    pub fn advance(&mut self, mut count: usize) {
        while let Some((bytes, held)) = self.sealed.front_mut() {
            let part = count.min(bytes.len());
            bytes.advance(part);
            self.sealed_len -= part;
            count -= part;
            if !bytes.is_empty() {
                return;
            }
            self.sealed_held -= *held;
            self.sealed.pop_front();
        }
        self.written += count;
        if self.written == self.tail.len() {
            self.tail.clear();
            self.written = 0;
        }
    }

    /// Bytes that wait to be written.
    pub fn backlog(&self) -> usize {
        self.sealed_len + self.tail.len() - self.written
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.sealed_held + self.tail.capacity()
    }

    /// Frees the buffers if they are empty.
    pub fn trim(&mut self) {
        if self.backlog() == 0 {
            *self = Self { framing: self.framing, ..Self::default() };
        }
    }

    fn append(&mut self, envelope: &[u8]) {
        self.copy(envelope);
        self.seal_if_long();
    }

    fn copy(&mut self, bytes: &[u8]) {
        if self.framing != Framing::Bare && self.open_segment.is_none() {
            let header_len = segment::header_len(self.framing == Framing::Lz4Segments);
            self.tail.reserve(header_len + bytes.len() + segment::TRAILER_LEN);
            self.open_segment = Some(self.tail.len());
            self.tail.put_bytes(0, header_len);
        }
        self.tail.extend_from_slice(bytes);
    }

    fn seal_if_long(&mut self) {
        if self.tail.len() >= SEAL_AT {
            self.seal();
        }
    }

    fn seal(&mut self) {
        self.close_segment(true);
        if self.tail.len() > self.written {
            let held = self.tail.capacity();
            let bytes = mem::take(&mut self.tail).freeze().slice(mem::take(&mut self.written)..);
            self.add_sealed(bytes, held);
        }
    }

    fn add_sealed(&mut self, bytes: Bytes, held: usize) {
        self.sealed_len += bytes.len();
        self.sealed_held += held;
        self.sealed.push_back((bytes, held));
    }

    fn close_segment(&mut self, self_contained: bool) {
        let Some(start) = self.open_segment.take() else { return };
        let lz4 = self.framing == Framing::Lz4Segments;
        let payload_start = start + segment::header_len(lz4);
        let mut inflated_len = 0;
        let plain = self.tail.get(payload_start..).unwrap_or_default();
        if lz4 && plain.len() >= MIN_COMPRESSIBLE {
            let compressed = lz4_flex::block::compress(plain);
            if compressed.len() < plain.len() {
                inflated_len = plain.len();
                self.tail.truncate(payload_start);
                self.tail.extend_from_slice(&compressed);
            }
        }
        let payload = self.tail.get(payload_start..).unwrap_or_default();
        let trailer = segment::trailer(payload);
        let header = SegmentHeader { payload_len: payload.len(), inflated_len, self_contained };
        header.write(self.tail.get_mut(start..).unwrap_or_default(), lz4);
        self.tail.extend_from_slice(&trailer);
    }
}
