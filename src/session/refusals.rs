//! The errors with which the proxy answers a request itself.

use cassandra_protocol::frame::message_error::ErrorType;

use super::{ending::Violation, interpreter::Rejection, traffic::Traffic, wires::Wires};
use crate::{
    moment::Moment,
    policy::{Denied, Exceeded, Limit, Refusal, Setting},
    protocol::{
        Malformed,
        envelope::{Header, with_stream},
        response,
    },
    resources::memory::Account,
};

impl Traffic {
    /// Makes room for a request that is larger than the buffer, or refuses it. False while it waits for memory.
    pub(super) fn take_large(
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

    pub(super) fn reject(
        &mut self,
        stream: i16,
        rejection: Rejection,
        wires: &mut Wires,
    ) -> Result<(), Violation> {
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

    /// Gives one error to all the plain requests at the start of the buffer.
    pub(super) fn refuse_in_place(&mut self, refusal: Refusal, wires: &mut Wires) -> Result<(), Violation> {
        let text = refusal.explain(&self.handle.policy.tenant);
        let mut error = response::error(wires.version, 0, ErrorType::Overloaded, text);
        self.exchange.events.clear();
        for stream in self.plain.streams() {
            self.streams.check_free(stream)?;
            error = with_stream(error, stream);
            wires.answer(&error);
        }
        wires.from_client.take_small(self.plain.size());
        Ok(())
    }
}
