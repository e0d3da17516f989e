//! What holds seats now, and how soon more may follow.

use std::time::Duration;

use crate::{control::Flight, moment::Moment};

/// A generation lasts so many times its slowest statement's expected latency, and at least the first time. With a
/// statement that is not known yet it lasts the second.
const GENERATION_IN_LATENCIES: u64 = 3;
const MIN_GENERATION: Duration = Duration::from_millis(100);
const UNKNOWN_GENERATION: Duration = Duration::from_millis(500);

/// Requests are paced a little faster than the window allows, so that answers and not timers send most of them.
const PACING_GAIN: f64 = 1.1;
const MAX_GAP: Duration = Duration::from_secs(1);

/// The requests of the last two generations that have not ended. Older ones hold no seat: otherwise a few that hang,
/// as on a dead replica, would fill the window and stop all others.
#[derive(Debug, Default)]
pub(super) struct InFlight {
    young: Generation,
    old: Generation,
    /// How many generations have expired since the last answer. Each doubles the next one, so a frozen node gets little.
    unanswered: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Generation {
    began: Moment,
    flight: Flight,
    /// In nanoseconds.
    length: u64,
}

impl InFlight {
    #[inline]
    pub(super) fn total(&self) -> Flight {
        self.young.flight.plus(self.old.flight)
    }

    #[inline]
    pub(super) fn add(&mut self, sent: Flight, queue: f64, now: Moment) {
        self.expire(queue, now);
        self.young.flight = self.young.flight.plus(sent);
        let length = match sent.baselines.checked_div(sent.requests.into()) {
            Some(0) | None => (Moment::START + UNKNOWN_GENERATION).0,
            Some(baseline) => baseline * GENERATION_IN_LATENCIES,
        };
        self.young.length = self.young.length.max(length);
    }

    #[inline]
    pub(super) fn remove(&mut self, sent: Moment, ended: Flight) {
        self.unanswered = 0;
        if let Some(generation) = [&mut self.young, &mut self.old].into_iter().find(|its| its.began <= sent) {
            generation.flight = generation.flight.minus(ended);
        }
    }

    /// Lets the old generation go if that is due, and says when the next will. `queue` is in seconds.
    #[inline]
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub(super) fn expire(&mut self, queue: f64, now: Moment) -> Moment {
        let end = |this: &Self| {
            let length = this.old.length + (queue * 1e9) as u64 * GENERATION_IN_LATENCIES;
            Moment(this.young.began.0 + (length.max((Moment::START + MIN_GENERATION).0) << this.unanswered))
        };
        if now >= end(self) {
            self.unanswered = (self.unanswered + u32::from(self.old.flight.requests > 0)).min(6);
            self.old = std::mem::replace(&mut self.young, Generation { began: now, ..Generation::default() });
        }
        end(self)
    }
}

/// A GCRA that spreads a window's requests over their round trip. Slow ones that start together would also end
/// together, and a quick one would wait for all of that time. It also makes a window of less than one request possible.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    due: Moment,
    /// How much longer than their baselines requests have lately taken, in seconds.
    pub queue: f64,
}

impl Pacer {
    const BURST: Duration = Duration::from_millis(20);

    #[inline]
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub(super) fn gap(seconds: f64) -> Duration {
        Duration::from_nanos((seconds * (1e9 / PACING_GAIN)) as u64).min(MAX_GAP)
    }

    pub(super) fn next(&self) -> Moment {
        self.due.earlier_by(Self::BURST)
    }

    #[inline]
    pub(super) fn has_room(&self, gap: Duration, now: Moment) -> bool {
        self.due.max(now) + gap <= now + Self::BURST
    }

    #[inline]
    pub(super) fn take(&mut self, gap: Duration, now: Moment) {
        // Requests that pass a full window are charged too, which must not add up without end.
        self.due = (self.due.max(now) + gap).min(now + MAX_GAP);
    }

    /// For requests that have taken less time than they were paced for.
    pub(super) fn give_back(&mut self, gap: Duration) {
        self.due = self.due.earlier_by(gap);
    }

    /// `part` is that of the requests in flight which have been answered with this `excess`. What is far more than
    /// `allowed` may be a pause, which must not slow what follows it.
    #[inline]
    pub(super) fn follow(&mut self, excess: f64, allowed: f64, part: f64) {
        self.queue += (excess.clamp(0.0, 3.0 * allowed) - self.queue) * part;
    }
}
