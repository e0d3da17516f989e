//! The four byte streams of a connection pair, and the dialect that they share.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use bytes::Bytes;
use cassandra_protocol::frame::message_error::ErrorType;

use super::{
    ending::{NodeFault, Violation},
    quantum::Quantum,
};
use crate::moment::Moment;
use crate::protocol::{
    Framing, Malformed, Opcode, Version,
    compression::{Codec, Unreadable, plain_body},
    decoder::{Decoder, Frame},
    encoder::Encoder,
    envelope::{Envelope, Header},
    handshake, response,
};

/// About what a delayed error holds, with its place in the map.
const DELAYED_ERROR: usize = 256;

/// The answers that must wait for the end of another.
#[derive(Debug, Default)]
struct Deferred {
    answers: Vec<Bytes>,
    len: usize,
}

#[derive(Debug)]
pub(super) struct Wires {
    pub from_client: Decoder,
    pub to_node: Encoder,
    pub from_node: Decoder,
    pub to_client: Encoder,
    pub request_quantum: Quantum,
    pub answer_quantum: Quantum,
    /// That of the client's first message.
    pub version: Version,
    /// For bodies. Segments have their own compression.
    pub codec: Option<Codec>,
    /// `Some` while an answer passes in pieces.
    deferred: Option<Box<Deferred>>,
    /// Errors that the client is to get later, by their time and stream.
    delayed: BTreeMap<(Moment, i16), Bytes>,
    /// Whether the client is to get nothing more.
    muted: bool,
}

impl Wires {
    pub(super) fn new() -> Self {
        Self {
            from_client: Decoder::default(),
            to_node: Encoder::default(),
            from_node: Decoder::default(),
            to_client: Encoder::default(),
            request_quantum: Quantum::default(),
            answer_quantum: Quantum::default(),
            version: Version::V4,
            codec: None,
            deferred: None,
            delayed: BTreeMap::new(),
            muted: false,
        }
    }

    pub(super) fn begin_step(&mut self, is_long: bool) {
        self.request_quantum = Quantum::new(is_long);
        self.answer_quantum = Quantum::new(is_long);
        self.from_client.begin_slice();
        self.from_node.begin_slice();
    }

    /// Makes all that follows travel in segments.
    pub(super) fn use_segments(&mut self) {
        let framing = if self.codec.take().is_some() { Framing::Lz4Segments } else { Framing::Segments };
        self.from_client.set_framing(framing);
        self.to_node.set_framing(framing);
        self.from_node.set_framing(framing);
        self.to_client.set_framing(framing);
    }

    /// The client's next frame, if its header is one that a request may have.
    pub(super) fn next_request(&mut self) -> Result<Option<Frame>, Violation> {
        let frame = self.from_client.next_frame()?;
        if let Some(Frame::Whole(Envelope { header, .. }) | Frame::Large(header)) = &frame {
            if header.version != u8::from(self.version) {
                return Err(Violation::VersionChanged);
            }
            if header.stream < 0 {
                return Err(Violation::NegativeStream);
            }
        }
        Ok(frame)
    }

    /// The body of a node's message, decompressed to at most `cap` bytes.
    pub(super) fn answer_body<'a>(
        &self,
        envelope: &'a Envelope,
        cap: usize,
    ) -> Result<Cow<'a, [u8]>, NodeFault> {
        plain_body(envelope, self.codec, cap).map_err(|unreadable| match unreadable {
            Unreadable::TooLarge(_) => NodeFault::TooLarge,
            Unreadable::Malformed => Malformed.into(),
        })
    }

    pub(super) fn answer(&mut self, envelope: &Bytes) {
        match self.deferred.as_deref_mut() {
            _ if self.muted => {}
            Some(Deferred { answers, len }) => {
                *len += envelope.len();
                answers.push(envelope.clone());
            }
            None => self.to_client.push(envelope),
        }
    }

    pub(super) fn answer_after(&mut self, delay: Duration, stream: i16, error: &Bytes, now: Moment) {
        if delay.is_zero() || self.muted {
            self.answer(error);
        } else {
            self.delayed.insert((now + delay, stream), error.clone());
        }
    }

    /// When the first delayed answer is due.
    pub(super) fn next_delayed(&self) -> Option<Moment> {
        self.delayed.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn release_delayed(&mut self, now: Moment) {
        while self.next_delayed().is_some_and(|due| due <= now)
            && let Some((_, error)) = self.delayed.pop_first()
        {
            self.answer(&error);
        }
    }

    pub(super) fn answer_piece(&mut self, piece: &Bytes, first: bool, last: bool) {
        if self.muted || (first && last) {
            return self.answer(piece);
        }
        self.to_client.push_piece(piece);
        if first {
            self.deferred = Some(Default::default());
        } else if let Some(deferred) = self.deferred.take_if(|_| last) {
            deferred.answers.iter().for_each(|answer| self.to_client.push(answer));
        }
    }

    /// Passes on the answer to OPTIONS, without the options that do not work through the proxy.
    pub(super) fn answer_options(&mut self, envelope: &Envelope, cap: usize) -> Result<(), NodeFault> {
        if envelope.header.opcode() != Some(Opcode::Supported) {
            self.answer(&envelope.bytes);
            return Ok(());
        }
        let body = self.answer_body(envelope, cap)?;
        let options = handshake::offered_options(response::message(&envelope.header, &body)?)?;
        let header = Header::new(envelope.header.version, envelope.header.stream, Opcode::Supported);
        self.answer(&Envelope::new(header, &options).bytes);
        Ok(())
    }

    pub(super) fn error(&mut self, stream: i16, ty: ErrorType, message: String) {
        self.answer(&response::error(self.version, stream, ty, message));
    }

    pub(super) fn protocol_error(&mut self, stream: i16, problem: impl std::fmt::Display) {
        self.error(stream, ErrorType::Protocol, format!("cql-throttle: {problem}"));
    }

    /// Drops what the client has sent, and all answers that are not yet on their way to it.
    pub(super) fn mute(&mut self) {
        // These tell the client that a request was not executed, which a closed connection would not.
        self.release_delayed(Moment(u64::MAX));
        self.muted = true;
        self.deferred = None;
        self.from_client = Decoder::default();
    }

    /// Bytes of answers that the client has not taken.
    pub(super) fn unread(&self) -> usize {
        self.to_client.backlog() + self.deferred_len()
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.from_client.held()
            + self.to_node.held()
            + self.from_node.held()
            + self.to_client.held()
            + self.deferred_len()
            + self.delayed.len() * DELAYED_ERROR
    }

    /// Frees the buffers that are empty.
    pub(super) fn trim(&mut self) {
        self.from_client.trim();
        self.to_node.trim();
        self.from_node.trim();
        self.to_client.trim();
    }

    fn deferred_len(&self) -> usize {
        self.deferred
            .as_deref()
            .map_or(0, |Deferred { answers, len }| len + answers.capacity() * size_of::<Bytes>())
    }
}
