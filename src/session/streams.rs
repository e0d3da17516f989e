//! The requests on one connection that have not been answered, by stream id.

use std::{collections::hash_map, mem};

use bytes::Bytes;
use slab::Slab;

use super::ending::Violation;
use crate::{
    admission::Permit,
    hashing::HashMap,
    moment::Moment,
    protocol::{decoder::MAX_BUFFER, envelope::split},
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

/// One request, or all that share a permit.
#[derive(Debug)]
struct Entry {
    expect: Expect,
    state: State,
    /// The plain results that have come since [`Streams::take_results`], and their bytes.
    results: (u32, u64),
}

/// Names an entry, for as long as a stream is open on it.
#[derive(Clone, Copy, Debug)]
pub(super) struct EntryId(usize);

#[derive(Debug, Default)]
pub(super) struct Streams {
    slots: HashMap<i16, EntryId>,
    entries: Slab<Entry>,
    /// The entries that have results.
    with_results: Vec<EntryId>,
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

    fn find(&mut self, stream: i16) -> Option<&mut Entry> {
        self.entries.get_mut(self.slots.get(&stream)?.0)
    }

    #[inline]
    fn add(&mut self, expect: Expect, state: State) -> EntryId {
        EntryId(self.entries.insert(Entry { expect, state, results: (0, 0) }))
    }

    /// Takes so many of its requests out of an entry.
    #[inline]
    fn split_off(&mut self, EntryId(id): EntryId, count: u32) -> Option<(Expect, State)> {
        if let State::Sent(at, Some(permit)) = &mut self.entries.get_mut(id)?.state
            && permit.count() > count
        {
            return Some((Expect::Plain, State::Sent(*at, Some(permit.split_off(count)))));
        }
        self.entries.try_remove(id).map(|entry| (entry.expect, entry.state))
    }

    fn remove(&mut self, stream: i16) -> Option<(Expect, State)> {
        let id = self.slots.remove(&stream)?;
        self.split_off(id, 1)
    }

    /// `held` is memory that the request holds elsewhere.
    pub(super) fn open(
        &mut self,
        stream: i16,
        request: Bytes,
        held: usize,
        expect: Expect,
    ) -> Result<(), Violation> {
        self.open_on(stream, EntryId(self.entries.vacant_key()))?;
        let held = held + request.len() + UNSENT_OVERHEAD;
        self.unsent_bytes += held;
        self.add(expect, State::Unsent(request, held));
        Ok(())
    }

    /// Opens the stream of each of the envelopes, which are decided as one. If one is in use, the client is cut off and
    /// they are dropped unsent.
    pub(super) fn open_bundle(&mut self, requests: Bytes) -> Result<(), Violation> {
        let (id, mut held) = (EntryId(self.entries.vacant_key()), requests.len());
        let outcome = split(&requests).try_for_each(|(header, _)| {
            held += UNSENT_OVERHEAD;
            self.open_on(header.stream, id)
        });
        self.unsent_bytes += held;
        self.add(Expect::Plain, State::Unsent(requests, held));
        outcome
    }

    /// For plain requests that are sent at once. Each must then be opened on the entry, or taken back.
    #[inline]
    pub(super) fn add_sent(&mut self, permit: Permit, now: Moment) -> EntryId {
        self.add(Expect::Plain, State::Sent(now, Some(permit)))
    }

    #[inline]
    pub(super) fn open_on(&mut self, stream: i16, entry: EntryId) -> Result<(), Violation> {
        let hash_map::Entry::Vacant(slot) = self.slots.entry(stream) else {
            return Err(Violation::StreamInUse);
        };
        slot.insert(entry);
        Ok(())
    }

    /// Gives the permit of one of the entry's requests that will not be sent after all.
    pub(super) fn take_back(&mut self, entry: EntryId) -> Option<Permit> {
        self.split_off(entry, 1)?.1.into_permit()
    }

    /// Frees the stream and keeps its result for [`Self::take_results`], which must come before anything else. False
    /// if the request has no permit, or its answer has to be read.
    #[inline]
    pub(super) fn on_plain_result(&mut self, stream: i16, bytes: usize) -> bool {
        let Some(id) = self.slots.remove(&stream) else { return false };
        let Some(Entry { expect: Expect::Plain, state: State::Sent(_, Some(_)), results }) =
            self.entries.get_mut(id.0)
        else {
            self.slots.insert(stream, id);
            return false;
        };
        if results.0 == 0 {
            self.with_results.push(id);
        }
        *results = (results.0 + 1, results.1 + bytes as u64);
        true
    }

    /// Gives each permit whose requests have had plain results, with the bytes of those.
    pub(super) fn take_results(&mut self, mut give: impl FnMut(Permit, u64)) {
        let mut ids = mem::take(&mut self.with_results);
        for id in ids.drain(..) {
            if let Some((count, bytes)) =
                self.entries.get_mut(id.0).map(|entry| mem::take(&mut entry.results))
                && let Some((_, State::Sent(_, Some(permit)))) = self.split_off(id, count)
            {
                give(permit, bytes);
            }
        }
        self.with_results = ids;
    }

    /// Moves a request that has to wait out of the read buffer.
    pub(super) fn keep(&mut self, stream: i16) {
        if let Some(Entry { state: State::Unsent(request, _), .. }) = self.find(stream) {
            *request = unpinned(request);
        }
    }

    /// Marks a request or its bundle as sent, and gives its bytes.
    pub(super) fn send(&mut self, stream: i16, permit: Option<Permit>, now: Moment) -> Option<Bytes> {
        let state = &mut self.find(stream)?.state;
        let State::Unsent(request, held) = mem::replace(state, State::Sent(now, permit)) else { return None };
        self.unsent_bytes -= held;
        Some(request)
    }

    /// Frees the stream of a request that will not be sent, or those of its whole bundle. Gives their envelopes too.
    pub(super) fn refuse(&mut self, stream: i16) -> Option<(Expect, Bytes)> {
        let (expect, State::Unsent(requests, held)) = self.remove(stream)? else { return None };
        self.unsent_bytes -= held;
        split(&requests).skip(1).for_each(|(header, _)| _ = self.slots.remove(&header.stream));
        Some((expect, requests))
    }

    /// `None` if the node owes no answer on this stream.
    pub(super) fn expected(&self, stream: i16) -> Option<&Expect> {
        let Entry { expect, state, .. } = self.entries.get(self.slots.get(&stream)?.0)?;
        (!matches!(state, State::Unsent(..))).then_some(expect)
    }

    /// Frees the stream of an answered request. `None` if the node owed no answer on it.
    pub(super) fn answer(&mut self, stream: i16) -> Option<(Expect, Option<Permit>)> {
        self.expected(stream)?;
        let (expect, state) = self.remove(stream)?;
        if let State::GivenUp { as_shed } = state {
            self.given_up -= 1;
            // The node has shed another request than was guessed.
            self.shed += usize::from(as_shed);
        }
        Some((expect, state.into_permit()))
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
        self.slots.iter().filter_map(|(stream, id)| match self.entries.get(id.0)? {
            Entry { expect: Expect::Use, .. } => None,
            Entry { state: State::Sent(at, _), .. } => Some((*at, *stream)),
            _ => None,
        })
    }

    fn give_up(&mut self, sent: Vec<(Moment, i16)>, as_shed: bool) -> Vec<(i16, Option<Permit>)> {
        self.given_up += sent.len();
        let give_up = |(_, stream)| {
            let (expect, state) = self.remove(stream)?;
            let id = self.add(expect, State::GivenUp { as_shed });
            self.slots.insert(stream, id);
            Some((stream, state.into_permit()))
        };
        sent.into_iter().filter_map(give_up).collect()
    }

    pub(super) fn drop_unsent(&mut self) {
        self.entries.retain(|_, entry| !matches!(entry.state, State::Unsent(..)));
        self.slots.retain(|_, id| self.entries.contains(id.0));
        self.unsent_bytes = 0;
    }

    /// Frees all streams.
    pub(super) fn drain_permits(&mut self) -> impl Iterator<Item = Permit> + use<> {
        mem::take(self).entries.into_iter().filter_map(|(_, entry)| entry.state.into_permit())
    }

    /// When the request that the node has had longest was sent.
    pub(super) fn oldest_sent(&self) -> Option<Moment> {
        let times = self.entries.iter().filter_map(|(_, entry)| match entry.state {
            State::Sent(at, _) => Some(at),
            _ => None,
        });
        times.min()
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.unsent_bytes
            + self.slots.capacity() * size_of::<(i16, EntryId)>() * 8 / 7
            + self.entries.capacity() * size_of::<Entry>()
            + self.with_results.capacity() * size_of::<EntryId>()
    }

    pub(super) fn trim(&mut self) {
        self.slots.shrink_to(self.slots.len() * 2);
        self.with_results = Vec::new();
        if self.entries.len() * 4 < self.entries.capacity() {
            let mut moved = HashMap::default();
            self.entries.compact(|_, from, to| moved.insert(from, to).is_none());
            self.slots.values_mut().for_each(|EntryId(id)| *id = *moved.get(id).unwrap_or(id));
        }
    }
}

/// The same envelope, in a way that does not keep a read buffer from being used again.
pub(super) fn unpinned(envelope: &Bytes) -> Bytes {
    if envelope.len() > MAX_BUFFER { envelope.clone() } else { Bytes::copy_from_slice(envelope) }
}
