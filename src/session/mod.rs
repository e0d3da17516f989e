//! One connection pair as a state machine: bytes in, bytes out, and the time of the next deadline.
//!
//! Its owner reads into the buffers that it offers, calls [`Session::step`], writes what it has to send, and
//! calls [`Session::settle`]. The two sides end separately: the node's stays until its answers are in, since
//! the node goes on working, and the client's until it has been told why.

mod agreement;
mod allowance;
mod arrivals;
mod barrier;
mod certificate;
mod closing;
mod context;
mod ending;
mod groups;
mod interpreter;
mod key_wait;
mod leaving;
mod login;
mod lookup;
mod merging;
mod patience;
mod plain;
mod quantum;
mod refusals;
mod reminder;
mod reprepared;
mod request;
mod response;
pub mod samples;
mod streams;
pub mod timeouts;
pub mod touched;
mod traffic;
mod unanswered;
mod upkeep;
mod watched;
mod wires;

#[cfg(test)]
mod tests;

use std::{io::IoSlice, mem, net::IpAddr, sync::Arc, task::Waker, time::Duration};

use bytes::BytesMut;

pub use self::{
    certificate::Shown,
    context::Context,
    ending::Ending,
    leaving::{Handover, StopPlan},
    login::TLS_HANDSHAKE,
    upkeep::LINGER,
};
use self::{
    ending::NodeFault,
    leaving::Leaving,
    login::{Accepted, Login},
    patience::Patience,
    traffic::Traffic,
    upkeep::Clocks,
    wires::Wires,
};
use crate::{
    admission::ClientOptions,
    moment::Moment,
    policy::{Identity, Limit},
    protocol::{decoder::Decoder, encoder::Encoder, envelope::CONNECTION_STREAM},
    resources::memory::Account,
    topology::{NodeKey, rewrite::Link},
};

/// What a session holds with no buffers: itself, its task and its sockets' registrations.
pub const BASE_MEMORY: usize = 4096;

/// A long step that ends later than this has delayed answers so much that their latency says nothing of the node.
const NOTICEABLE: Duration = Duration::from_millis(10);

