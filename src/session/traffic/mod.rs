//! A connection that has logged in: its requests on their way through admission, and their answers.

mod admit;
mod answers;
mod express;
mod requests;
mod watched;

use std::collections::VecDeque;

pub(super) use self::requests::MAX_UNREAD;
use self::{answers::Passing, watched::Watched};
use super::{Context, Ends, barrier::Barrier, interpreter::Interpreter, streams::Streams};
use crate::{
    admission::{Answer, Ask, Demand, Limit, Mail, Membership, Permit},
    moment::Moment,
};

/// What a request that has been read needs before it is sent.
#[derive(Debug)]
enum Need {
    Admission(Demand),
    Allowance,
    /// It has spent from the allowance, and may go at this time.
    Time(Moment),
}

#[derive(Debug)]
pub(super) struct Traffic {
    pub membership: Membership,
    pub streams: Streams,
    interpreter: Interpreter,
    barrier: Barrier,
    watched: Watched,
    /// Read and not yet submitted. The client is not read while there are any.
    pending: VecDeque<(i16, Need)>,
    /// The full queue for which the first of `pending` waits.
    full_queue: Option<Limit>,
    /// How many requests wait in admission.
    queued: usize,
    exempt_in_flight: usize,
    /// Since when a large request has waited for memory.
    announced: Option<Moment>,
    passing: Option<Passing>,
    /// Whether the client has gone.
    abandoned: bool,
    /// Whether the last requests that were submitted met a limit.
    was_held: bool,
    /// When the tenant's rate will let a request pass, if it refused the last.
    spent_until: Moment,
    /// What admission is told at the next turn.
    released: Vec<(Permit, Answer)>,
    refused: Vec<Limit>,
    /// Empty between turns, and kept for their capacity.
    mail: Vec<Mail>,
    asks: Vec<Ask>,
    submitted: Vec<admit::Submitted>,
}

impl Traffic {
    pub fn new(membership: Membership, ends: &Ends) -> Self {
        Self {
            interpreter: Interpreter::new(ends),
            watched: Watched::default(),
            membership,
            streams: Streams::default(),
            barrier: Barrier::default(),
            pending: VecDeque::new(),
            full_queue: None,
            queued: 0,
            exempt_in_flight: 0,
            announced: None,
            passing: None,
            abandoned: false,
            was_held: false,
            spent_until: Moment::START,
            released: Vec::new(),
            refused: Vec::new(),
            mail: Vec::new(),
            asks: Vec::new(),
            submitted: Vec::new(),
        }
    }

    /// Drops the requests that have not been sent.
    pub fn lose_client(&mut self) {
        self.streams.drop_unsent();
        (self.barrier, self.pending, self.abandoned) = (Barrier::default(), VecDeque::new(), true);
    }

    /// Gives up on the answers that have not come.
    pub fn lose_node(&mut self) {
        self.lose_client();
        self.released.extend(self.streams.drain_permits().map(|permit| (permit, Answer::LOST)));
    }

    /// Gives back all that the connection holds in admission.
    pub fn leave(mut self, context: &Context, now: Moment) {
        self.lose_node();
        let mut admission = context.admission.lock();
        let mut turn = admission.turn(&self.membership, now);
        turn.abandon();
        turn.release_all(&mut self.released);
        turn.end(&mut self.mail);
        admission.leave(self.membership, now);
    }

    /// When a request that waits for its tenant's allowance may go.
    pub fn deadline(&self) -> Option<Moment> {
        match self.pending.front() {
            Some((_, Need::Time(due))) => Some(*due),
            _ => None,
        }
    }

    /// When it is to close, once the proxy is stopping. A driver's control connection goes first, since a sidecar
    /// that takes this one's place learns the ring from it.
    pub fn closes_at(&self) -> Option<Moment> {
        self.membership.terms.closes.map(|(first, own)| if self.interpreter.registered { first } else { own })
    }

    /// Whether requests that are not yet submitted lie in the read buffer.
    pub fn pins_buffer(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.streams.held()
            + self.membership.held()
            + self.watched.held()
            + self.barrier.held()
            + self.pending.capacity() * size_of::<(i16, Need)>()
            + self.released.capacity() * size_of::<(Permit, Answer)>()
            + self.asks.capacity() * size_of::<Ask>()
            + self.mail.capacity() * size_of::<Mail>()
            + self.submitted.capacity() * size_of::<admit::Submitted>()
    }

    pub fn trim(&mut self) {
        self.streams.trim();
        self.watched.trim();
        self.pending.shrink_to_fit();
        self.released.shrink_to_fit();
        self.refused.shrink_to_fit();
        self.mail.shrink_to_fit();
        self.asks = Vec::new();
        self.submitted.shrink_to_fit();
    }
}
