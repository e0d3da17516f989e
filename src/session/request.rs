//! A request's way in: it is read from the client's bytes, submitted to admission, and then sent or refused.
//!
//! [`Traffic::take_requests`] reads a batch, and [`Traffic::admit`] submits it under one lock. Most requests are
//! [plain](super::plain), and are dealt with before that.

use std::{mem, time::Duration};

use cassandra_protocol::frame::message_error::ErrorType;

use super::{
    Context, Intake,
    ending::Violation,
    groups::Notice,
    interpreter::{Parsed, Purpose, Rejection},
    samples::Sample,
    streams::Expect,
    traffic::Traffic,
    wires::Wires,
};
use crate::{
    admission::{ClientOptions, Event},
    moment::Moment,
    policy::{Denied, Limit, Request, Scope},
    protocol::{
        Opcode,
        decoder::Frame,
        envelope::{Envelope, Header, split, with_stream},
        response,
    },
    resources::memory::Account,
};

/// About 100 µs of work, after which the thread's other connections have their turn.
const BATCH: usize = 256;

/// A client is not read while it has this many bytes of answers to take.
pub(super) const MAX_UNREAD: usize = 1 << 20;

impl Traffic {
    /// How many more requests may be read, for their answers to fit beside those that wait and are expected.
    pub(super) fn room_for_requests(&self, wires: &Wires, memory: &Account) -> usize {
        let unread = wires.unread();
        if unread > MAX_UNREAD {
            return 0;
        }
        let answers = memory.room_for_answers().saturating_sub(unread) / self.usual_answer.max(1);
        answers.max(1).saturating_sub(self.streams.count())
    }

    /// Also says whether a message has ended.
    pub(super) fn take_requests(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        memory: &mut Account,
        now: Moment,
    ) -> Result<(Intake, bool), Violation> {
        self.end_wait_for_key(now);
        self.take_notices(context, wires, now);
        if !self.exchange.requests.is_empty() {
            return Ok((Intake::Busy, false));
        }
        let mut batch = BATCH.min(self.room_for_requests(wires, memory));
        if batch == 0 {
            return Ok((Intake::Paused(Limit::UnreadAnswers), false));
        }
        if !memory.try_grow(0) {
            // What the connection holds is freed only if it goes on, unless it has requests that will end.
            if !(self.streams.is_empty() || wires.from_client.is_collecting()) {
                return Ok((Intake::Paused(Limit::Memory), false));
            }
            batch = 1;
        }
        let mut ended = false;
        while let passed @ 1.. = self.pass_requests(context, wires, batch, now)? {
            batch -= passed;
            ended = true;
        }
        while batch > 0 {
            let bundled = self.take_bundle(context, wires, batch, now)?;
            batch -= bundled.max(1);
            if bundled > 0 {
                ended = true;
                continue;
            }
            if self.barrier.is_full() {
                return Ok((Intake::Blocked, ended));
            }
            if self.barrier.next().is_some_and(|next| !wires.request_quantum.admits(next, wires.codec)) {
                break;
            }
            if let Some((envelope, sent)) = self.barrier.release() {
                ended = true;
                self.take_whole(&envelope, sent, context, wires, now)?;
                continue;
            }
            match wires.next_request()? {
                None => return Ok((Intake::Hungry, ended)),
                Some(Frame::Whole(envelope)) if !wires.request_quantum.admits(&envelope, wires.codec) => {
                    wires.from_client.put_back(envelope);
                    break;
                }
                Some(Frame::Whole(envelope)) => {
                    ended = true;
                    let sent = self.arrivals.next(envelope.header.stream, now);
                    self.take_whole(&envelope, sent, context, wires, now)?;
                }
                Some(Frame::Large(header)) => {
                    if !self.take_large(&header, wires, memory, now)? {
                        return Ok((Intake::Paused(Limit::Memory), ended));
                    }
                }
                // Only a refused request comes in pieces.
                Some(Frame::Piece { last, .. }) => ended |= last,
            }
        }
        Ok((Intake::Busy, ended))
    }

    fn take_whole(
        &mut self,
        envelope: &Envelope,
        sent: Moment,
        context: &Context,
        wires: &mut Wires,
        now: Moment,
    ) -> Result<(), Violation> {
        let stream = envelope.header.stream;
        let is_taken = self.interpreter.asks_on(stream);
        if self.barrier.is_closed() && (is_taken || !envelope.header.is(Opcode::Options)) {
            self.barrier.hold(envelope, sent);
            return Ok(());
        }
        if is_taken {
            return self.wait_for_stream(envelope, sent, wires, now);
        }
        let mut sample = None;
        let read = self.interpreter.read(envelope, &self.handle.policy, context, wires, &mut sample, now);
        let Some(mut parsed) = read.transpose() else {
            self.barrier.put_back(envelope, sent);
            return Ok(());
        };
        if let Ok(Parsed { request: Some(request), purpose, .. }) = &mut parsed {
            let sent = if *purpose == Purpose::Write { sent } else { self.arrivals.of_read(sent) };
            wires.request_quantum.count_keys(request.claims.len());
            request.arrived = self.handle.policy.follows_driver.then_some(sent);
            if *purpose != Purpose::Control {
                self.patience.on_work(envelope, wires.version, self.interpreter.keyspace.is_some());
            }
        }
        if self.ask_for_key(envelope.header, wires, now) {
            self.barrier.wait_for_key(envelope, sent);
            return Ok(());
        }
        if let (Ok(Parsed { request: Some(_), .. }), Some(closing)) = (&parsed, self.closing)
            && closing.turns_away(now)
        {
            self.streams.check_free(stream)?;
            closing.turn_away(stream, wires);
            return Ok(());
        }
        match parsed {
            Ok(Parsed { bytes, request, expect: Expect::Use, .. }) => {
                self.streams.open(stream, bytes, 0, Expect::Use)?;
                self.streams.keep(stream);
                self.barrier.close(request.unwrap_or_else(|| Request::exempt(stream)));
            }
            Ok(Parsed { bytes, request, expect, question, .. }) => {
                self.streams.open(stream, bytes, request.as_ref().map_or(0, Request::held), expect)?;
                let request = request.unwrap_or_else(|| Request::exempt(stream));
                let request = Request { is_sampled: sample.is_some(), ..request };
                let request = match question {
                    Some(question) => self.merge(request, question, now),
                    None => Some(request),
                };
                self.exchange.requests.extend(request);
                sample.into_iter().for_each(|sample| self.watched.add(stream, sample));
            }
            Err(rejection) => {
                if let (Some(sample), Rejection::Rules(Denied(scope))) = (sample, &rejection) {
                    context.sampler.end(Sample { limit: Some(Limit::Deny(*scope)), ..sample });
                }
                self.reject(stream, rejection, wires)?;
            }
        }
        Ok(())
    }

