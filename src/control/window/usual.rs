//! The rate at which the node has lately done this proxy's work.
//!
//! When a node slows down, the load that has changed is the one that gives way. So a proxy with no backlog may go on at
//! about its usual rate, however late the answers are.

use std::time::Duration;

use super::flight::Pacer;
use crate::{control::Flight, moment::Moment};

/// A rate is measured over this long. Each such span leaves this part of one that answers no longer bear out.
const SPAN: Duration = Duration::from_millis(500);
const DECAY: f64 = 0.85;

/// A load has not changed while it stays within so many times its rate, so many requests ahead of that, and that time.
const LEEWAY: f64 = 2.0;
const BURST: u32 = 32;
const BURST_TIME: Duration = Duration::from_millis(50);
const MAX_BACKLOG: u64 = 24;

/// So little is usual for any proxy of full weight. With the leeway, it is about 700 point reads a second.
const LIGHT_RATE: f64 = 0.075;

/// A new proxy's baselines may hold a queue, so those below the first count as the second. A statement that is not known
/// counts as the third.
const DOUBTED: f64 = 0.02;
const POINT_READ: f64 = 0.000_2;
const UNKNOWN: f64 = 0.002;

/// Rates are in seconds of the node's work for each second.
#[derive(Debug, Default)]
pub(super) struct Usual {
    rate: f64,
    /// The part of it that waited neither in the proxy nor in the node.
    free_rate: f64,
    span: Span,
    /// Of a GCRA at the free rate.
    due: Moment,
    burst: Duration,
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
        self.rate + self.free_rate * LEEWAY
    }

    /// When a request may go although the window is full.
    pub(super) fn next(&self, backlog: u64) -> Option<Moment> {
        (backlog < MAX_BACKLOG).then(|| self.due.earlier_by(self.burst))
    }

    #[inline]
    pub(super) fn on_sent(&mut self, sent: Flight, weight: f64, is_new: bool, now: Moment) {
        let each = match sent.baselines as f64 * 1e-9 / f64::from(sent.requests) {
            0.0 => UNKNOWN,
            baseline @ ..DOUBTED if is_new => baseline.min(POINT_READ),
            baseline => baseline,
        };
        let gap = Pacer::gap(each / (self.free_rate.max(LIGHT_RATE * weight.min(1.0)) * LEEWAY));
        self.burst = BURST_TIME.min(gap * BURST);
        self.due = (self.due.max(now) + gap * sent.requests).min(now + gap + self.burst);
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
