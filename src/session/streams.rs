//! The requests on one connection that have not been answered, by stream id.

use std::{collections::hash_map::Entry, mem};

use bytes::Bytes;

use super::ending::Violation;
use crate::{
    admission::Permit,
    hashing::HashMap,
    moment::Moment,
    protocol::decoder::MAX_BUFFER,
    statement::{Statement, system::Selection},
};

/// What a request that is not yet sent costs beside its bytes: its place in a queue, and its allocation.
const UNSENT_OVERHEAD: usize = 256;

/// What the proxy must do with an answer beside passing it on.
#[derive(Debug)]
pub(super) enum Expect {
    Plain,
    /// Add this warning to it.
    Warning(Box<str>),
    Supported,
    Use,
    Prepared(Box<Statement>),
    /// It may hold nodes' addresses.
    Ring {
        selection: Option<Selection>,
        skip_metadata: bool,
    },
}

#[derive(Debug)]
enum State {
    /// With the bytes of memory that it holds.
    Unsent(Bytes, usize),
    /// An exempt request has no permit.
    Sent(Moment, Option<Permit>),
}

#[derive(Debug, Default)]
pub(super) struct Streams {
    slots: HashMap<i16, (Expect, State)>,
    unsent_bytes: usize,
}

impl Streams {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn check_free(&self, stream: i16) -> Result<(), Violation> {
        if self.slots.contains_key(&stream) { Err(Violation::StreamInUse) } else { Ok(()) }
    }

    /// `held` is memory that the request holds elsewhere.
    pub fn open(
        &mut self,
        stream: i16,
        request: Bytes,
        held: usize,
        expect: Expect,
    ) -> Result<(), Violation> {
        let Entry::Vacant(slot) = self.slots.entry(stream) else { return Err(Violation::StreamInUse) };
        let held = held + request.len() + UNSENT_OVERHEAD;
        self.unsent_bytes += held;
        slot.insert((expect, State::Unsent(request, held)));
        Ok(())
    }

    /// For a plain request that is sent at once. `Err` if the stream is in use.
    #[inline]
    pub fn open_sent(&mut self, stream: i16, permit: Permit, now: Moment) -> Result<(), Permit> {
        let Entry::Vacant(slot) = self.slots.entry(stream) else { return Err(permit) };
        slot.insert((Expect::Plain, State::Sent(now, Some(permit))));
        Ok(())
    }

    /// Frees the stream if it has a permit, and its answer need not be read.
    #[inline]
    pub fn answer_plain(&mut self, stream: i16) -> Option<Permit> {
        match self.slots.remove(&stream)? {
            (Expect::Plain, State::Sent(_, Some(permit))) => Some(permit),
            other => {
                self.slots.insert(stream, other);
                None
            }
        }
    }

    /// Moves a request that has to wait out of the read buffer.
    pub fn keep(&mut self, stream: i16) {
        if let Some((_, State::Unsent(request, _))) = self.slots.get_mut(&stream) {
            *request = unpinned(request);
        }
    }

    /// Marks a request as sent, and gives its bytes.
    pub fn send(&mut self, stream: i16, permit: Option<Permit>, now: Moment) -> Option<Bytes> {
        let (_, state) = self.slots.get_mut(&stream)?;
        let State::Unsent(request, held) = mem::replace(state, State::Sent(now, permit)) else { return None };
        self.unsent_bytes -= held;
        Some(request)
    }

    /// Frees the stream of a request that will not be sent.
    pub fn refuse(&mut self, stream: i16) {
        if let Some((_, State::Unsent(_, held))) = self.slots.remove(&stream) {
            self.unsent_bytes -= held;
        }
    }

    /// `None` if the node owes no answer on this stream.
    pub fn expected(&self, stream: i16) -> Option<&Expect> {
        self.slots.get(&stream).and_then(|(expect, state)| matches!(state, State::Sent(..)).then_some(expect))
    }

    /// Frees the stream of an answered request. `None` if the node owed no answer on it.
    pub fn answer(&mut self, stream: i16) -> Option<(Expect, Option<Permit>)> {
        match self.slots.remove(&stream)? {
            (expect, State::Sent(_, permit)) => Some((expect, permit)),
            unsent => {
                self.slots.insert(stream, unsent);
                None
            }
        }
    }

    pub fn drop_unsent(&mut self) {
        self.slots.retain(|_, (_, state)| matches!(state, State::Sent(..)));
        self.unsent_bytes = 0;
    }

    /// Frees all streams.
    pub fn drain_permits(&mut self) -> impl Iterator<Item = Permit> + use<> {
        mem::take(self).slots.into_values().filter_map(|(_, state)| match state {
            State::Sent(_, permit) => permit,
            State::Unsent(..) => None,
        })
    }

    /// When the request that the node has had longest was sent.
    pub fn oldest_sent(&self) -> Option<Moment> {
        let times = self.slots.values().filter_map(|(_, state)| match state {
            State::Sent(at, _) => Some(*at),
            State::Unsent(..) => None,
        });
        times.min()
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.unsent_bytes + self.slots.capacity() * size_of::<(i16, (Expect, State))>() * 8 / 7
    }

    pub fn trim(&mut self) {
        self.slots.shrink_to(self.slots.len() * 2);
    }
}

/// The same envelope, in a way that does not keep a read buffer from being used again.
pub(super) fn unpinned(envelope: &Bytes) -> Bytes {
    if envelope.len() > MAX_BUFFER { envelope.clone() } else { Bytes::copy_from_slice(envelope) }
}
