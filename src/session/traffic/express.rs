//! The short way for the usual traffic: small executions of known statements, and their plain results.
//!
//! They are read where they lie, and admitted and copied, or refused, in one piece. Whatever is unusual in any way is left
//! in the buffer, for the general path.

use cassandra_protocol::frame::message_error::ErrorType;

use super::Traffic;
use crate::{
    admission::{Answer, Event, Signal},
    moment::Moment,
    policy::Refusal,
    protocol::{
        Broken, Opcode,
        envelope::{flag, with_stream},
        response,
    },
    session::{Context, ending::Violation, wires::Wires},
};

impl Traffic {
    /// Sends or refuses up to `most` requests from the start of the buffer, and says how many.
    pub(super) fn pass_requests(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        most: usize,
        now: Moment,
    ) -> Result<usize, Violation> {
        if self.was_held
            || self.exchange.queued > 0
            || self.arrivals.is_behind()
            || !self.barrier.is_clear()
            || self.closing.is_some()
        {
            return Ok(0);
        }
        let envelopes = wires.from_client.peek_small()?.take(most);
        let requests = &mut self.exchange.requests;
        self.interpreter.read_plain(
            envelopes,
            wires.version,
            &self.handle.policy,
            &context.sampler,
            requests,
        );
        if requests.is_empty() {
            return Ok(0);
        }
        let size = requests.iter().map(|request| request.bytes).sum::<u64>();
        self.call_admission(context, true, now);
        self.exchange.requests.clear();
        let count = self.exchange.events.len();
        match self.exchange.events.first() {
            None => {}
            Some((_, Event::Refuse(refusal))) => self.refuse_in_place(*refusal, size, wires)?,
            Some(_) => self.send_in_place(wires, now)?,
        }
        Ok(count)
    }

    fn send_in_place(&mut self, wires: &mut Wires, now: Moment) -> Result<(), Violation> {
        let mut size = 0;
        let mut outcome = Ok(());
        for (stream, event) in self.exchange.events.drain(..) {
            let Event::Forward { permit: Some(permit), .. } = event else { continue };
            let bytes = permit.bytes();
            match if outcome.is_ok() { self.streams.open_sent(stream, permit, now) } else { Err(permit) } {
                Ok(()) => size += bytes,
                Err(permit) => {
                    outcome = Err(Violation::StreamInUse);
                    self.exchange.released.push((permit, Answer::UNSENT));
                }
            }
        }
        wires.to_node.push(&wires.from_client.take_small(usize::try_from(size).unwrap_or(usize::MAX)));
        outcome
    }

    fn refuse_in_place(&mut self, refusal: Refusal, size: u64, wires: &mut Wires) -> Result<(), Violation> {
        let text = refusal.explain(&self.handle.policy.tenant);
        let mut error = response::error(wires.version, 0, ErrorType::Overloaded, text);
        for (stream, _) in self.exchange.events.drain(..) {
            self.streams.check_free(stream)?;
            error = with_stream(error, stream);
            wires.answer(&error);
        }
        wires.from_client.take_small(usize::try_from(size).unwrap_or(usize::MAX));
        Ok(())
    }

    /// Passes on the plain results at the start of the buffer.
    pub(super) fn pass_answers(&mut self, wires: &mut Wires, now: Moment) -> Result<(), Broken> {
        let mut len = 0;
        for (header, _) in wires.from_node.peek_small()? {
            if !header.is(Opcode::Result) || header.has(flag::WARNING) || self.watched.follows(header.stream)
            {
                break;
            }
            let Some(permit) = self.streams.answer_plain(header.stream) else { break };
            self.on_answer(&header, Some(permit), Signal::Result, now);
            len += header.size();
        }
        if len > 0 {
            let answers = wires.from_node.take_small(len);
            wires.answer(&answers);
        }
        Ok(())
    }
}