    /// `paused` is why the client was not read since the last step, and for how long. Says why it cannot be
    /// read now, if that is so.
    pub(super) fn admit(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        paused: Option<(Limit, Duration)>,
        now: Moment,
    ) -> Option<Intake> {
        self.exchange.paused = self.exchange.paused.or(paused);
        // By the end of a long step, `now` is long past.
        if wires.request_quantum.is_long() {
            return None;
        }
        let mut intake = None;
        if self.exchange.is_due() {
            let had_requests = !self.exchange.requests.is_empty();
            self.call_admission(context, false, now);
            if had_requests {
                self.was_held = self.exchange.events.iter().any(|(_, event)| match event {
                    Event::Queued => true,
                    Event::Refuse(refusal) => refusal.exceeded.limit != Limit::Rate(Scope::Tenant),
                    _ => false,
                });
            }
            let was_closed = self.barrier.is_closed();
            self.handle_events(context, wires, now);
            if mem::take(&mut self.exchange.must_unbundle) {
                self.unbundle();
            }
            if was_closed && !self.barrier.is_closed() {
                intake = Some(Intake::Busy);
            } else if !self.exchange.requests.is_empty() {
                intake = Some(self.exchange.full_queue.map_or(Intake::Busy, Intake::Paused));
            }
        }
        if self.exchange.queued == 0
            && self.exchange.requests.is_empty()
            && !self.merging.as_ref().is_some_and(|merging| merging.has_waiting())
            && let Some(request) = self.barrier.take_use()
        {
            self.exchange.requests.push_back(request);
            return Some(Intake::Busy);
        }
        intake
    }

    /// The one place where a request's path takes the admission lock.
    pub(super) fn call_admission(&mut self, context: &Context, all_or_none: bool, now: Moment) {
        let options = ClientOptions { max_wait: self.patience.max_wait(), ..self.handle.options() };
        if options != self.handle.options() {
            context.admission.lock().set_options(&mut self.handle, options, now);
        }
        self.exchange.all_or_none = all_or_none;
        context.admission.lock().exchange(&self.handle, now, &mut self.exchange);
    }

    fn handle_events(&mut self, context: &Context, wires: &mut Wires, now: Moment) {
        let mut last_error = None;
        for (stream, event) in self.exchange.events.drain(..) {
            match event {
                Event::Forward { permit, waited_for } => {
                    self.watched.on_sent(stream, waited_for, now);
                    self.merging.iter_mut().for_each(|merging| merging.on_sent(stream));
                    if let Some(request) = self.streams.send(stream, permit, now) {
                        wires.to_node.push(&request);
                    }
                }
                Event::Queued => self.streams.keep(stream),
                Event::Refuse(refusal) => {
                    let Some((expect, refused)) = self.streams.refuse(stream) else { continue };
                    if matches!(expect, Expect::Use) {
                        self.barrier.open();
                    }
                    self.merging.iter_mut().for_each(|merging| merging.end_lead(stream, || Notice::Disband));
                    self.watched.on_refused(stream, refusal.exceeded.limit, &context.sampler, now);
                    // In a storm of retries each gets the same words, which take longer to write than all the rest.
                    last_error.take_if(|(last, _)| *last != refusal);
                    let (_, error) = last_error.get_or_insert_with(|| {
                        let policy = &self.handle.policy;
                        let advice = self.patience.advice().filter(|_| policy.follows_driver);
                        let text = refusal.explain(&policy.tenant) + advice.unwrap_or_default();
                        (refusal, response::error(wires.version, stream, ErrorType::Overloaded, text))
                    });
                    let policy = &self.handle.policy;
                    let waited = refusal.waited.filter(|_| policy.follows_driver).unwrap_or_default();
                    let delay = self.patience.refusal_delay(waited, policy.max_wait);
                    for (Header { stream, .. }, _) in split(&refused) {
                        self.arrivals.on_answer(stream, now);
                        *error = with_stream(mem::take(error), stream);
                        wires.answer_after(delay, stream, error, now);
                    }
                }
                Event::Remaining(left, limit) => self.watched.on_remaining(stream, left, limit),
                Event::Shadow(decision) => self.watched.on_shadow(stream, decision, &self.handle.policy, now),
            }
        }
    }
}
