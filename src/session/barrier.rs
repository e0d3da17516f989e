//! Keeps `USE` in its place among a connection's requests, which limits could otherwise reorder. Requests
//! also wait here, in their order, behind one whose partition key the node is asked for.

use std::collections::VecDeque;

use super::streams::unpinned;
use crate::{moment::Moment, policy::Request, protocol::envelope::Envelope};

/// The connection is read on behind a `USE`, so that heartbeats are answered, until this much waits.
const MAX_HELD: usize = 1 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// The `USE` waits for the requests before it to be sent or refused.
    Waiting(Box<Request>),
    Sent,
    /// The first request behind it waits for the answer to the proxy's own query.
    AskingForKey,
}

#[derive(Debug, Default)]
pub(super) struct Barrier {
    state: State,
    /// They are not yet read, since what they mean depends on the keyspace. Each comes with when it was sent.
    behind: VecDeque<(Envelope, Moment)>,
    bytes: usize,
}

impl Barrier {
    pub(super) fn is_closed(&self) -> bool {
        self.state != State::Open
    }

    /// Whether no request waits at it.
    pub(super) fn is_clear(&self) -> bool {
        !self.is_closed() && self.behind.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_closed() && self.held() >= MAX_HELD
    }

    pub(super) fn close(&mut self, request: Request) {
        self.state = State::Waiting(request.into());
    }

    /// Gives the `USE` that waits, which is now to be submitted.
    pub(super) fn take_use(&mut self) -> Option<Request> {
        let State::Waiting(request) = &self.state else { return None };
        let waiting = Request::clone(request);
        self.state = State::Sent;
        Some(waiting)
    }

    pub(super) fn open(&mut self) {
        self.state = State::Open;
    }

    pub(super) fn hold(&mut self, envelope: &Envelope, sent: Moment) {
        self.bytes += envelope.bytes.len();
        self.behind.push_back((Envelope { header: envelope.header, bytes: unpinned(&envelope.bytes) }, sent));
    }

    /// Makes a request that has already come through the next again.
    pub(super) fn put_back(&mut self, envelope: &Envelope, sent: Moment) {
        self.hold(envelope, sent);
        self.behind.rotate_right(1);
    }

    /// Closes it in front of such a request.
    pub(super) fn wait_for_key(&mut self, envelope: &Envelope, sent: Moment) {
        self.put_back(envelope, sent);
        self.state = State::AskingForKey;
    }

    pub(super) fn waits_for_key(&self) -> bool {
        self.state == State::AskingForKey
    }

    /// What [`Self::release`] would give.
    pub(super) fn next(&self) -> Option<&Envelope> {
        self.behind.front().filter(|_| self.state == State::Open).map(|(envelope, _)| envelope)
    }

    pub(super) fn release(&mut self) -> Option<(Envelope, Moment)> {
        let (envelope, sent) = self.behind.pop_front_if(|_| self.state == State::Open)?;
        self.bytes -= envelope.bytes.len();
        if self.behind.is_empty() {
            self.behind = VecDeque::new();
        }
        Some((envelope, sent))
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.bytes + self.behind.capacity() * size_of::<(Envelope, Moment)>()
    }
}
