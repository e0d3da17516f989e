//! A session's deadlines and memory.
//!
//! No request has a timer. A session with anything under way is looked over about once a second, and an idle
//! one not at all.

use std::time::Duration;

use super::{BASE_MEMORY, ClientSide, Ending, Intake, Phase, Session};
use crate::{moment::Moment, policy::Limit};

/// How often memory is asked for again. Nothing announces that some has been freed.
const MEMORY_RETRY: Duration = Duration::from_millis(10);

/// How often unread answers are weighed again, since their share falls as other connections grow.
const UNREAD_RECHECK: Duration = Duration::from_millis(50);

/// How long a client may take none of its answers while the node is left unread for it.
const STALL: Duration = Duration::from_secs(5);
/// How long a client has to read its last error and close.
pub const LINGER: Duration = Duration::from_secs(1);

/// A session with no more steps than this between two ticks frees small buffers at once. The next one then gets the same
/// memory, so many quiet connections leave no holes in the heap.
const FEW_STEPS: u32 = 32;
const SMALL_BUFFERS: usize = 4096;

#[derive(Debug)]
pub(super) struct Clocks {
    /// The time of the last step.
    pub now: Moment,
    started: Moment,
    /// Since when the client has been read and one message has not ended.
    pub partway_since: Option<Moment>,
    /// Since when answers have waited and the client has taken none.
    pub unread_since: Option<Moment>,
    pub is_node_paused: bool,
    lingering_since: Option<Moment>,
    next_tick: Option<Moment>,
    /// Since the last tick, and between the two before.
    steps: [u32; 2],
}

impl Clocks {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            now,
            started: now,
            partway_since: None,
            unread_since: None,
            is_node_paused: false,
            lingering_since: None,
            next_tick: None,
            steps: [0; 2],
        }
    }
}

impl Session {
    /// Ends a step, once what could be written has been. Says when the next is due at the latest.
    pub fn settle(&mut self) -> Option<Moment> {
        let now = self.clocks.now;
        let unread = self.wires.unread();
        let since = |clock: Option<Moment>, running: bool| running.then(|| clock.unwrap_or(now));
        let partway = self.intake == Intake::Hungry && self.wires.from_client.is_partway();
        self.clocks.partway_since = since(self.clocks.partway_since, partway);
        self.clocks.unread_since = since(self.clocks.unread_since, self.wires.to_client.backlog() > 0);
        self.clocks.lingering_since =
            since(self.clocks.lingering_since, self.client == ClientSide::Closing && unread == 0);

        let ticks = self.clocks.next_tick.take_if(|tick| *tick <= now).is_some();
        let [steps, before] = self.clocks.steps;
        self.clocks.steps = if ticks { [0, steps] } else { [steps.saturating_add(1), before] };
        let is_light = steps.max(before) <= FEW_STEPS && self.wires.held() <= SMALL_BUFFERS;
        if ticks || is_light || self.memory.is_short() {
            self.trim();
        }
        self.count_memory();
        self.clocks.is_node_paused = !self.wants_node_bytes();
        if let (true, Phase::Traffic(traffic)) = (self.clocks.is_node_paused, &mut self.phase) {
            traffic.merging.iter_mut().for_each(|merging| merging.give_up_sent());
        }
        if ticks
            && let Phase::Traffic(traffic) = &mut self.phase
            && traffic.give_up_overdue(self.context.timeouts().answer, &self.context.sampler, now)
        {
            // Admission has to hear of it.
            return Some(now);
        }
        let has_stalled =
            self.clocks.is_node_paused && self.clocks.unread_since.is_some_and(|since| now - since >= STALL);
        let outgrown = (has_stalled || self.memory.is_outgrown_by(unread)).then_some(Ending::UnreadAnswers);
        let overdue = || if ticks { self.overdue(now) } else { None };
        if let Some(ending) = outgrown.or_else(overdue) {
            self.end(ending);
            self.count_memory();
            // Admission has to hear of it.
            return Some(now);
        }
        if self.clocks.lingering_since.is_some_and(|since| now - since >= LINGER) {
            self.close_client();
        }
        let is_logging_in = matches!(&self.phase, Phase::Login(login) if !login.is_being_checked());
        if self.ending.is_some() && (self.is_quiet() || is_logging_in) {
            self.close_node();
        }

        if !ticks || !self.is_idle() {
            self.clocks.next_tick.get_or_insert_with(|| now + self.context.timeouts().tick());
        }
        let waits = match &mut self.phase {
            Phase::Traffic(traffic) => {
                traffic.interpreter.reprepared.expire(now);
                [
                    traffic.deadline(),
                    traffic.agreement.as_ref().and_then(|agreement| agreement.deadline()),
                    traffic.key_deadline(),
                    traffic.merging.as_ref().and_then(|merging| merging.deadline()),
                    traffic.interpreter.reprepared.deadline(),
                ]
                .into_iter()
                .flatten()
                .min()
            }
            Phase::Login(_) => None,
        };
        let retry = (self.intake == Intake::Paused(Limit::Memory) && self.client == ClientSide::Open)
            .then(|| now + MEMORY_RETRY);
        let recheck = (unread > 0).then(|| now + UNREAD_RECHECK);
        [self.clocks.next_tick, self.next_try_to_leave(), self.wires.next_delayed(), waits, retry, recheck]
            .into_iter()
            .flatten()
            .min()
    }

    fn overdue(&self, now: Moment) -> Option<Ending> {
        let timeouts = self.context.timeouts();
        let over = |since: Option<Moment>, timeout| since.is_some_and(|since| now - since >= timeout);
        match &self.phase {
            Phase::Login(_)
                if self.ending.is_none() && over(Some(self.clocks.started), timeouts.handshake) =>
            {
                Some(Ending::HandshakeTimeout)
            }
            Phase::Login(_)
                if self.node_open
                    && over(Some(self.clocks.started), timeouts.handshake + timeouts.answer) =>
            {
                Some(Ending::AnswerTimeout)
            }
            _ if over(self.clocks.unread_since, timeouts.message) => Some(Ending::UnreadAnswers),
            _ if over(self.clocks.partway_since, timeouts.message) => Some(Ending::MessageTimeout),
            Phase::Traffic(traffic) if over(traffic.streams.oldest_sent(), timeouts.answer) => {
                Some(Ending::AnswerTimeout)
            }
            _ => None,
        }
    }

    /// Whether every request has been answered.
    fn is_quiet(&self) -> bool {
        matches!(&self.phase, Phase::Traffic(traffic) if traffic.is_quiet())
    }

    pub(super) fn is_between_requests(&self) -> bool {
        self.is_quiet()
            && self.wires.next_delayed().is_none()
            && self.intake == Intake::Hungry
            && !self.wires.from_client.is_partway()
    }

    fn is_idle(&self) -> bool {
        self.client == ClientSide::Open
            && self.intake == Intake::Hungry
            && self.is_quiet()
            && self.wires.held() == 0
    }

    fn trim(&mut self) {
        match &mut self.phase {
            Phase::Traffic(traffic) if traffic.pins_buffer() => return,
            Phase::Traffic(traffic) => traffic.trim(),
            Phase::Login(_) => {}
        }
        self.wires.trim();
    }

    fn count_memory(&mut self) {
        let traffic = match &self.phase {
            Phase::Traffic(traffic) => traffic.held(),
            Phase::Login(_) => 0,
        };
        self.memory.set(BASE_MEMORY + self.wires.held() + self.leaving.held() + traffic);
    }
}
