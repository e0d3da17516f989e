//! Holds the answer to a schema change until the nodes agree on the schema.
//!
//! A driver does this itself by reading the peers tables, but a gateway shows it no peers. The proxy has no
//! credentials, so it asks on the client's connection, and on the stream of the answer that it holds.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;

use super::{Context, streams::unpinned, wires::Wires};
use crate::{
    moment::Moment,
    protocol::{
        Opcode,
        decoder::LARGE,
        envelope::{Envelope, Header},
        own,
        response::{self, kind},
        rows::Rows,
    },
    statement::{Kind, Statement},
    topology::schema::Uuid,
};

const LOCAL: &str = "SELECT host_id, schema_version FROM system.local";
/// The limit keeps the answer small enough to be read whole.
const PEERS: &str = "SELECT host_id, schema_version FROM system.peers LIMIT 1000";

/// Nodes hear of each other's schema by gossip, once a second.
const ASK_EVERY: Duration = Duration::from_millis(100);

/// Drivers wait this long themselves.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A node that is overloaded can drop a question. One that is this late will not be answered any more.
const LOST_AFTER: Duration = Duration::from_secs(30);

impl Statement {
    pub(super) fn is_ddl(&self) -> bool {
        self.first.as_ref().is_some_and(|part| part.kind == Kind::Ddl)
    }
}

#[derive(Debug)]
struct Held {
    header: Header,
    answer: Bytes,
    until: Moment,
    /// Whether it was held before the open question was asked, whose answer says nothing of later changes.
    is_covered: bool,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Resting { until: Moment },
    AskedLocal,
    AskedPeers { local: Uuid },
}

#[derive(Debug)]
pub(super) struct Agreement {
    /// Oldest first. Questions go on the first one's stream, so it stays while one is open.
    held: VecDeque<Held>,
    step: Step,
    bytes: usize,
}

impl Default for Agreement {
    fn default() -> Self {
        Self { held: VecDeque::new(), step: Step::Resting { until: Moment::START }, bytes: 0 }
    }
}

impl Agreement {
    pub(super) fn hold(&mut self, answer: &Envelope, until: Moment) {
        self.bytes += answer.bytes.len();
        self.held.push_back(Held {
            header: answer.header,
            answer: unpinned(&answer.bytes),
            until,
            is_covered: false,
        });
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether it may ask on this stream.
    pub(super) fn holds(&self, stream: i16) -> bool {
        self.held.iter().any(|held| held.header.stream == stream)
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.bytes + self.held.capacity() * size_of::<Held>()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        let first = self.held.front()?;
        Some(match self.step {
            Step::Resting { until } => until.min(first.until),
            _ => self.held.get(1).map_or(first.until + LOST_AFTER, |second| second.until),
        })
    }

    /// Whether the node's message on this stream answers the proxy's own question.
    pub(super) fn awaits(&self, stream: i16) -> bool {
        !matches!(self.step, Step::Resting { .. })
            && self.held.front().is_some_and(|first| first.header.stream == stream)
    }

    /// Lets go of the answers whose time is up, and asks again if that is due.
    pub(super) fn step(&mut self, wires: &mut Wires, now: Moment) {
        let Some(first) = self.held.front() else { return };
        if now >= first.until + LOST_AFTER {
            self.step = Step::Resting { until: now };
        }
        let first_free = usize::from(!matches!(self.step, Step::Resting { .. }));
        self.release(first_free, |held| held.until <= now, wires);
        if matches!(self.step, Step::Resting { until } if until <= now) {
            self.held.iter_mut().for_each(|held| held.is_covered = true);
            self.ask(LOCAL, Step::AskedLocal, wires);
        }
    }

    pub(super) fn take_answer(
        &mut self,
        answer: &Envelope,
        context: &Context,
        wires: &mut Wires,
        now: Moment,
    ) {
        let versions = read_versions(answer, wires);
        let agreed = match (self.step, versions.as_deref()) {
            (Step::AskedLocal, Some(&[(_, local)])) => {
                return self.ask(PEERS, Step::AskedPeers { local }, wires);
            }
            (Step::AskedPeers { local }, Some(peers)) => {
                context.ring.lock().agrees_on(local, peers, LONGEST_WAIT, now)
            }
            // A busy node may refuse the question.
            _ => false,
        };
        if agreed {
            self.release(0, |held| held.is_covered, wires);
        }
        self.step = Step::Resting { until: if agreed { now } else { now + ASK_EVERY } };
    }

    /// For a connection that ends: the changes were made, so the client is told.
    pub(super) fn give_up(&mut self, wires: &mut Wires) {
        self.release(0, |_| true, wires);
        self.step = Step::Resting { until: Moment::START };
    }

    fn ask(&mut self, text: &str, step: Step, wires: &mut Wires) {
        let Some(first) = self.held.front() else { return };
        wires.to_node.push(&own::query(&first.header, text));
        self.step = step;
    }

    /// Passes on the answers from the one at `index`, for as long as they are `due`.
    fn release(&mut self, index: usize, due: impl Fn(&Held) -> bool, wires: &mut Wires) {
        while self.held.get(index).is_some_and(&due)
            && let Some(held) = self.held.remove(index)
        {
            self.bytes -= held.answer.len();
            wires.answer(&held.answer);
        }
        if self.is_idle() {
            self.held = VecDeque::new();
        }
    }
}

/// Each node's id and the version of its schema. Nodes that lack either are still joining, and are left out.
fn read_versions(answer: &Envelope, wires: &Wires) -> Option<Vec<(Uuid, Uuid)>> {
    let body = wires.answer_body(answer, LARGE).ok()?;
    let mut message = response::message(&answer.header, &body).ok()?;
    if !answer.header.is(Opcode::Result) || message.bits().ok()? != kind::ROWS {
        return None;
    }
    let mut versions = Vec::new();
    let rows = Rows::parse(message).ok()??;
    let read = rows.write(&mut Vec::new(), |row| {
        if let [Some(host), Some(version)] = row {
            versions.extend(Uuid::try_from(&**host).ok().zip(Uuid::try_from(&**version).ok()));
        }
        false
    });
    read.ok().map(|()| versions)
}
