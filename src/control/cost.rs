//! What each tenant's statements usually take at one node, in time and in bytes.

use std::time::Duration;

use super::{Phase, Profile};
use crate::{hashing::HashMap, moment::Moment, recent::Recent, statement::Digest};

/// A node remembers between this many shapes of one tenant and twice as many.
const GENERATION: usize = 4096;
/// Once it remembers this many in all, each tenant keeps what it has, or else a generation of [`GUARANTEED`].
const TOTAL: usize = 32_768;
const GUARANTEED: usize = 32;

/// The shape that learns from the first answer to every other. It prices statements that are not known yet,
/// so a tenant that never sends the same one twice pays for them all the same.
const NEW: u64 = 0;

/// What a statement costs on a node that has answered none, and the least that one ever does.
const FIRST_COST: Nanos = 1_000_000;
const MIN_COST: Nanos = 10_000;

/// A statement's baseline is at most so many times its least latency.
const MOST_UNEVEN: u64 = 6;

/// Any node serves so many requests at once.
const NO_QUEUE: u32 = 2;

/// Arithmetic on a `Duration` would take a third of the time of a decision.
type Nanos = u64;

fn nanos(time: Duration) -> Nanos {
    // Days, and far enough below the top for the sums here.
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).min(1 << 50)
}

/// One tenant's statement: its serial and the shape.
type ShapeKey = (u64, u64);

#[derive(Clone, Copy, Debug)]
struct Shape {
    usual_answer: u64,
    least: Nanos,
    /// The fewest requests in flight beside which it has been answered.
    lightest: u32,
    /// Its mean latency when it has met no long queue.
    usual: Nanos,
    alone: Option<Alone>,
    /// Its mean latency over its least, with so few in flight that there was no queue at all.
    unevenness: f32,
}

/// What a slow statement takes with no queue of ours.
#[derive(Clone, Copy, Debug)]
struct Alone {
    mean: Nanos,
    deviation: Nanos,
}

impl Alone {
    fn with(self, latency: Nanos) -> Self {
        let deviation = (self.deviation * 3 + latency.abs_diff(self.mean)) / 4;
        Self { mean: (self.mean * 3 + latency) / 4, deviation }
    }
}

/// When a least latency is not taken at its word.
#[derive(Clone, Copy, Debug)]
struct Doubt {
    /// With so many in flight, the node is taken to have no queue. A sidecar sees only a part of them.
    light: u32,
    /// One below this cannot hold much of a queue.
    above: Nanos,
}

impl Shape {
    /// A statement of which one latency is known, and nothing else.
    fn new(least: Nanos) -> Self {
        Self { usual_answer: 0, least, lightest: u32::MAX, usual: 0, alone: None, unevenness: 1.0 }
    }

    /// A statement that has only been seen under load may have spent most of its least latency in our queue.
    fn least_if_unloaded(&self, Doubt { light, above }: Doubt) -> Duration {
        Duration::from_nanos(if self.lightest <= light || self.least <= above {
            self.least
        } else {
            above.max(self.least * u64::from(light) / u64::from(self.lightest))
        })
    }

    /// What the window compares its latency with. One that is uneven by itself takes far longer than its least with no
    /// queue at all. Other proxies' queue would raise its mean too, but not its deviation.
    #[inline]
    fn baseline(&self) -> Nanos {
        let Some(Alone { mean, deviation }) = self.alone else { return self.least.max(MIN_COST) };
        let over = mean.saturating_sub(self.least).min(deviation * 4).min(self.least * (MOST_UNEVEN - 1));
        self.least + over + over / 4
    }

    /// Unlike its cost, this holds none of the queue that the window allows.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    fn node_time(&self, least: Nanos) -> Nanos {
        (least as f64 * f64::from(self.unevenness)) as Nanos
    }

    fn move_usual(&mut self, latency: Nanos) {
        self.usual = (self.usual * 31 + latency) / 32;
    }
}

/// A table for each tenant, so that none can evict another's shapes.
#[derive(Debug, Default)]
struct Tables {
    by_tenant: HashMap<u64, Recent<u64, Shape>>,
    total: usize,
}

impl Tables {
    #[inline]
    fn get(&mut self, (tenant, shape): &ShapeKey) -> Option<&mut Shape> {
        self.by_tenant.get_mut(tenant)?.get(shape)
    }

    fn insert(&mut self, (tenant, key): ShapeKey, shape: Shape) {
        let table = self.by_tenant.entry(tenant).or_insert_with(|| Recent::new(GENERATION));
        let before = table.count();
        let is_full = self.total >= TOTAL;
        table.set_generation(if is_full { (before / 2).clamp(GUARANTEED, GENERATION) } else { GENERATION });
        table.insert(key, shape);
        self.total = self.total + table.count() - before;
    }
}

#[derive(Debug)]
pub struct CostModel {
    shapes: Tables,
    cheapest: Option<Nanos>,
    /// How much of a usual latency may be the queue that the window allows.
    queueing: Nanos,
    doubt: Doubt,
    /// When the last request was sent that has been answered promptly.
    prompt: Moment,
    /// An answer is charged just after it is learnt from, so this saves looking its statement up again.
    last_refined: Option<(ShapeKey, Shape)>,
}

