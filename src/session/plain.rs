//! The usual traffic: small executions of known statements that no rule has a say in. They are read where they lie in
//! the buffer, and those of one statement become one [`Request`]: a *bundle*.
//!
//! While nothing waits, a whole read is decided all or none, and copied to the node in one piece. Otherwise like requests
//! that follow each other are bundled, and go the way of `request.rs`, as does whatever is unusual.

use std::{collections::VecDeque, mem};

use smallvec::SmallVec;

use super::{
    Context,
    ending::Violation,
    interpreter::{Interpreter, SMALL_REQUEST, shape, size_class},
    samples::Sampler,
    streams::{EntryId, Expect},
    traffic::Traffic,
    wires::Wires,
};
use crate::{
    admission::{Answer, ConnectionPolicy, Event},
    limit::split_off,
    moment::Moment,
    policy::Request,
    protocol::{
        Broken, Opcode,
        compression::decompress,
        envelope::{HEADER_LEN, flag, split},
        reader::Reader,
        request,
    },
    statement::{Call, Role, prepared::Id},
};

/// How many different statements are decided together.
const MAX_BUNDLES: usize = 16;

/// The plain requests at the start of the buffer.
#[derive(Debug, Default)]
pub(super) struct Plain {
    /// Each one's stream and bundle, and where it ends.
    requests: Vec<(i16, u16, u32)>,
}

impl Plain {
    pub(super) fn streams(&self) -> impl Iterator<Item = i16> {
        self.requests.iter().map(|(stream, ..)| *stream)
    }

    /// In bytes, as they lie in the buffer.
    pub(super) fn size(&self) -> usize {
        self.requests.last().map_or(0, |(.., end)| *end as usize)
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.requests.capacity() * size_of::<(i16, u16, u32)>()
    }
}

/// How much is to be read.
#[derive(Clone, Copy)]
struct Most {
    requests: usize,
    bundles: usize,
}

impl Traffic {
    /// Adds bundles to the exchange, and says how many requests they hold.
    #[inline]
    fn read_plain(&mut self, context: &Context, wires: &mut Wires, most: Most) -> Result<usize, Broken> {
        self.plain.requests.clear();
        if wires.from_client.is_partway() && self.barrier.is_clear() && self.closing.is_none() {
            let out = (&mut self.plain, &mut self.exchange.requests);
            self.interpreter.read_plain(wires, &self.handle.policy, &context.sampler, most, out)?;
        }
        Ok(self.plain.requests.len())
    }

    /// Sends or refuses up to `most` requests from the start of the buffer, and says how many.
    pub(super) fn pass_requests(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        most: usize,
        now: Moment,
    ) -> Result<usize, Violation> {
        let waits = self.was_held || self.exchange.queued > 0 || self.arrivals.is_behind();
        let most = Most { requests: most, bundles: MAX_BUNDLES };
        if waits || wires.request_quantum.is_long() || self.read_plain(context, wires, most)? == 0 {
            return Ok(0);
        }
        self.call_admission(context, true, now);
        self.exchange.requests.clear();
        match self.exchange.events.first() {
            None => return Ok(0),
            Some((_, Event::Refuse(refusal))) => self.refuse_in_place(*refusal, wires)?,
            Some(_) => self.send_in_place(wires, now)?,
        }
        Ok(self.plain.requests.len())
    }

    fn send_in_place(&mut self, wires: &mut Wires, now: Moment) -> Result<(), Violation> {
        let mut entries = SmallVec::<[EntryId; MAX_BUNDLES]>::new();
        for (_, event) in self.exchange.events.drain(..) {
            if let Event::Forward { permit: Some(permit), .. } = event {
                entries.push(self.streams.add_sent(permit, now));
            }
        }
        let (mut size, mut outcome) = (0, Ok(()));
        for &(stream, bundle, end) in &self.plain.requests {
            let Some(&entry) = entries.get(usize::from(bundle)) else { continue };
            outcome = outcome.and_then(|()| self.streams.open_on(stream, entry));
            if outcome.is_ok() {
                size = end as usize;
            } else if let Some(permit) = self.streams.take_back(entry) {
                self.exchange.release(permit, Answer::UNSENT);
            }
        }
        wires.to_node.push(&wires.from_client.take_small(size));
        outcome
    }

