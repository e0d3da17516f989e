//! Turns received bytes into envelopes.
//!
//! Small envelopes are slices of the read buffer. A large one is announced by its header, and the caller
//! chooses to collect it, having found the memory, or to take it in pieces as it arrives.

use std::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::{
    Broken, Framing,
    envelope::{Envelope, HEADER_LEN, Header, split},
    segment::{self, SegmentHeader},
};

/// Envelopes above this size are announced before they are buffered.
pub const LARGE: usize = 64 * 1024;

/// The read buffer starts small, for the many quiet connections, and doubles each time that a read fills it.
const MIN_BUFFER: usize = 1024;

/// A longer envelope than this has a buffer of its own. A shorter one keeps the read buffer from being freed.
pub const MAX_BUFFER: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Whole(Envelope),
    /// Repeated until [`Decoder::collect`] or [`Decoder::stream`] is called.
    Large(Header),
    /// Part of a streamed envelope. The first holds at least the header.
    Piece {
        bytes: Bytes,
        first: bool,
        last: bool,
    },
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Between,
    Announced(Header),
    /// `assembly` joins the pieces from segments. A bare envelope gathers in the read buffer itself.
    Collecting {
        header: Header,
        assembly: BytesMut,
    },
    Streaming {
        remaining: usize,
        first: bool,
    },
    PutBack(Box<Envelope>),
}

#[derive(Debug, Default)]
pub struct Decoder {
    framing: Framing,
    state: State,
    received: BytesMut,
    /// The size of the allocation behind `received`, of which it shows only the unread part.
    allocated: usize,
    /// How long `received` must become before anything more can be decoded.
    needed: usize,
    /// Whether the last read used all the room that it had.
    filled: bool,
    /// What is left of the current segment's payload.
    payload: BytesMut,
    self_contained: bool,
    /// How many more bytes segments may be decompressed to. `None` unless the caller works in slices.
    slice: Option<usize>,
    /// Whether a segment waits for the next slice.
    is_cut_short: bool,
}

impl Decoder {
    /// Takes effect at the next envelope.
    pub fn set_framing(&mut self, framing: Framing) {
        self.framing = framing;
    }

    /// Room for one read, to be followed by [`Self::on_read`]. `may_grow` is asked for the extra bytes
    /// before the buffer grows, and is told whether decoding cannot go on without them. The buffer grows at
    /// once to the whole length of a segment or collected envelope, so that one begun can be finished.
    pub fn buffer(&mut self, mut may_grow: impl FnMut(usize, bool) -> bool) -> Option<&mut BytesMut> {
        let least = self.needed.max(self.received.len() + 1).max(MIN_BUFFER);
        let mut size = self.allocated;
        let doubled = (size * 2).min(MAX_BUFFER);
        if mem::take(&mut self.filled) && doubled > size.max(least) && may_grow(doubled - size, false) {
            size = doubled;
        } else if least > size {
            size = may_grow(least - size, true).then_some(least)?;
        }
        let roomy = self.received.capacity() >= least.max(size / 2);
        if size > self.allocated || !(roomy || self.received.try_reclaim(size - self.received.len())) {
            let mut fresh = BytesMut::with_capacity(size);
            fresh.extend_from_slice(&self.received);
            self.received = fresh;
            self.allocated = size;
        }
        Some(&mut self.received)
    }

    pub fn on_read(&mut self) {
        self.filled = self.received.len() == self.received.capacity();
    }

    /// From now until the next call, it decompresses only about as much as one read can bring.
    pub fn begin_slice(&mut self) {
        (self.slice, self.is_cut_short) = (Some(MAX_BUFFER), false);
    }

    /// Makes the frame that it has just given the next one again.
    pub fn put_back(&mut self, envelope: Envelope) {
        self.state = State::PutBack(envelope.into());
    }

    /// Whether it has been kept from giving a frame for which it needs no more bytes.
    pub fn has_more(&self) -> bool {
        self.is_cut_short || matches!(self.state, State::PutBack(_))
    }

    /// The next byte, while framing is bare.
    pub fn peek(&self) -> Option<u8> {
        self.received.first().copied()
    }

    /// Whether a message has begun and not ended.
    pub fn is_partway(&self) -> bool {
        !(matches!(self.state, State::Between) && self.received.is_empty() && self.payload.is_empty())
    }

    /// Whether an envelope has begun for which the memory has been found.
    pub fn is_collecting(&self) -> bool {
        match &self.state {
            State::Collecting { header, .. } => header.size() > LARGE,
            State::PutBack(envelope) => envelope.header.size() > LARGE,
            _ => false,
        }
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        let assembly = match &self.state {
            State::Collecting { assembly, .. } => assembly.capacity(),
            State::PutBack(envelope) => envelope.bytes.len(),
            _ => 0,
        };
        self.allocated + assembly + if self.framing == Framing::Lz4Segments { self.payload.len() } else { 0 }
    }

    /// Frees the read buffer if it is empty.
    pub fn trim(&mut self) {
        if self.received.is_empty() && self.payload.is_empty() {
            self.received = BytesMut::new();
            self.payload = BytesMut::new();
            self.allocated = 0;
        }
    }

    /// Buffers the announced envelope, which adds at most its size to [`Self::held`].
    pub fn collect(&mut self) {
        if let State::Announced(header) = self.state {
            let mut assembly = BytesMut::new();
            if self.framing == Framing::Bare {
                self.needed = header.size();
                self.buffer(|_, needed| needed);
            } else if !self.self_contained {
                assembly.reserve(header.size());
            }
            self.state = State::Collecting { header, assembly };
        }
    }

