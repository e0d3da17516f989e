//! What each tenant's statements usually take at one node, in time and in bytes.

use std::time::Duration;

use super::{Demand, meter::Charge};
use crate::recent::Recent;

/// A node remembers between this many shapes and twice as many.
const SHAPES: usize = 4096;

/// The shape that learns from the first answer to every other. It prices statements that are not known yet,
/// so a tenant that never sends the same one twice pays for them all the same.
const NEW: u64 = 0;

/// What a statement costs on a node that has answered none, and the least that one ever does.
const FIRST_COST: Duration = Duration::from_millis(1);
const MIN_COST: Duration = Duration::from_micros(10);

/// One tenant's statement: its serial and the shape.
pub(super) type ShapeKey = (u64, u64);

#[derive(Clone, Copy, Debug)]
struct Shape {
    usual_answer: u64,
    least: Duration,
    /// The fewest requests in flight beside which it has been answered.
    lightest: u32,
    /// Its mean latency while the node is not overloaded.
    usual: Duration,
}

/// When a least latency is not taken at its word.
#[derive(Clone, Copy, Debug)]
struct Doubt {
    /// With so many in flight, the node is taken to have no queue. A sidecar sees only a part of them.
    light: u32,
    /// One below this cannot hold much of a queue.
    above: Duration,
}

impl Shape {
    /// A statement that has only been seen under load may have spent most of its least latency in our queue.
    fn least_if_unloaded(&self, Doubt { light, above }: Doubt) -> Duration {
        if self.lightest <= light || self.least <= above {
            self.least
        } else {
            above.max(self.least * light / self.lightest)
        }
    }

    fn move_usual(&mut self, latency: Duration) {
        self.usual = (self.usual * 31 + latency) / 32;
    }
}

#[derive(Debug)]
pub(super) struct Shapes {
    shapes: Recent<ShapeKey, Shape>,
    cheapest: Option<Duration>,
    /// How much of a usual latency may be the queue that the window allows.
    queueing: Duration,
    doubt: Doubt,
}

impl Shapes {
    pub fn new(allowed_delay: Duration, is_sidecar: bool) -> Self {
        Self {
            shapes: Recent::new(SHAPES),
            cheapest: None,
            queueing: allowed_delay * 3,
            doubt: Doubt { light: if is_sidecar { 1 } else { 4 }, above: allowed_delay / 4 },
        }
    }

    pub fn update(&mut self, allowed_delay: Duration, is_sidecar: bool) {
        let Self { queueing, doubt, .. } = Self::new(allowed_delay, is_sidecar);
        (self.queueing, self.doubt) = (queueing, doubt);
    }

    pub fn charge(&mut self, serial: u64, demand: &Demand) -> Charge {
        let cheapest = self.cheapest.unwrap_or(FIRST_COST).max(MIN_COST);
        let (answer, cost) = match self.shapes.get(&(serial, demand.shape.0)).copied() {
            Some(shape) => (shape.usual_answer, self.cost(shape)),
            None => {
                let recent =
                    self.shapes.get(&(serial, NEW)).copied().map_or(Duration::ZERO, |shape| self.cost(shape));
                (0, recent.max(cheapest.saturating_mul(demand.statements)))
            }
        };
        // Among quick statements, the differences in the least latency are mostly luck.
        let cost = if cost < cheapest * 2 { cheapest } else { cost };
        Charge {
            tokens: demand.statements,
            bytes: demand.bytes + answer,
            cost: u64::try_from(cost.as_nanos()).unwrap_or(u64::MAX),
        }
    }

    /// The least latency would do, but for statements that are quick for some values and slow for others.
    fn cost(&self, shape: Shape) -> Duration {
        shape.least.max(shape.usual.saturating_sub(self.queueing))
    }

    /// Learns from a result. Gives the least latency of its statement, unless this is the first answer to it.
    pub fn learn(
        &mut self,
        key: ShapeKey,
        bytes: u64,
        latency: Duration,
        depth: u32,
        calm: bool,
    ) -> Option<Duration> {
        self.cheapest = Some(self.cheapest.map_or(latency, |cheapest| cheapest.min(latency)));
        let Some(shape) = self.shapes.get(&key) else {
            self.shapes.insert(
                key,
                Shape { usual_answer: bytes, least: latency, lightest: depth, usual: Duration::ZERO },
            );
            if key.1 != NEW {
                self.learn((key.0, NEW), 0, latency, depth, calm);
            }
            return None;
        };
        // Quick to rise and slow to fall, since a low guess lets a budget be overrun.
        let usual = shape.usual_answer;
        shape.usual_answer = if bytes > usual { usual.midpoint(bytes) } else { usual - (usual - bytes) / 8 };
        shape.least = shape.least.min(latency);
        // Under other sidecars' queue, one request in flight is no light load.
        if calm || self.doubt.light > 1 {
            shape.lightest = shape.lightest.min(depth);
        }
        if calm {
            // The first answers after a pause come before it is noticed.
            shape.move_usual(latency.min((shape.usual.max(shape.least) + self.queueing) * 4));
        }
        Some(shape.least_if_unloaded(self.doubt))
    }

    /// A request that timed out took the node's time too. Gives the least latency of its statement.
    pub fn learn_of_timeout(&mut self, key: ShapeKey, latency: Duration) -> Option<Duration> {
        let key = if self.shapes.get(&key).is_some() { key } else { (key.0, NEW) };
        let Some(shape) = self.shapes.get(&key) else {
            self.shapes
                .insert(key, Shape { usual_answer: 0, least: latency, lightest: u32::MAX, usual: latency });
            return None;
        };
        shape.move_usual(latency);
        Some(shape.least_if_unloaded(self.doubt))
    }
}
