//! The short way for the usual traffic: small executions of known statements, and their plain results.
//!
//! They are read where they lie, and admitted and copied, or refused, in one piece. Whatever is unusual in any way is left
//! in the buffer, for the general path.

use cassandra_protocol::frame::message_error::ErrorType;

use super::Traffic;
use crate::{
    admission::{Answer, Signal},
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
            || self.queued > 0
            || self.arrivals.is_behind()
            || !self.barrier.is_clear()
            || self.closing.is_some()
        {
            return Ok(0);
        }
        let (envelopes, terms) = (wires.from_client.peek_small()?.take(most), &self.membership.terms);
        self.interpreter.read_plain(envelopes, wires.version, terms, &context.sampler, &mut self.asks);
        if self.asks.is_empty() {
            return Ok(0);
        }
        let mut admission = context.admission.lock();
        let mut turn = admission.turn(&self.membership, now);
        turn.release_all(&mut self.released);
        turn.take_mail(&mut self.mail);
        let (mut count, mut len) = (0, 0);
        let passed = turn.pass_all(&mut self.asks, |ask, permit| {
            let unsent = if self.released.is_empty() {
                self.streams.open_sent(ask.stream, permit, now).err()
            } else {
                Some(permit)
            };
            match unsent {
                None => (count, len) = (count + 1, len + ask.bytes),
                Some(permit) => self.released.push((permit, Answer::UNSENT)),
            }
        });
        let refusal = if passed { None } else { turn.refuse_all(&self.asks) };
        turn.end(&mut self.mail);
        drop(admission);
        if let Some(refusal) = refusal {
            return self.refuse_asks(refusal, wires);
        }
        if count > 0 {
            wires.to_node.push(&wires.from_client.take_small(usize::try_from(len).unwrap_or(usize::MAX)));
        }
        if self.released.is_empty() { Ok(count) } else { Err(Violation::StreamInUse) }
    }

    /// So that a storm of retries costs less than the same requests would to forward.
    fn refuse_asks(&mut self, refusal: Refusal, wires: &mut Wires) -> Result<usize, Violation> {
        self.asks.iter().try_for_each(|ask| self.streams.check_free(ask.stream))?;
        let text = refusal.explain(&self.membership.terms.tenant);
        let (mut error, mut len) = (response::error(wires.version, 0, ErrorType::Overloaded, text), 0);
        for ask in &self.asks {
            (error, len) = (with_stream(error, ask.stream), len + ask.bytes);
            wires.answer(&error);
        }
        wires.from_client.take_small(usize::try_from(len).unwrap_or(usize::MAX));
        Ok(self.asks.len())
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