/// Whether the client is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Intake {
    /// All that was read has been used.
    Hungry,
    /// More can be done without reading.
    Busy,
    /// It waits for an answer from the node.
    Blocked,
    Paused(Limit),
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every session has logged in")]
enum Phase {
    Login(Login),
    Traffic(Traffic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientSide {
    Open,
    /// What it is owed is written, and what it sends is read and dropped: closing a socket with unread bytes
    /// resets it, and the client could lose the error that explains why.
    Closing,
    Closed,
}

/// The two ends of a session.
#[derive(Clone, Debug)]
pub struct Ends {
    pub client: IpAddr,
    /// The names in the client's certificate.
    pub certificate: Vec<String>,
    pub shown_to_node: Shown,
    /// Whether neither side has TLS.
    pub is_plain: bool,
    pub link: Link,
    /// The node's name in metrics.
    pub node: Arc<str>,
}

#[derive(Debug)]
pub struct Session {
    context: Arc<Context>,
    ends: Ends,
    waker: Waker,
    wires: Wires,
    memory: Account,
    phase: Phase,
    intake: Intake,
    clocks: Clocks,
    client: ClientSide,
    node_open: bool,
    ending: Option<Ending>,
    ring_changed: bool,
    last_reminded: Option<NodeKey>,
    leaving: Leaving,
}

impl Session {
    /// `waker` is woken when admission has decided about a request that waits.
    pub fn new(context: Arc<Context>, ends: Ends, memory: Account, waker: Waker, now: Moment) -> Self {
        Self {
            phase: Phase::Login(Login::new(ends.shown_to_node)),
            context,
            ends,
            waker,
            wires: Wires::new(),
            memory,
            intake: Intake::Hungry,
            clocks: Clocks::new(now),
            client: ClientSide::Open,
            node_open: true,
            ending: None,
            ring_changed: false,
            last_reminded: None,
            leaving: Leaving::default(),
        }
    }

    pub fn client_side(&self) -> ClientSide {
        self.client
    }

    pub fn link(&self) -> Link {
        self.ends.link
    }

    /// The node's name in metrics.
    pub fn node(&self) -> &Arc<str> {
        &self.ends.node
    }

    pub fn is_node_open(&self) -> bool {
        self.node_open
    }

    /// `Some` once both sides have ended.
    pub fn ending(&self) -> Option<Ending> {
        self.ending.filter(|_| self.client == ClientSide::Closed && !self.node_open)
    }

    pub fn tenant(&self) -> Option<&Arc<str>> {
        match &self.phase {
            Phase::Login(_) => None,
            Phase::Traffic(traffic) => Some(&traffic.handle.policy.tenant),
        }
    }

    pub fn wants_client_bytes(&self) -> bool {
        self.client == ClientSide::Closing
            || (self.client == ClientSide::Open && self.intake == Intake::Hungry && !self.pauses_to_leave())
    }

    /// Unread answers pile up in a node's heap, so it is read unless they would outgrow the proxy's memory. That takes
    /// answers far larger than the connection's earlier ones, and a slow client.
    pub fn wants_node_bytes(&self) -> bool {
        self.wires.to_client.backlog() <= self.memory.room_for_answers()
    }

    /// Whether another step would do more, with no new bytes.
    pub fn has_work(&self) -> bool {
        self.wires.from_node.has_more()
            || self.wires.request_quantum.is_long()
            || self.client == ClientSide::Open
                && match (self.intake, &self.phase) {
                    (Intake::Busy, _) => true,
                    (Intake::Paused(Limit::UnreadAnswers), Phase::Traffic(traffic)) => {
                        traffic.room_for_requests(&self.wires, &self.memory) > 0
                    }
                    _ => false,
                }
    }

    /// Whether it has come to a message that only [`Self::long_step`] reads.
    pub fn needs_long_step(&self) -> bool {
        self.wires.request_quantum.needs_long_step() || self.wires.answer_quantum.needs_long_step()
    }

    /// Calls `read` with room for the client's bytes, if they are wanted.
    pub fn read_client<T>(&mut self, read: impl FnOnce(&mut BytesMut) -> T) -> Option<T> {
        if !self.wants_client_bytes() {
            return None;
        }
        if self.client == ClientSide::Closing {
            return Some(read(&mut BytesMut::with_capacity(16 * 1024)));
        }
        // More than the least buffer has been reserved by the last step.
        fill(&mut self.wires.from_client, &mut self.memory, read)
    }

    /// Calls `read` with room for the node's bytes, unless earlier ones are still to be dealt with.
    pub fn read_node<T>(&mut self, read: impl FnOnce(&mut BytesMut) -> T) -> Option<T> {
        if self.wires.from_node.has_more() {
            return None;
        }
        fill(&mut self.wires.from_node, &mut self.memory, read)
    }

    pub fn owes_client(&self) -> bool {
        self.wires.to_client.backlog() > 0
    }

    pub fn chunks_for_client<'a>(&'a mut self, out: &mut [IoSlice<'a>], most: usize) -> usize {
        self.wires.to_client.chunks(out, most)
    }

    pub fn chunks_for_node<'a>(&'a mut self, out: &mut [IoSlice<'a>], most: usize) -> usize {
        self.wires.to_node.chunks(out, most)
    }

    pub fn on_written_to_client(&mut self, count: usize) {
        self.wires.to_client.advance(count);
        self.clocks.unread_since = None;
    }

    pub fn on_written_to_node(&mut self, count: usize) {
        self.wires.to_node.advance(count);
    }

    /// Learns that the client's socket is empty, so whatever is read next has only just been sent.
    pub fn handle_client_drained(&mut self) {
        if let Phase::Traffic(traffic) = &mut self.phase
            && !self.wires.from_client.is_partway()
        {
            traffic.arrivals.on_caught_up();
        }
    }

    /// Closes the client's side, since another connection needs its place.
    pub fn displace(&mut self) {
        self.end(Ending::Displaced);
    }

    pub fn handle_client_closed(&mut self) {
        self.end(Ending::ClientLeft);
    }

    pub fn handle_node_closed(&mut self) {
        let at_once = matches!(&self.phase, Phase::Login(login) if login.awaits_first_answer());
        self.end(if at_once { Ending::NodeLeftAtOnce } else { Ending::NodeLeft });
    }

    /// Whether the client is about to be told of nodes, whose addresses must accept connections by then.
    pub fn take_ring_change(&mut self) -> bool {
        mem::take(&mut self.ring_changed)
    }

    /// Acts on the bytes that have been read, on admission's decisions, and on the time.
    pub fn step(&mut self, now: Moment) {
        self.advance(false, now);
    }

    /// A step that may take hundreds of milliseconds, and decides no request. An ordinary one must follow.
    pub fn long_step(&mut self, now: Moment) {
        self.advance(true, now);
    }

    fn advance(&mut self, is_long: bool, now: Moment) {
        let was_away = is_long || self.wires.request_quantum.is_long();
        self.wires.begin_step(is_long);
        let paused = match self.intake {
            Intake::Paused(limit) if self.client == ClientSide::Open => Some((limit, now - self.clocks.now)),
            _ => None,
        };
        if let Phase::Traffic(traffic) = &mut self.phase {
            if matches!(self.intake, Intake::Paused(_) | Intake::Blocked) {
                traffic.on_pause(paused.map(|(limit, _)| limit), self.clocks.now, now);
            }
            if self.clocks.is_node_paused {
                traffic.node_paused = Some(now);
            } else if was_away && now - self.clocks.now > NOTICEABLE {
                traffic.node_paused = Some(self.clocks.now);
                traffic.on_pause(None, self.clocks.now, now);
            }
        }
        self.clocks.now = now;
        if let Phase::Traffic(traffic) = &mut self.phase
            && traffic.handle.is_stale()
        {
            self.context.admission.rejoin(&mut traffic.handle, now);
            self.memory.move_to(traffic.handle.policy.memory.clone());
            traffic.prepare_to_merge(&self.context, &self.waker);
        }
        if self.node_open
            && let Err(ending) = self.take_answers(now)
        {
            self.end(ending);
        }
        if self.client == ClientSide::Open
            && let Err(ending) = self.take_requests(now)
        {
            self.end(ending);
        }
        if let Phase::Traffic(traffic) = &mut self.phase
            && let Some(intake) = traffic.admit(&self.context, &mut self.wires, paused, now)
        {
            self.intake = intake;
        }
        self.wires.release_delayed(now);
        self.remind_of_nodes();
        self.follow_stop_plan(now);
        // A message or segment that has begun is given room for all of it, or waits.
        if self.intake == Intake::Hungry
            && self.wires.from_client.is_partway()
            && self.wires.from_client.buffer(|more, _| self.memory.try_grow(more)).is_none()
        {
            self.intake = Intake::Paused(Limit::Memory);
        }
    }

    fn take_answers(&mut self, now: Moment) -> Result<(), Ending> {
        if let Phase::Login(login) = &mut self.phase
            && let Some(accepted) = login.take_answers(&mut self.wires)?
            && self.ending.is_none()
        {
            self.join(&accepted)?;
        }
        if let Phase::Traffic(traffic) = &mut self.phase {
            let free = self.memory.free();
            // An error may follow answers that name nodes.
            let outcome: Result<bool, NodeFault> =
                traffic.take_answers(&self.context, self.ends.link, &mut self.wires, free, now);
            self.ring_changed |= outcome != Ok(false);
            outcome?;
            traffic.agreement.iter_mut().for_each(|agreement| agreement.step(&mut self.wires, now));
        }
        Ok(())
    }

    fn take_requests(&mut self, now: Moment) -> Result<(), Ending> {
        let (intake, message_ended) = match &mut self.phase {
            Phase::Login(login) => {
                let enter = || self.context.logins.enter(&self.ends.node, self.ends.client, &self.waker);
                (login.take_requests(&mut self.wires, enter)?, true)
            }
            Phase::Traffic(traffic) => {
                traffic.take_requests(&self.context, &mut self.wires, &mut self.memory, now)?
            }
        };
        let has_more = intake == Intake::Hungry && self.wires.from_client.has_more();
        self.intake = if has_more { Intake::Busy } else { intake };
        if message_ended {
            self.clocks.partway_since = None;
        }
        Ok(())
    }

    /// A tenant with no room gets a closed connection: drivers take any error here for a wrong password, and
    /// some never try again.
    fn join(&mut self, accepted: &Accepted) -> Result<(), Ending> {
        let identity = Identity {
            user: accepted.user.clone(),
            application: accepted.startup.application.clone(),
            address: self.ends.client,
            certificate: mem::take(&mut self.ends.certificate),
        };
        let patience = Patience::new(&accepted.startup);
        let options =
            ClientOptions { reject: accepted.startup.throw_on_overload, max_wait: patience.max_wait() };
        let joined = self.context.admission.join(identity, &self.ends.node, options, self.waker.clone());
        let handle = joined.map_err(|exceeded| Ending::Refused(exceeded.limit))?;
        self.memory.move_to(handle.policy.memory.clone());
        self.ends.link.is_gocql = reminder::is_gocql(&accepted.startup);
        self.leaving = Leaving::new(accepted, self.ends.is_plain, self.context.ring.lock().mode());
        // All connections to the node share this copy of its name.
        self.ends.node = Arc::clone(&handle.policy.node);
        let mut traffic = Traffic::new(handle, accepted, patience, &self.ends);
        traffic.prepare_to_merge(&self.context, &self.waker);
        self.phase = Phase::Traffic(traffic);
        accepted.tell_client(&mut self.wires);
        Ok(())
    }

    /// Ends what cannot go on. The first cause is the one that is reported.
    fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        if let Ending::Violation(violation) = ending {
            self.wires.protocol_error(CONNECTION_STREAM, violation);
        }
        if let Phase::Traffic(Traffic { agreement: Some(agreement), .. }) = &mut self.phase {
            agreement.give_up(&mut self.wires);
        }
        self.wires.mute();
        let at_once = matches!(ending, Ending::ClientLeft | Ending::UnreadAnswers | Ending::Displaced);
        // A client that is still sending would be reset by a close, and could lose its last answers.
        if at_once || (self.wires.unread() == 0 && ending != Ending::Stopping) {
            self.close_client();
        } else if self.client == ClientSide::Open {
            self.client = ClientSide::Closing;
        }
        let node_failed = matches!(ending, Ending::NodeLeft | Ending::NodeFault(_) | Ending::AnswerTimeout);
        match &mut self.phase {
            Phase::Traffic(traffic) if node_failed => traffic.lose_node(),
            Phase::Traffic(traffic) => return traffic.lose_client(),
            Phase::Login(login) if login.is_being_checked() && !node_failed => return,
            Phase::Login(login) => *login = Login::default(),
        }
        self.close_node();
    }

    fn close_client(&mut self) {
        self.client = ClientSide::Closed;
        self.wires.to_client = Encoder::default();
    }

    fn close_node(&mut self) {
        self.node_open = false;
        self.wires.from_node = Decoder::default();
        self.wires.to_node = Encoder::default();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Phase::Traffic(traffic) = mem::replace(&mut self.phase, Phase::Login(Login::default())) {
            traffic.leave(&self.context, self.clocks.now);
        }
    }
}

fn fill<T>(decoder: &mut Decoder, memory: &mut Account, read: impl FnOnce(&mut BytesMut) -> T) -> Option<T> {
    let outcome = read(decoder.buffer(|more, needed| needed || memory.try_grow(more))?);
    decoder.on_read();
    Some(outcome)
}
