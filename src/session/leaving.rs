//! What becomes of a session when the proxy stops: it moves to the next process, or closes when its turn comes.
//!
//! It can move only with nothing under way, so its client is not read until then. New requests wait in the socket,
//! and the next process finds them there.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    ClientSide, Ending, Phase, Session,
    closing::{Closing, RetriesOn},
    login::Accepted,
    lookup::Lookup,
};
use crate::{
    moment::Moment,
    policy::Identity,
    protocol::{
        Opcode, Version,
        compression::Codec,
        envelope::{Envelope, Header, RESPONSE, flag},
        handshake::Startup,
    },
    topology::{NodeKey, settings::Mode},
};

/// A client is left unread while answers keep coming. After this long without one it is read for as long again, so
/// that one slow request does not make the others time out.
const STALL: Duration = Duration::from_millis(500);

/// How soon a session is offered again, when the next process is busy taking others.
const OFFER_EVERY: Duration = Duration::from_millis(5);

/// How the proxy stops.
#[derive(Debug)]
pub struct StopPlan {
    pub from: Moment,
    /// The time over which connections close.
    pub span: Duration,
    /// Connections close node by node in this order, so that a driver keeps most of its nodes at any moment.
    pub nodes: Vec<NodeKey>,
    /// If another process takes sessions: when those that have not moved are closed after all.
    pub move_until: Option<Moment>,
    /// When the connections that have had no idle moment take no more requests.
    pub last_call: Moment,
}

impl StopPlan {
    /// Somewhere in the second half of its node's share of the span. The first half lets drivers reconnect.
    fn turn(&self, node: NodeKey) -> Moment {
        let earlier = self.nodes.iter().position(|each| *each == node).unwrap_or(0);
        let share = (earlier as f64 + 0.5 + fastrand::f64() / 2.0) / self.nodes.len().max(1) as f64;
        self.from + self.span.mul_f64(share)
    }
}

/// What another process needs to go on with a session. A later release must be able to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    version: u8,
    is_beta: bool,
    startup: Startup,
    user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<String>,
    keyspace: Option<Box<[u8]>>,
    registered: bool,
}

/// What a [`Handover`] needs of the login, and the session does not keep anyway.
#[derive(Debug)]
struct LoginDetails {
    is_beta: bool,
    codec: Option<Codec>,
    throw_on_overload: bool,
    driver_name: Option<Box<str>>,
}

#[derive(Debug, Default)]
pub(super) struct Leaving {
    /// `None` if the session cannot move. TLS keeps state that cannot be handed over.
    login: Option<LoginDetails>,
    pause: Option<Pause>,
    retries_on: RetriesOn,
}

#[derive(Clone, Copy, Debug)]
struct Pause {
    is_on: bool,
    until: Moment,
    unanswered: usize,
}

impl Pause {
    fn follow(&mut self, unanswered: usize, now: Moment) {
        if self.is_on && unanswered < self.unanswered {
            self.until = now + STALL;
        } else if now >= self.until {
            self.is_on = !self.is_on;
            self.until = now + STALL;
        }
        self.unanswered = unanswered;
    }
}

impl Leaving {
    pub(super) fn new(accepted: &Accepted, is_plain: bool, mode: Mode) -> Self {
        let login = LoginDetails {
            is_beta: accepted.answer.header.has(flag::BETA),
            codec: accepted.startup.codec,
            throw_on_overload: accepted.startup.throw_on_overload,
            driver_name: accepted.startup.driver_name.as_deref().map(Into::into),
        };
        Self {
            login: is_plain.then_some(login),
            pause: None,
            retries_on: RetriesOn::new(&accepted.startup, mode),
        }
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.login.as_ref().and_then(|login| login.driver_name.as_deref()).map_or(0, str::len)
    }
}

