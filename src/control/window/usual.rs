//! The rate at which the node has lately done this proxy's work.
//!
//! When a node slows down, the load that has changed is the one that gives way. So a proxy with no backlog may go on at
//! about its usual rate, however late the answers are.

use std::time::Duration;

use crate::{control::Flight, moment::Moment};

/// A rate is measured over this long. Each such span leaves this part of one that answers no longer bear out.
const SPAN: Duration = Duration::from_millis(500);
const DECAY: f64 = 0.85;

/// A load has not changed while it stays within so many times its rate, and is no more requests or seconds ahead
/// of that than these.
const LEEWAY: f64 = 2.2;
const BURST: f64 = 32.0;
const BURST_TIME: f64 = 0.05;
pub(super) const MAX_BACKLOG: u64 = 24;

/// After a slow request, such a load waits for at most so many seconds.
const MAX_DEBT: f64 = 0.1;

/// So little is usual for any proxy of full weight. With the leeway, it is about 700 point reads a second.
const LIGHT_RATE: f64 = 0.075;

/// Many light loads can fill a node together. So once its queue has been far too long for so many seconds, that rate
/// falls, and is gone after as many more. It returns at a third of the pace.
const PATIENCE: f64 = 1.0;

/// The baselines of a proxy that is new or competes may hold the queue of others, so those below the first count as
/// the second. A statement that is not known counts as the third.
const DOUBTED: f64 = 0.02;
const POINT_READ: f64 = 0.000_2;
const UNKNOWN: f64 = 0.002;

/// By then the proxies that flood have made a probe, in which it has seen the node with no queue.
const NEW_FOR: Duration = Duration::from_millis(2500);

/// Rates are in seconds of the node's work for each second.
#[derive(Debug, Default)]
pub(super) struct Usual {
    rate: f64,
    /// The part of it that waited neither in the proxy nor in the node.
    free_rate: f64,
    light_rate: f64,
    /// In seconds.
    congested_for: f64,
    began: Option<Moment>,
    span: Span,
    /// Of a leaky bucket of work: what it held at that time, and what it may hold.
    level: (f64, Moment),
    burst: f64,
}

/// Seconds of work since it began.
#[derive(Debug, Default)]
struct Span {
    began: Moment,
    all: f64,
    free: f64,
}

impl Usual {
    /// The seats that let it go on, and work off what has waited meanwhile.
    pub(super) fn seats(&self) -> f64 {
        self.rate + self.unchanged_seats()
    }

    /// The seats that it has lately used with no queue anywhere.
    #[inline]
    pub(super) fn free_seats(&self) -> f64 {
        self.free_rate
    }

    /// The seats of a load that has not changed since then.
    pub(super) fn unchanged_seats(&self) -> f64 {
        self.free_rate * LEEWAY
    }

    /// Takes all work so far to have been only this part of what it seemed.
    pub(super) fn scale(&mut self, part: f64) {
        let Self { rate, free_rate, span, level, .. } = self;
        for work in [rate, free_rate, &mut span.all, &mut span.free, &mut level.0] {
            *work *= part;
        }
    }

    pub(super) fn forget_rate(&mut self) {
        (self.rate, self.free_rate, self.span.all, self.span.free) = (0.0, 0.0, 0.0, 0.0);
    }

    fn allowed_rate(&self) -> f64 {
        self.free_rate.max(self.light_rate * (2.0 - self.congested_for / PATIENCE).min(1.0)) * LEEWAY
    }

    fn level(&self, now: Moment) -> f64 {
        let (level, at) = self.level;
        (level - (now - at).as_secs_f64() * self.allowed_rate()).max(0.0)
    }

    /// When a request may go although the window is full.
    pub(super) fn next(&self, backlog: u64, now: Moment) -> Option<Moment> {
        let wait = || {
            Duration::try_from_secs_f64((self.level(now) - self.burst).max(0.0) / self.allowed_rate()).ok()
        };
        (backlog < MAX_BACKLOG).then(wait)?.map(|wait| now + wait)
    }

    #[inline]
    pub(super) fn on_sent(&mut self, sent: Flight, weight: f64, competes: bool, now: Moment) {
        let is_new = now < *self.began.get_or_insert(now) + NEW_FOR;
        let each = if sent.baselines == 0 {
            UNKNOWN
        } else {
            sent.baselines as f64 * 1e-9 / f64::from(sent.requests)
        };
        let doubt = if (is_new || competes) && sent.baselines > 0 && each < DOUBTED {
            (each / POINT_READ).max(1.0)
        } else {
            1.0
        };
        self.light_rate = LIGHT_RATE * weight.min(1.0) * doubt;
        self.burst = (BURST_TIME * self.free_rate.max(self.light_rate) * LEEWAY).min(each * BURST);
        // What the window lets go must not add up without end, and a quick request must not clear a slow one's debt.
        let (level, most) = (self.level(now), each.min(MAX_DEBT * self.allowed_rate()) + self.burst);
        self.level = ((level + each * f64::from(sent.requests)).min(most).max(level), now);
    }

    /// For so many seconds the node's queue has been far too long, or has not.
    pub(super) fn on_round(&mut self, seconds: f64, is_congested: bool) {
        let change = if is_congested { seconds } else { -seconds / 3.0 };
        self.congested_for = (self.congested_for + change).clamp(0.0, 2.0 * PATIENCE);
    }

    /// Answers have come for so many seconds of work.
    #[inline]
    pub(super) fn on_answer(&mut self, work: f64, has_waited: bool, now: Moment) {
        let span = &mut self.span;
        span.all += work;
        span.free += if has_waited { 0.0 } else { work };
        if now >= span.began + SPAN {
            let seconds = (now - span.began).as_secs_f64();
            self.rate = (span.all / seconds).max(self.rate * DECAY);
            self.free_rate = (span.free / seconds).max(self.free_rate * DECAY);
            self.span = Span { began: now, ..Span::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(usual: &mut Usual, micros: u64) {
        usual.on_sent(Flight { requests: 1, size: 1, baselines: micros * 1000 }, 1.0, false, Moment::START);
    }

    #[test]
    fn a_quick_request_does_not_let_the_next_slow_one_past_the_window() {
        let mut usual = Usual::default();
        [50_000, 200].into_iter().for_each(|micros| send(&mut usual, micros));
        assert!(usual.next(1, Moment::START).unwrap() > Moment::START + Duration::from_millis(90));
    }
}
