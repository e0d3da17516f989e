//! Turns envelopes into bytes that wait to be written.
//!
//! Small envelopes are copied side by side, so that many leave in one write and share one segment.

use std::{collections::VecDeque, io::IoSlice, mem};

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{
    Framing,
    decoder::{LARGE, MAX_BUFFER},
    segment::{self, SegmentHeader},
};

/// The tail is sealed at this length, so that a backlog is freed as it is written, and so that a segment
/// of small envelopes always fits its payload.
const SEAL_AT: usize = segment::MAX_PAYLOAD - LARGE;

/// LZ4 finds nothing to save in a payload shorter than this.
const MIN_COMPRESSIBLE: usize = 128;

#[derive(Debug)]
struct Sealed {
    bytes: Bytes,
    /// The memory that it holds.
    held: usize,
    /// Whether it is a long envelope that is yet to be cut into segments. That is done as it is written, since all at
    /// once would hold up the thread.
    is_uncut: bool,
}

#[derive(Debug, Default)]
pub struct Encoder {
    framing: Framing,
    sealed: VecDeque<Sealed>,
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
        } else if self.framing != Framing::Bare && envelope.len() <= segment::MAX_PAYLOAD {
            self.close_segment(true);
            self.append(envelope);
        } else {
            self.seal();
            let is_uncut = self.framing != Framing::Bare;
            self.add_sealed(Sealed { bytes: envelope.clone(), held: envelope.len(), is_uncut });
        }
    }

    /// Adds part of an envelope, out of a read buffer. Nothing else may be added until its last part has been.
    pub fn push_piece(&mut self, piece: &Bytes) {
        if self.framing == Framing::Bare && piece.len() > LARGE {
            self.seal();
            self.add_sealed(Sealed {
                bytes: piece.clone(),
                held: piece.len().max(MAX_BUFFER),
                is_uncut: false,
            });
        } else {
            self.copy_piece(piece);
        }
    }

    fn copy_piece(&mut self, piece: &[u8]) {
        self.close_segment(true);
        for part in piece.chunks(segment::MAX_PAYLOAD) {
            self.copy(part);
            self.close_segment(false);
            self.seal_if_long();
        }
    }

    /// Makes the first bytes ready to be written.
    #[inline]
    fn prepare(&mut self) {
        self.close_segment(true);
        let Some(uncut) = self.sealed.front_mut().filter(|first| first.is_uncut) else { return };
        let part = uncut.bytes.split_to(uncut.bytes.len().min(segment::MAX_PAYLOAD));
        self.sealed_held -=
            self.sealed.pop_front_if(|first| first.bytes.is_empty()).map_or(0, |done| done.held);
        let mut segment = Self { framing: self.framing, ..Self::default() };
        segment.copy_piece(&part);
        segment.seal();
        self.sealed_len = self.sealed_len + segment.sealed_len - part.len();
        self.sealed_held += segment.sealed_held;
        segment.sealed.into_iter().for_each(|sealed| self.sealed.push_front(sealed));
    }

    /// The next bytes to write; empty if there are none.
    pub fn chunk(&mut self) -> &[u8] {
        self.prepare();
        match self.sealed.front() {
            Some(first) => &first.bytes,
            None => self.tail.get(self.written..).unwrap_or_default(),
        }
    }

    /// The same and the chunks after it, as many as fit and up to `most` bytes. Says how many chunks that is.
    pub fn chunks<'a>(&'a mut self, out: &mut [IoSlice<'a>], mut most: usize) -> usize {
        self.prepare();
        let sealed = self.sealed.iter().map(|sealed| (!sealed.is_uncut).then_some(&*sealed.bytes));
        let chunks = sealed.chain([self.tail.get(self.written..)]).map_while(|chunk| {
            let chunk = chunk?.get(..most).or(chunk).filter(|chunk| !chunk.is_empty())?;
            most -= chunk.len();
            Some(chunk)
        });
        out.iter_mut().zip(chunks).map(|(slot, chunk)| *slot = IoSlice::new(chunk)).count()
    }

    /// Records that the next `count` bytes were written.
    pub fn advance(&mut self, mut count: usize) {
        while let Some(Sealed { bytes, held, .. }) = self.sealed.front_mut() {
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
            self.add_sealed(Sealed { bytes, held, is_uncut: false });
        }
    }

    fn add_sealed(&mut self, sealed: Sealed) {
        self.sealed_len += sealed.bytes.len();
        self.sealed_held += sealed.held;
        self.sealed.push_back(sealed);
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
