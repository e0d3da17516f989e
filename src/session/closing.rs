//! Closes a connection that cannot move to another process, at the moment when that is least likely to fail a request.
//!
//! CQL has no message that asks a driver to leave, and a request that crosses the close fails. So a driver that can be
//! sent to another node is first left unread. Its callers gather in the socket, and are all turned away in the packet
//! that closes the connection. Any other driver is served until an answer leaves the connection idle.

use std::time::Duration;

use cassandra_protocol::{
    consistency::Consistency,
    frame::message_error::{ErrorType, UnavailableError},
};

use super::{ClientSide, Ending, Phase, Session, reminder::is_gocql, wires::Wires};
use crate::{moment::Moment, protocol::handshake::Startup, topology::settings::Mode};

/// How long to wait for a driver's next requests. With the try on another node, it fits in the shortest timeout.
const GATHER: Duration = Duration::from_millis(250);

const STOPPING: &str = "cql-throttle: this proxy is stopping; the request was not executed";

/// The error after which a driver sends any statement to another node, idempotent or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RetriesOn {
    Bootstrapping,
    Unavailable,
    #[default]
    Nothing,
}

impl RetriesOn {
    pub(super) fn new(startup: &Startup, mode: Mode) -> Self {
        let name = startup.driver_name.as_deref().unwrap_or_default();
        // Behind a gateway there is no other node.
        if mode == Mode::Gateway || is_gocql(startup) {
            Self::Nothing
        } else if name.to_lowercase().contains("node.js") {
            Self::Unavailable
        } else {
            Self::Bootstrapping
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Closing {
    turn: Moment,
    turns_away_from: Moment,
    retries_on: RetriesOn,
}

impl Closing {
    /// From `last_call` on, requests are turned away even if that fails them, so that the others get their answers.
    pub(super) fn new(turn: Moment, last_call: Moment, retries_on: RetriesOn) -> Self {
        let turns_away_from = if retries_on == RetriesOn::Nothing { last_call } else { turn + GATHER };
        Self { turn, turns_away_from, retries_on }
    }

    pub(super) fn turns_away(self, now: Moment) -> bool {
        now >= self.turns_away_from
    }

    pub(super) fn turn_away(self, stream: i16, wires: &mut Wires) {
        let error = match self.retries_on {
            RetriesOn::Unavailable => {
                ErrorType::Unavailable(UnavailableError { cl: Consistency::One, required: 1, alive: 0 })
            }
            RetriesOn::Bootstrapping | RetriesOn::Nothing => ErrorType::IsBootstrapping,
        };
        wires.error(stream, error, STOPPING.into());
    }

    pub(super) fn pauses(self, now: Moment) -> bool {
        self.retries_on != RetriesOn::Nothing && (self.turn..self.turn + GATHER).contains(&now)
    }

    pub(super) fn deadline(self, now: Moment) -> Option<Moment> {
        [self.turn, self.turn + GATHER].into_iter().find(|at| *at > now)
    }

    /// A caller that is about to get an answer has nothing on its way, so that is the best moment.
    fn is_due(self, is_answering: bool, now: Moment) -> bool {
        now >= self.turn + GATHER || (now >= self.turn && is_answering && !self.pauses(now))
    }
}

impl Session {
    pub(super) fn closing(&self) -> Option<Closing> {
        match &self.phase {
            Phase::Traffic(traffic) if self.client == ClientSide::Open => traffic.closing,
            _ => None,
        }
    }

    /// Whether it is to [`Self::stop`] before its next write, unless more requests lie in the client's socket.
    pub fn is_ready_to_stop(&self) -> bool {
        self.closing().is_some_and(|closing| closing.is_due(self.owes_client(), self.clocks.now))
            && self.is_between_requests()
    }

    pub fn stop(&mut self) {
        self.end(Ending::Stopping);
        // Admission has to hear of it.
        self.waker.wake_by_ref();
    }
}