    /// Takes up to `most` like requests from the start of the buffer, to be submitted as one. Says how many.
    pub(super) fn take_bundle(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        most: usize,
        now: Moment,
    ) -> Result<usize, Violation> {
        // Requests that have lain in a socket differ in their age.
        if self.exchange.largest_bundle < 2 || self.arrivals.is_behind() {
            return Ok(0);
        }
        let most = Most { requests: most.min(self.exchange.largest_bundle as usize), bundles: 1 };
        let count = self.read_plain(context, wires, most)?;
        if let Some(bundle) = self.exchange.requests.back_mut().filter(|_| count > 0) {
            bundle.arrived = self.handle.policy.follows_driver.then_some(now);
            self.streams.open_bundle(wires.from_client.take_small(self.plain.size()))?;
        }
        Ok(count)
    }

    /// Turns each bundle that is undecided into its single requests.
    pub(super) fn unbundle(&mut self) {
        for mut bundle in mem::take(&mut self.exchange.requests) {
            let Some((_, mut bytes)) =
                (bundle.count > 1).then(|| self.streams.refuse(bundle.stream)).flatten()
            else {
                self.exchange.requests.push_back(bundle);
                continue;
            };
            for (header, _) in split(&bytes.clone()) {
                // Its stream has just been freed.
                _ = self.streams.open(header.stream, bytes.split_to(header.size()), 0, Expect::Plain);
                let bytes = split_off(&mut bundle.bytes, 1, bundle.count);
                bundle.count -= 1;
                self.exchange.requests.push_back(Request {
                    stream: header.stream,
                    count: 1,
                    bytes,
                    ..bundle.clone()
                });
            }
        }
    }
}

impl Interpreter {
    /// Reads envelopes up to the first that is not plain. Each is added to `plain`, and counted in a new one of `bundles`.
    fn read_plain(
        &mut self,
        wires: &mut Wires,
        policy: &ConnectionPolicy,
        sampler: &Sampler,
        most: Most,
        (plain, bundles): (&mut Plain, &mut VecDeque<Request>),
    ) -> Result<(), Broken> {
        let (version, codec, first) = (wires.version, wires.codec, bundles.len());
        let mut envelopes = wires.from_client.peek_small()?.take(most.requests);
        // What the requests of each bundle have in common: an id, a consistency level and a rough size.
        let mut keys = SmallVec::<[(Id, u16, u8); MAX_BUNDLES]>::new();
        let (mut prepared, mut end) = (None, 0);
        let mut read_next = || {
            let (header, body) = envelopes.next()?;
            let is_plain = header.is(Opcode::Execute)
                && header.version == u8::from(version)
                && !header.has(flag::CUSTOM_PAYLOAD)
                && header.stream >= 0
                && !self.asks_on(header.stream)
                && header.size() <= policy.max_request_size;
            if !is_plain {
                return None;
            }
            let body =
                decompress(header, body, codec, SMALL_REQUEST.min(policy.max_request_size - HEADER_LEN))
                    .ok()?;
            wires.request_quantum.admits_effort(body.len()).then_some(())?;
            let (source, parameters) = request::execute(Reader::new(&body), version).ok()?;
            let (id, bytes) = (source.bytes(), header.size().max(HEADER_LEN + body.len()) as u64);
            let rest = (parameters.consistency, size_class(bytes));
            // Ids are hashes, so their first bytes spare most comparisons.
            let known = keys
                .iter()
                .position(|key| key.0.first() == id.first() && *key.0 == *id && (key.1, key.2) == rest);
            if known.is_none() && keys.len() == most.bundles || !self.is_passed_over(sampler) {
                return None;
            }
            if known.is_none() || policy.rules.read_values {
                let statement = prepared.get_or_insert_with(|| policy.prepared.lock()).get(id)?;
                let call = Call { statement, source, values: parameters.values(), in_batch: false };
                if !matches!(statement.role, Role::Work)
                    || statement.is_ddl()
                    || !policy.rules.leave_alone(call)
                {
                    return None;
                }
                if known.is_none() {
                    keys.push((Id::from_slice(id), rest.0, rest.1));
                    let shape = shape(statement.digest, statement.count, bytes, &parameters);
                    let request = Request::new(header.stream, statement.count, 0, shape);
                    bundles.push_back(Request { count: 0, statement: statement.id(), ..request });
                }
            }
            let at = known.unwrap_or(keys.len() - 1);
            end += header.size();
            plain.requests.push((header.stream, at.try_into().ok()?, end.try_into().ok()?));
            let bundle = bundles.get_mut(first + at)?;
            bundle.count += 1;
            bundle.bytes += bytes;
            Some(())
        };
        while read_next().is_some() {}
        Ok(())
    }
}
