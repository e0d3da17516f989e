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
    /// The schema may change. With when the request arrived.
    Schema(Moment),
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
    /// It holds no permit any more. Its answer is passed on if one comes after all.
    GivenUp { as_shed: bool },
}

impl State {
    fn into_permit(self) -> Option<Permit> {
        if let Self::Sent(_, permit) = self { permit } else { None }
    }
}

#[derive(Debug, Default)]
pub(super) struct Streams {
    slots: HashMap<i16, (Expect, State)>,
    unsent_bytes: usize,
    given_up: usize,
    /// Requests that the node has shed without saying which, and that are not yet given up.
    shed: usize,
}

impl Streams {
    /// How many requests are still expected to be answered.
    pub(super) fn count(&self) -> usize {
        self.slots.len() - self.given_up
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub(super) fn check_free(&self, stream: i16) -> Result<(), Violation> {
        if self.slots.contains_key(&stream) { Err(Violation::StreamInUse) } else { Ok(()) }
    }

    /// `held` is memory that the request holds elsewhere.
    pub(super) fn open(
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
    #[expect(clippy::result_large_err, reason = "it is inlined, so the permit is not copied")]
    pub(super) fn open_sent(&mut self, stream: i16, permit: Permit, now: Moment) -> Result<(), Permit> {
        let Entry::Vacant(slot) = self.slots.entry(stream) else { return Err(permit) };
        slot.insert((Expect::Plain, State::Sent(now, Some(permit))));
        Ok(())
    }

    /// Frees the stream if it has a permit, and its answer need not be read.
    #[inline]
    pub(super) fn answer_plain(&mut self, stream: i16) -> Option<Permit> {
        match self.slots.remove(&stream)? {
            (Expect::Plain, State::Sent(_, Some(permit))) => Some(permit),
            other => {
                self.slots.insert(stream, other);
                None
            }
        }
    }

    /// Moves a request that has to wait out of the read buffer.
    pub(super) fn keep(&mut self, stream: i16) {
        if let Some((_, State::Unsent(request, _))) = self.slots.get_mut(&stream) {
            *request = unpinned(request);
        }
    }

    /// Marks a request as sent, and gives its bytes.
    pub(super) fn send(&mut self, stream: i16, permit: Option<Permit>, now: Moment) -> Option<Bytes> {
        let (_, state) = self.slots.get_mut(&stream)?;
        let State::Unsent(request, held) = mem::replace(state, State::Sent(now, permit)) else { return None };
        self.unsent_bytes -= held;
        Some(request)
    }

    /// Frees the stream of a request that will not be sent.
    pub(super) fn refuse(&mut self, stream: i16) -> Option<Expect> {
        let (expect, state) = self.slots.remove(&stream)?;
        if let State::Unsent(_, held) = state {
            self.unsent_bytes -= held;
        }
        Some(expect)
    }

    /// `None` if the node owes no answer on this stream.
    pub(super) fn expected(&self, stream: i16) -> Option<&Expect> {
        self.slots
            .get(&stream)
            .and_then(|(expect, state)| (!matches!(state, State::Unsent(..))).then_some(expect))
    }

    /// Frees the stream of an answered request. `None` if the node owed no answer on it.
    pub(super) fn answer(&mut self, stream: i16) -> Option<(Expect, Option<Permit>)> {
        match self.slots.remove(&stream)? {
            (expect, State::Sent(_, permit)) => Some((expect, permit)),
            (expect, State::GivenUp { as_shed }) => {
                self.given_up -= 1;
                // The node has shed another request than was guessed.
                self.shed += usize::from(as_shed);
                Some((expect, None))
            }
            unsent => {
                self.slots.insert(stream, unsent);
                None
            }
        }
    }

    pub(super) fn on_shed(&mut self) {
        self.shed += 1;
    }

    /// A node sheds what has waited longest, so the oldest requests are taken to be the ones.
    pub(super) fn give_up_shed(&mut self) -> Vec<(i16, Option<Permit>)> {
        if self.shed == 0 {
            return Vec::new();
        }
        let mut sent: Vec<_> = self.may_give_up().collect();
        sent.sort_unstable();
        sent.truncate(mem::take(&mut self.shed));
        self.give_up(sent, true)
    }

    pub(super) fn give_up_sent_before(&mut self, time: Moment) -> Vec<(i16, Option<Permit>)> {
        let overdue = self.may_give_up().filter(|(sent, _)| *sent < time).collect();
        self.give_up(overdue, false)
    }

    /// All that the node has, with when it was sent. No request can be read while a `USE` is unanswered.
    fn may_give_up(&self) -> impl Iterator<Item = (Moment, i16)> {
        self.slots.iter().filter_map(|(stream, slot)| match slot {
            (Expect::Use, _) => None,
            (_, State::Sent(at, _)) => Some((*at, *stream)),
            _ => None,
        })
    }

    fn give_up(&mut self, sent: Vec<(Moment, i16)>, as_shed: bool) -> Vec<(i16, Option<Permit>)> {
        self.given_up += sent.len();
        let give_up = |(_, stream)| {
            let (_, state) = self.slots.get_mut(&stream)?;
            Some((stream, mem::replace(state, State::GivenUp { as_shed }).into_permit()))
        };
        sent.into_iter().filter_map(give_up).collect()
    }

    pub(super) fn drop_unsent(&mut self) {
        self.slots.retain(|_, (_, state)| !matches!(state, State::Unsent(..)));
        self.unsent_bytes = 0;
    }

    /// Frees all streams.
    pub(super) fn drain_permits(&mut self) -> impl Iterator<Item = Permit> + use<> {
        mem::take(self).slots.into_values().filter_map(|(_, state)| state.into_permit())
    }

    /// When the request that the node has had longest was sent.
    pub(super) fn oldest_sent(&self) -> Option<Moment> {
        let times = self.slots.values().filter_map(|(_, state)| match state {
            State::Sent(at, _) => Some(*at),
            _ => None,
        });
        times.min()
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.unsent_bytes + self.slots.capacity() * size_of::<(i16, (Expect, State))>() * 8 / 7
    }

    pub(super) fn trim(&mut self) {
        self.slots.shrink_to(self.slots.len() * 2);
    }
}

/// The same envelope, in a way that does not keep a read buffer from being used again.
pub(super) fn unpinned(envelope: &Bytes) -> Bytes {
    if envelope.len() > MAX_BUFFER { envelope.clone() } else { Bytes::copy_from_slice(envelope) }
}