/// How a request fared.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub sent: Moment,
    pub latency: Duration,
    pub depth: u32,
}

/// What a request is expected to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub answer_bytes: u64,
    /// Of the node's time, in nanoseconds.
    pub cost: u64,
    /// Its latency with no queue, in nanoseconds. `None` until its statement has been answered.
    pub baseline: Option<u64>,
}

impl CostModel {
    pub fn new(allowed_delay: Duration, profile: Profile) -> Self {
        Self {
            shapes: Tables::default(),
            cheapest: None,
            queueing: nanos(allowed_delay) * 3,
            doubt: Doubt { light: if profile.has_peers { 1 } else { 4 }, above: nanos(allowed_delay) / 4 },
            prompt: Moment::START,
            last_refined: None,
        }
    }

    pub fn update(&mut self, allowed_delay: Duration) {
        self.queueing = nanos(allowed_delay) * 3;
        self.doubt.above = nanos(allowed_delay) / 4;
    }

    pub fn forget_tenant(&mut self, serial: u64) {
        self.shapes.total -= self.shapes.by_tenant.remove(&serial).map_or(0, |table| table.count());
    }

    #[inline]
    pub fn estimate(&mut self, serial: u64, shape: Digest, statements: u32) -> Estimate {
        let cheapest = self.cheapest.unwrap_or(FIRST_COST).max(MIN_COST);
        let (answer_bytes, cost, baseline) = match self.shapes.get(&(serial, shape.0)).copied() {
            Some(shape) => (shape.usual_answer, self.cost(shape), Some(shape.baseline())),
            None => {
                let recent = self.shapes.get(&(serial, NEW)).copied().map_or(0, |shape| self.cost(shape));
                (0, recent.max(cheapest.saturating_mul(statements.into())), None)
            }
        };
        // Among quick statements, the differences in the least latency are mostly luck.
        let cost = if cost < cheapest * 2 { cheapest } else { cost };
        Estimate { answer_bytes, cost, baseline }
    }

    /// The node time of a statement, if it has been answered before.
    pub fn known_node_time(&mut self, key: ShapeKey) -> Option<u64> {
        self.shapes.get(&key).map(|shape| shape.node_time(shape.least))
    }

    /// The node time that an answered request is charged, in nanoseconds. If other tenants fill the node, a statement that has only
    /// been seen beside them may have spent most of even its least latency in their queue.
    #[inline]
    pub fn node_time(&mut self, key: ShapeKey, sent: Moment, is_behind_others: bool, now: Moment) -> u64 {
        let has_queued = is_behind_others && !self.was_overtaken(sent);
        let shape = match self.last_refined {
            Some((last, shape)) if last == key => Some(shape),
            _ => self.shapes.get(&key).copied(),
        };
        now.0.saturating_sub(sent.0).min(match shape {
            Some(shape) if has_queued => shape.node_time(nanos(shape.least_if_unloaded(self.doubt))),
            Some(shape) => shape.node_time(shape.least),
            None if has_queued => self.doubt.above,
            None => u64::MAX,
        })
    }

    /// The least latency would do, but for statements that are quick for some values and slow for others.
    fn cost(&self, shape: Shape) -> Nanos {
        shape.least.max(shape.usual.saturating_sub(self.queueing))
    }

    /// Learns from results of these sizes that took equally long. Gives the baseline of their statement.
    /// For the first answers to it, that is the baseline of the tenant's other new statements.
    pub fn learn(
        &mut self,
        key: ShapeKey,
        sizes: impl Iterator<Item = u64>,
        timing: Timing,
        phase: Phase,
    ) -> Option<Duration> {
        let (mut sizes, latency) = (sizes, nanos(timing.latency));
        self.cheapest = Some(self.cheapest.map_or(latency, |cheapest| cheapest.min(latency)));
        let mut baseline = self.refine(key, &mut sizes, timing, phase);
        if baseline.is_none() {
            let first = |usual_answer| Shape { usual_answer, lightest: timing.depth, ..Shape::new(latency) };
            self.shapes.insert(key, first(sizes.next()?));
            self.refine(key, sizes, timing, phase);
            baseline = self.refine((key.0, NEW), [0], timing, phase);
            if baseline.is_none() {
                self.shapes.insert((key.0, NEW), first(0));
            }
        }
        baseline
    }

    /// Whether a later request has been answered promptly, so that this one was slow by itself and not because of a
    /// queue. Those that are sent at nearly the same time can reach the node in any order.
    fn was_overtaken(&self, sent: Moment) -> bool {
        sent.0.saturating_add(self.queueing / 3) <= self.prompt.0
    }

