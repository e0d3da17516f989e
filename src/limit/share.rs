//! `max_share`: a leaky bucket of node time, which drains at a part of what the node can do.

use std::time::Duration;

use crate::moment::Moment;

/// The bucket holds what drains in this time, as a `rate`'s does by default.
const BURST: Duration = Duration::from_millis(100);

/// So many requests of unknown cost may always be in flight. Any node serves two at once, so they show their cost.
const UNPRICED: f64 = 2.0;

/// What a request takes of a node, and what the node can give.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    /// In nanoseconds of node time.
    pub cost: u64,
    /// False while the cost is a guess.
    pub is_known: bool,
    /// The seconds of node time that the node can give in a second.
    pub capacity: f64,
    /// While the capacity is being measured, so many may be in flight however full the bucket is.
    pub probe_depth: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ShareBucket {
    pub percent: u8,
    /// In seconds of node time, as of `at`.
    level: f64,
    /// What a probe has let pass beyond that. It gets half of what drains, so the tenant is slowed and not stopped.
    excess: f64,
    at: Moment,
    /// How much drains in a second, by the last price.
    rate: f64,
}

impl ShareBucket {
    pub(super) fn new(percent: u8) -> Self {
        Self { percent, level: 0.0, excess: 0.0, at: Moment::START, rate: 0.0 }
    }

    fn drain(&mut self, now: Moment) {
        let drained = self.rate * (now - self.at).as_secs_f64();
        let from_excess = (drained / 2.0).max(drained - self.level).min(self.excess);
        self.excess -= from_excess;
        self.level = (self.level - (drained - from_excess)).max(0.0);
        self.at = self.at.max(now);
    }

    /// How long it is until the bucket has room.
    fn wait(&mut self, price: Price, now: Moment) -> Duration {
        self.drain(now);
        self.rate = price.capacity * f64::from(self.percent) / 100.0;
        let wait =
            Duration::try_from_secs_f64(self.level / self.rate).unwrap_or_default().saturating_sub(BURST);
        if self.excess > 0.0 { wait * 2 } else { wait }
    }

    /// `Err` says how long to wait, unless it is for an answer. A request passes whatever its cost while the bucket
    /// has room, so one that is larger than the bucket runs too.
    pub(super) fn check(
        &mut self,
        price: Price,
        in_flight: u64,
        now: Moment,
    ) -> Result<(), Option<Duration>> {
        let wait = self.wait(price, now);
        if !price.is_known && in_flight as f64 >= self.rate.max(UNPRICED) {
            return Err(None);
        }
        if wait.is_zero() || in_flight < price.probe_depth { Ok(()) } else { Err(Some(wait)) }
    }

    pub(super) fn take(&mut self, price: Price, now: Moment) {
        let is_excess = !self.wait(price, now).is_zero() && price.probe_depth > 0;
        *if is_excess { &mut self.excess } else { &mut self.level } +=
            Duration::from_nanos(price.cost).as_secs_f64();
    }

    pub(super) fn is_empty(mut self, now: Moment) -> bool {
        self.drain(now);
        self.level + self.excess == 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCAN: Price = Price { cost: 500_000_000, is_known: true, capacity: 8.0, probe_depth: 0 };

    #[test]
    fn a_request_larger_than_the_bucket_runs_and_is_then_paid_off() {
        let mut bucket = ShareBucket::new(25);
        assert_eq!(bucket.check(SCAN, 0, Moment::START), Ok(()));
        bucket.take(SCAN, Moment::START);
        assert_eq!(bucket.check(SCAN, 1, Moment::START), Err(Some(Duration::from_millis(150))));
        assert_eq!(bucket.check(Price { probe_depth: 2, ..SCAN }, 1, Moment::START), Ok(()));
        assert!(bucket.is_empty(Moment::START + Duration::from_millis(250)));
    }

    #[test]
    fn what_a_probe_lets_pass_is_paid_off_at_half_of_the_rate() {
        let mut bucket = ShareBucket::new(25);
        (0..9).for_each(|_| bucket.take(Price { probe_depth: 9, ..SCAN }, Moment::START));
        assert_eq!(bucket.check(SCAN, 9, Moment::START), Err(Some(Duration::from_millis(300))));
        assert_eq!([2249, 2251].map(|millis| bucket.is_empty(Moment(millis * 1_000_000))), [false, true]);
    }

    #[test]
    fn few_requests_of_unknown_cost_go_at_once() {
        let unknown = Price { cost: 1, is_known: false, ..SCAN };
        let passes = |in_flight| ShareBucket::new(50).check(unknown, in_flight, Moment::START);
        assert_eq!([3, 4].map(passes), [Ok(()), Err(None)]);
    }
}