impl Session {
    /// Goes on with a session of another process. It must have had no step yet.
    pub fn resume(&mut self, handover: Handover) -> Result<(), Ending> {
        self.wires.version = Version::try_from(handover.version).map_err(|_| Ending::Negotiation)?;
        // The login is played again, and its answer dropped, since the client has had that.
        let mut header = Header::new(handover.version | RESPONSE, 0, Opcode::Ready);
        header.flags = if handover.is_beta { flag::BETA } else { 0 };
        let answer = Envelope::new(header, &[]);
        self.join(&Accepted { startup: handover.startup, user: handover.user, role: handover.role, answer })?;
        self.wires.to_client.advance(self.wires.to_client.backlog());
        if let Phase::Traffic(traffic) = &mut self.phase {
            traffic.interpreter.keyspace = handover.keyspace;
            traffic.interpreter.registered = handover.registered;
        }
        Ok(())
    }

    pub fn client_address(&self) -> IpAddr {
        self.ends.client
    }

    /// `Some` if the session is to move, and can do so now.
    pub fn handover(&self) -> Option<Handover> {
        let (Phase::Traffic(traffic), true) = (&self.phase, self.can_move()) else { return None };
        let LoginDetails { is_beta, codec, throw_on_overload, ref driver_name } =
            *self.leaving.login.as_ref()?;
        let Identity { user, application, .. } = traffic.handle.identity().clone();
        Some(Handover {
            version: self.wires.version.into(),
            is_beta,
            startup: Startup {
                codec,
                application,
                driver_name: driver_name.as_deref().map(Into::into),
                throw_on_overload,
            },
            user,
            role: traffic.role.as_deref().map(Into::into),
            keyspace: traffic.interpreter.keyspace.clone(),
            registered: traffic.interpreter.registered,
        })
    }

    /// Both sockets are another process's now, and must not be read, written or shut down.
    pub fn on_moved(&mut self) {
        self.end(Ending::HandedOver);
        self.close_client();
        self.close_node();
    }

    /// The next process cannot take it, so it closes like the others.
    pub fn on_not_moved(&mut self) {
        self.leaving.login = None;
        self.leaving.pause = None;
        if let Phase::Traffic(traffic) = &mut self.phase {
            traffic.closing = None;
        }
        self.waker.wake_by_ref();
    }

    pub(super) fn follow_stop_plan(&mut self, now: Moment) {
        let (Some(plan), Phase::Traffic(traffic)) = (self.context.stop_plan.get(), &mut self.phase) else {
            return;
        };
        let move_until = plan.move_until.filter(|_| self.leaving.login.is_some());
        // A driver's control connection goes first, since it hears of changes to the ring for the others.
        let turn = || if traffic.interpreter.registered { plan.from } else { plan.turn(self.ends.link.node) };
        let closing =
            || Closing::new(move_until.unwrap_or_else(turn), plan.last_call, self.leaving.retries_on);
        traffic.closing = Some(traffic.closing.unwrap_or_else(closing));
        // The next process would not know how long requests have lain in the socket, so the reading catches up first.
        if move_until.is_some_and(|until| now < until) && !traffic.arrivals.is_behind() {
            let first = Pause { is_on: false, until: now, unanswered: 0 };
            self.leaving.pause.get_or_insert(first).follow(traffic.streams.count(), now);
        } else {
            self.leaving.pause = None;
        }
    }

    /// A message that has begun is read to its end all the same.
    pub(super) fn pauses_to_leave(&self) -> bool {
        let to_move = self.leaving.pause.is_some_and(|pause| pause.is_on);
        let to_close = self.closing().is_some_and(|closing| closing.pauses(self.clocks.now));
        (to_move || to_close) && !self.wires.from_client.is_partway()
    }

    pub(super) fn next_try_to_leave(&self) -> Option<Moment> {
        if self.can_move() {
            return Some(self.clocks.now + OFFER_EVERY);
        }
        let to_move = self.leaving.pause.map(|pause| pause.until);
        let to_close = self.closing().and_then(|closing| closing.deadline(self.clocks.now));
        to_move.into_iter().chain(to_close).min()
    }

    fn can_move(&self) -> bool {
        self.leaving.pause.is_some()
            && self.client == ClientSide::Open
            && self.ending.is_none()
            && self.is_between_requests()
            && matches!(&self.phase, Phase::Traffic(traffic) if traffic.interpreter.lookup.as_deref().is_none_or(Lookup::is_idle))
            && self.wires.unread() == 0
            && self.wires.to_node.backlog() == 0
            && !self.wires.from_node.is_partway()
    }
}