    /// `None` if the shape is not known.
    fn refine(
        &mut self,
        key: ShapeKey,
        sizes: impl IntoIterator<Item = u64>,
        Timing { sent, latency, depth }: Timing,
        phase: Phase,
    ) -> Option<Duration> {
        let calm = phase != Phase::Congested;
        let was_overtaken = self.was_overtaken(sent);
        let (shape, latency) = (self.shapes.get(&key)?, nanos(latency));
        shape.least = shape.least.min(latency);
        // Under other sidecars' queue, one request in flight is no light load, and is not alone.
        if calm || self.doubt.light > 1 {
            shape.lightest = shape.lightest.min(depth);
        }
        if depth <= NO_QUEUE {
            let uneven = latency.min(shape.least * MOST_UNEVEN).max(1) as f32 / shape.least.max(1) as f32;
            shape.unevenness += (uneven - shape.unevenness) / 16.0;
        }
        let least = shape.least_if_unloaded(self.doubt);
        let is_prompt = latency <= nanos(least) + self.queueing.max(nanos(least));
        if is_prompt {
            self.prompt = self.prompt.max(sent);
        }
        if shape.least <= self.queueing {
            shape.alone = None;
        } else if phase == Phase::Drained || depth <= NO_QUEUE {
            shape.alone = Some(shape.alone.unwrap_or(Alone { mean: latency, deviation: 0 }).with(latency));
        }
        for bytes in sizes {
            // Quick to rise and slow to fall, since a low guess lets a budget be overrun.
            let usual = shape.usual_answer;
            shape.usual_answer =
                if bytes > usual { usual.midpoint(bytes) } else { usual - (usual - bytes) / 8 };
            // Where all statements are slow and uneven, hardly an answer is prompt.
            if is_prompt || was_overtaken || calm && shape.least > self.queueing {
                // After a pause, answers come in any order.
                shape.move_usual(latency.min((shape.usual.max(shape.least) + self.queueing) * 4));
            } else if calm {
                // A quick statement that is charged too much leaves the node to slow ones, and behind those it is
                // never prompt. So a cost that nothing bears out fades.
                shape.usual -= shape.usual / 64;
            }
        }
        self.last_refined = Some((key, *shape));
        Some(Duration::from_nanos(shape.baseline()))
    }

    /// A request that timed out took the node's time too, unless it only stood in a queue.
    pub fn learn_of_timeout(&mut self, key: ShapeKey, sent: Moment, latency: Duration) {
        let (latency, was_overtaken) = (nanos(latency), self.was_overtaken(sent));
        let key = if self.shapes.get(&key).is_some() { key } else { (key.0, NEW) };
        let Some(shape) = self.shapes.get(&key) else {
            return self.shapes.insert(key, Shape { usual: latency, ..Shape::new(latency) });
        };
        if was_overtaken {
            shape.move_usual(latency);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_with_endless_statements_evict_no_other_tenants_cost_and_stay_bounded() {
        let mut shapes = CostModel::new(Duration::from_millis(2), Profile::SHARED);
        let timing =
            |millis| Timing { sent: Moment::START, latency: Duration::from_millis(millis), depth: 1 };
        shapes.learn((1, 6), [100].into_iter(), timing(1), Phase::Steady);
        shapes.learn((1, 7), [5000].into_iter(), timing(80), Phase::Steady);
        for number in 0..200_000 {
            shapes.learn((2 + number % 10, 1 + number), [100].into_iter(), timing(1), Phase::Steady);
        }
        assert_eq!(
            shapes.estimate(1, Digest(7), 1),
            Estimate { answer_bytes: 5000, cost: 80_000_000, baseline: Some(80_000_000) }
        );
        assert!(shapes.shapes.total <= 2 * TOTAL, "{}", shapes.shapes.total);
        (1..12).for_each(|serial| shapes.forget_tenant(serial));
        assert_eq!(shapes.shapes.total, 0);
    }

    /// Answers statement 7 so many times, and gives its cost then in whole milliseconds. Times are in microseconds.
    fn answer(shapes: &mut CostModel, count: usize, sent: u64, latency: u64, phase: Phase) -> u64 {
        let (sent, latency) = (Moment::START + Duration::from_micros(sent), Duration::from_micros(latency));
        shapes.learn((1, 7), std::iter::repeat_n(100, count), Timing { sent, latency, depth: 1 }, phase);
        shapes.estimate(1, Digest(7), 1).cost / 1_000_000
    }

    #[test]
    fn a_burst_is_not_charged_for_the_queue_behind_one_that_was_sent_with_it() {
        let cost = |later: u64| {
            let mut shapes = CostModel::new(Duration::from_millis(2), Profile::SHARED);
            answer(&mut shapes, 5, 10_000 + later, 4_000, Phase::Steady);
            answer(&mut shapes, 512, 10_000, 500_500, Phase::Congested)
        };
        assert_eq!([0, 300, 5_000].map(cost), [4, 4, 494]);
    }

    #[test]
    fn a_cost_that_nothing_bears_out_fades_while_the_node_is_calm() {
        let cost = |phase| {
            let mut shapes = CostModel::new(Duration::from_millis(2), Profile::SHARED);
            answer(&mut shapes, 5, 15_000, 4_000, Phase::Steady);
            answer(&mut shapes, 512, 10_000, 500_500, Phase::Congested);
            answer(&mut shapes, 300, 1_000_000, 100_000, phase)
        };
        assert_eq!([Phase::Steady, Phase::Congested].map(cost), [4, 494]);
    }
}
