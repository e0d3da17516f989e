//! Takes requests from the client's bytes, a batch at a time.

use cassandra_protocol::frame::message_error::ErrorType;

use super::Traffic;
use crate::{
    moment::Moment,
    policy::{Denied, Exceeded, Limit, Refusal, Request, Setting},
    protocol::{
        Malformed, Opcode,
        decoder::Frame,
        envelope::{Envelope, Header},
        response,
    },
    resources::memory::Account,
    session::{
        Context, Intake,
        ending::Violation,
        interpreter::{Parsed, Purpose, Rejection},
        samples::Sample,
        streams::Expect,
        wires::Wires,
    },
};

/// About 100 µs of work, after which the thread's other connections have their turn.
const BATCH: usize = 256;

/// A client is not read while it has this many bytes of answers to take.
const MAX_UNREAD: usize = 1 << 20;

impl Traffic {
    /// How many more requests may be read, for their answers to fit beside those that wait and are expected.
    pub fn room_for_requests(&self, wires: &Wires, memory: &Account) -> usize {
        let unread = wires.unread();
        if unread > MAX_UNREAD {
            return 0;
        }
        let answers = memory.room_for_answers().saturating_sub(unread) / self.usual_answer.max(1);
        answers.max(1).saturating_sub(self.streams.count())
    }
    /// Also says whether a message has ended.
    pub fn take_requests(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        memory: &mut Account,
        now: Moment,
    ) -> Result<(Intake, bool), Violation> {
        self.end_wait_for_key(now);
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
            (batch, ended) = (batch - passed, true);
        }
        for _ in 0..batch {
            if self.barrier.is_full() {
                return Ok((Intake::Blocked, ended));
            }
            if let Some((envelope, sent)) = self.barrier.release() {
                ended = true;
                self.take_whole(&envelope, sent, context, wires, now)?;
                continue;
            }
            match wires.next_request()? {
                None => return Ok((Intake::Hungry, ended)),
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
        let is_taken = self.interpreter.lookup.uses(stream);
        if self.barrier.is_closed() && (is_taken || !envelope.header.is(Opcode::Options)) {
            self.barrier.hold(envelope, sent);
            return Ok(());
        }
        if is_taken {
            return self.wait_for_stream(envelope, sent, wires, now);
        }
        let mut parsed = self.interpreter.read(envelope, &self.handle.policy, context, wires, now);
        if let Ok(Parsed { request: Some(request), purpose, .. }) = &mut parsed {
            let sent = if *purpose == Purpose::Write { sent } else { self.arrivals.of_read(sent) };
            request.arrived = self.handle.policy.follows_driver.then_some(sent);
            if *purpose != Purpose::Control {
                self.patience.on_work(envelope, wires.version, self.interpreter.keyspace.is_some());
            }
        }
        let sample = self.interpreter.sample.take();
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
            Ok(Parsed { bytes, request, expect, .. }) => {
                self.streams.open(stream, bytes, request.as_ref().map_or(0, Request::held), expect)?;
                let request = request.unwrap_or_else(|| Request::exempt(stream));
                self.exchange.requests.push_back(Request { is_sampled: sample.is_some(), ..request });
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

    /// False while it waits for memory.
    fn take_large(
        &mut self,
        header: &Header,
        wires: &mut Wires,
        memory: &mut Account,
        now: Moment,
    ) -> Result<bool, Violation> {
        let waited = now - *self.announced.get_or_insert(now);
        if header.size() > self.handle.policy.max_request_size {
            self.reject(header.stream, Rejection::TooLarge, wires)?;
            wires.from_client.stream();
        } else if memory.try_grow(header.size()) {
            wires.from_client.collect();
        } else if waited >= self.handle.policy.max_wait {
            self.streams.check_free(header.stream)?;
            let exceeded = Exceeded::new(Limit::Memory, Setting::Bytes(memory.max() as u64));
            let refusal = Refusal { exceeded, waited: Some(waited) };
            self.refuse(header.stream, ErrorType::Overloaded, refusal, wires);
            wires.from_client.stream();
        } else {
            return Ok(false);
        }
        self.announced = None;
        Ok(true)
    }

    fn reject(&mut self, stream: i16, rejection: Rejection, wires: &mut Wires) -> Result<(), Violation> {
        self.streams.check_free(stream)?;
        let max_size = Setting::Bytes(self.handle.policy.max_request_size as u64);
        // Invalid, since Overloaded would invite a retry.
        let mut invalid = |limit, setting, wires: &mut Wires| {
            self.refuse(stream, ErrorType::Invalid, Exceeded::new(limit, setting).into(), wires);
        };
        match rejection {
            Rejection::Malformed => wires.protocol_error(stream, Malformed),
            Rejection::Unexpected => wires.protocol_error(stream, "unexpected message after the login"),
            Rejection::Unprepared(id) => wires.answer(&response::unprepared(wires.version, stream, &id)),
            Rejection::TooLarge => invalid(Limit::RequestSize, max_size, wires),
            Rejection::Rules(Denied(scope)) => {
                let Exceeded { limit, setting, .. } = Exceeded::denied(scope);
                invalid(limit, setting, wires);
            }
        }
        Ok(())
    }

    fn refuse(&mut self, stream: i16, ty: ErrorType, refusal: Refusal, wires: &mut Wires) {
        self.exchange.refused.push(refusal.exceeded.limit);
        wires.error(stream, ty, refusal.explain(&self.handle.policy.tenant));
    }
}
