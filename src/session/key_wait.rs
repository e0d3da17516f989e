//! Holds a request back while the node is asked for a partition key that its rules need.

use cassandra_protocol::frame::message_error::ErrorType;

use super::{ending::Violation, traffic::Traffic, wires::Wires};
use crate::{
    moment::Moment,
    protocol::envelope::{Envelope, Header},
};

/// Drivers take the lowest free streams, so the proxy's own query takes one of this many at the top.
const STREAMS_TRIED: usize = 64;

const STREAM_TAKEN: &str = "cql-throttle: the node has not answered the proxy's own query on this stream; the request was not executed";

impl Traffic {
    /// Asks for the key that the request which has just been read lacked, if any. True if the request must wait
    /// for the answer, and be read again.
    pub(super) fn ask_for_key(&mut self, header: Header, wires: &mut Wires, now: Moment) -> bool {
        let Some(wanted) = self.interpreter.wanted.take() else { return false };
        let is_free = |stream: &i16| {
            *stream != header.stream
                && self.streams.check_free(*stream).is_ok()
                && !self.interpreter.asks_on(*stream)
                && !self.agreement.as_ref().is_some_and(|agreement| agreement.holds(*stream))
        };
        if let Some(stream) = (0..=i16::MAX).rev().take(STREAMS_TRIED).find(is_free)
            && let Some(query) =
                self.interpreter.lookup.get_or_insert_default().ask(&wanted, header, stream, now)
        {
            wires.to_node.push(&query);
        }
        wanted.is_urgent && self.expects_key(now)
    }

    /// For a request on the stream that the proxy's own query has.
    pub(super) fn wait_for_stream(
        &mut self,
        request: &Envelope,
        sent: Moment,
        wires: &mut Wires,
        now: Moment,
    ) -> Result<(), Violation> {
        if self.expects_key(now) {
            self.barrier.wait_for_key(request, sent);
        } else {
            self.streams.check_free(request.header.stream)?;
            wires.error(request.header.stream, ErrorType::Overloaded, STREAM_TAKEN.into());
        }
        Ok(())
    }

    /// Lets the requests that wait for a key go on, once the answer has come or is overdue.
    pub(super) fn end_wait_for_key(&mut self, now: Moment) {
        if self.barrier.waits_for_key() && !self.expects_key(now) {
            self.barrier.open();
        }
    }

    pub(super) fn key_deadline(&self) -> Option<Moment> {
        self.interpreter.lookup.as_ref()?.deadline().filter(|_| self.barrier.waits_for_key())
    }

    fn expects_key(&self, now: Moment) -> bool {
        self.interpreter
            .lookup
            .as_ref()
            .and_then(|lookup| lookup.deadline())
            .is_some_and(|deadline| now < deadline)
    }
}