    /// Yields the announced envelope in pieces.
    pub fn stream(&mut self) {
        if let State::Announced(header) = self.state {
            self.state = State::Streaming { remaining: header.size(), first: true };
        }
    }

    /// The whole envelopes that come next, with their bodies, up to [`LARGE`] bytes in all. They stay until taken.
    pub fn peek_small(&mut self) -> Result<impl Iterator<Item = (Header, &[u8])>, Broken> {
        let rest: &[u8] = if !matches!(self.state, State::Between) {
            &[]
        } else if self.framing == Framing::Bare {
            &self.received
        } else if (!self.payload.is_empty() || self.next_segment()?) && self.self_contained {
            &self.payload
        } else {
            &[]
        };
        Ok(split(rest.get(..LARGE).unwrap_or(rest)))
    }

    /// So many bytes of the envelopes that [`Self::peek_small`] gave.
    pub fn take_small(&mut self, len: usize) -> Bytes {
        let source = if self.framing == Framing::Bare { &mut self.received } else { &mut self.payload };
        source.split_to(len.min(source.len())).freeze()
    }

    /// `None` when more bytes are needed.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Broken> {
        let bare = self.framing == Framing::Bare;
        self.needed = 0;
        loop {
            while !bare && self.payload.is_empty() && !matches!(self.state, State::PutBack(_)) {
                if !self.next_segment()? {
                    return Ok(None);
                }
            }
            let source = if bare { &mut self.received } else { &mut self.payload };
            match &mut self.state {
                State::Between => {
                    let Some(header) = source.first_chunk::<HEADER_LEN>() else {
                        return if bare { Ok(None) } else { Err(Broken::Boundaries) };
                    };
                    let header = Header::parse(header)?;
                    let size = header.size();
                    if !bare && if self.self_contained { size > source.len() } else { size < source.len() } {
                        return Err(Broken::Boundaries);
                    }
                    if size > LARGE {
                        self.state = State::Announced(header);
                    } else if size <= source.len() {
                        return Ok(Some(Frame::Whole(Envelope {
                            header,
                            bytes: source.split_to(size).freeze(),
                        })));
                    } else {
                        let assembly = BytesMut::with_capacity(if bare { 0 } else { size });
                        self.state = State::Collecting { header, assembly };
                    }
                }
                State::PutBack(envelope) => {
                    let envelope = Envelope::clone(envelope);
                    self.state = State::Between;
                    return Ok(Some(Frame::Whole(envelope)));
                }
                State::Announced(header) => return Ok(Some(Frame::Large(*header))),
                State::Collecting { header, assembly } => {
                    let (header, size) = (*header, header.size());
                    let bytes = if assembly.is_empty() && size <= source.len() {
                        source.split_to(size)
                    } else if bare {
                        self.needed = size;
                        return Ok(None);
                    } else {
                        assembly.extend_from_slice(&mem::take(source));
                        if assembly.len() < size {
                            continue;
                        }
                        mem::take(assembly)
                    };
                    self.state = State::Between;
                    if size > MAX_BUFFER && bare {
                        // The buffer was made for this envelope, and leaves with it.
                        self.trim();
                    }
                    return Ok(Some(Frame::Whole(Envelope { header, bytes: bytes.freeze() })));
                }
                State::Streaming { .. } if source.is_empty() => return Ok(None),
                State::Streaming { remaining, first } => {
                    let bytes = source.split_to(source.len().min(*remaining)).freeze();
                    *remaining -= bytes.len();
                    let (first, last) = (mem::take(first), *remaining == 0);
                    if last {
                        self.state = State::Between;
                    }
                    return Ok(Some(Frame::Piece { bytes, first, last }));
                }
            }
        }
    }

    /// Checks and unwraps one segment into `payload`. False when more bytes are needed.
    fn next_segment(&mut self) -> Result<bool, Broken> {
        // An empty slice would still keep the read buffer from being used again.
        self.payload = BytesMut::new();
        let lz4 = self.framing == Framing::Lz4Segments;
        let Some(header) = SegmentHeader::parse(&self.received, lz4)? else { return Ok(false) };
        let size = segment::header_len(lz4) + header.payload_len + segment::TRAILER_LEN;
        if self.received.len() < size {
            self.needed = size;
            return Ok(false);
        }
        self.is_cut_short = self.slice == Some(0);
        if self.is_cut_short {
            return Ok(false);
        }
        self.slice = self.slice.map(|left| left.saturating_sub(header.inflated_len));
        self.received.advance(segment::header_len(lz4));
        let mut payload = self.received.split_to(header.payload_len);
        if !self.received.starts_with(&segment::trailer(&payload)) {
            return Err(Broken::BodyChecksum);
        }
        self.received.advance(segment::TRAILER_LEN);
        if header.inflated_len > 0 {
            let mut inflated = BytesMut::zeroed(header.inflated_len);
            if lz4_flex::block::decompress_into(&payload, &mut inflated).ok() != Some(header.inflated_len) {
                return Err(Broken::Decompression);
            }
            payload = inflated;
        }
        let remaining = match &self.state {
            State::Between | State::Announced(_) | State::PutBack(_) => None,
            State::Collecting { header, assembly } => Some(header.size() - assembly.len()),
            State::Streaming { remaining, .. } => Some(*remaining),
        };
        if remaining.is_some_and(|remaining| header.self_contained || payload.len() > remaining) {
            return Err(Broken::Boundaries);
        }
        self.payload = payload;
        self.self_contained = header.self_contained;
        Ok(true)
    }
}
