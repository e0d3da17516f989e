//! A connection that has logged in: what `request.rs` and `response.rs` both need to know of it.

use super::{
    Context, Ends, agreement::Agreement, arrivals::Arrivals, barrier::Barrier, closing::Closing,
    interpreter::Interpreter, login::Accepted, merging::Merging, patience::Patience, plain::Plain,
    streams::Streams, watched::Watched,
};
use crate::{
    admission::{Answer, ConnectionHandle, Exchange},
    moment::Moment,
    policy::Limit,
    protocol::envelope::Header,
};

#[derive(Debug)]
pub(super) struct Traffic {
    pub handle: ConnectionHandle,
    pub streams: Streams,
    pub interpreter: Interpreter,
    /// From its first schema change through a gateway.
    pub agreement: Option<Box<Agreement>>,
    /// How it is to close, once the proxy is stopping.
    pub closing: Option<Closing>,
    pub barrier: Barrier,
    pub patience: Patience,
    pub arrivals: Arrivals,
    pub watched: Watched,
    /// Whose permissions it has, if that is certain.
    pub role: Option<Box<str>>,
    /// From when a rule first lets it merge reads.
    pub merging: Option<Box<Merging>>,
    /// The mean size of its recent answers.
    pub usual_answer: usize,
    pub last_answered: Moment,
    /// When the node was last left unread: the client had too many answers to take, or its long step took long.
    pub node_paused: Option<Moment>,
    /// Since when a large request has waited for memory.
    pub announced: Option<Moment>,
    pub passing: Option<Passing>,
    /// The client is not read while this holds undecided requests.
    pub exchange: Exchange,
    /// Scratch space for the requests that are decided together.
    pub plain: Plain,
    /// Whether the last requests that were submitted met a limit that cannot refuse a whole read at once.
    pub was_held: bool,
}

/// A large message that is taken in pieces as it arrives.
#[derive(Clone, Copy, Debug)]
pub(super) enum Passing {
    Answer(Header),
    Stray,
}

impl Traffic {
    pub(super) fn new(
        handle: ConnectionHandle,
        accepted: &Accepted,
        patience: Patience,
        ends: &Ends,
    ) -> Self {
        Self {
            interpreter: Interpreter::new(ends),
            agreement: None,
            closing: None,
            watched: Watched::default(),
            role: accepted.role.as_deref().map(Into::into),
            merging: None,
            handle,
            streams: Streams::default(),
            barrier: Barrier::default(),
            patience,
            arrivals: Arrivals::default(),
            usual_answer: 0,
            last_answered: Moment::START,
            node_paused: None,
            announced: None,
            passing: None,
            exchange: Exchange::default(),
            plain: Plain::default(),
            was_held: false,
        }
    }

    /// Drops the requests that have not been sent.
    pub(super) fn lose_client(&mut self) {
        self.streams.drop_unsent();
        self.merging.iter_mut().for_each(|merging| merging.drop_unsent());
        self.barrier = Barrier::default();
        self.exchange.requests.clear();
        self.exchange.abandoned = true;
    }

    /// Gives up on the answers that have not come.
    pub(super) fn lose_node(&mut self) {
        self.lose_client();
        self.merging.iter_mut().for_each(|merging| merging.give_up_sent());
        self.streams.drain_permits().for_each(|permit| self.exchange.release(permit, Answer::LOST));
    }

    /// Gives back all that the connection holds in admission.
    pub(super) fn leave(mut self, context: &Context, now: Moment) {
        self.lose_node();
        self.call_admission(context, false, now);
        context.admission.leave(&self.handle, now);
    }

    /// Whether every request has been answered.
    pub(super) fn is_quiet(&self) -> bool {
        self.streams.is_empty()
            && self.barrier.is_clear()
            && self.agreement.as_deref().is_none_or(Agreement::is_idle)
    }

    /// Learns that the client has not been read `since` the last step, for this limit if it is one.
    pub(super) fn on_pause(&mut self, limit: Option<Limit>, since: Moment, now: Moment) {
        self.arrivals.on_pause(since);
        if limit == Some(Limit::UnreadAnswers) && self.exchange.queued == 0 {
            self.arrivals.on_self_paced(now);
        }
    }

    /// When the first request that is not yet submitted will have waited too long.
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.exchange.requests.front()?.deadline(self.handle.policy.max_wait)
    }

    /// Whether requests that are not yet submitted lie in the read buffer.
    pub(super) fn pins_buffer(&self) -> bool {
        !self.exchange.requests.is_empty()
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.streams.held()
            + self.handle.held()
            + self.agreement.as_deref().map_or(0, Agreement::held)
            + self.watched.held()
            + self.merging.as_deref().map_or(0, Merging::held)
            + self.role.as_ref().map_or(0, |role| role.len())
            + self.barrier.held()
            + self.arrivals.held()
            + self.exchange.held()
            + self.plain.held()
    }

    pub(super) fn trim(&mut self) {
        self.streams.trim();
        self.watched.trim();
        self.merging.iter_mut().for_each(|merging| merging.trim());
        self.exchange.trim();
        self.plain = Plain::default();
    }
}
