//! A short time at half the rate, which drains our queue and shows the latency that remains, as BBR's does.
//!
//! A proxy that backed off alone would still see the queue of the others. So probes end on round numbers of
//! the wall clock, and all proxies of a cluster make them together without knowing of each other.

use std::time::Duration;

use super::round::{Means, Round};
use crate::{control::Sample, moment::Moment};

/// Every period is the first, doubled some number of times.
const PERIOD: Duration = Duration::from_secs(2);
const ROUTINE_PERIOD: Duration = Duration::from_secs(8);

/// The node's queue drains first, and clocks may differ by the margin.
const LEAD: Duration = Duration::from_millis(40);
const MEASURE: Duration = Duration::from_millis(50);
const MARGIN: Duration = Duration::from_millis(20);

/// Slow statements make a probe longer, as far as their latency is under this.
const MAX_LATENCY: f64 = 2.0;

/// A period is at least so many times a probe's length, which then costs under 4% of the throughput.
const PERIOD_IN_LENGTHS: u32 = 12;
/// The same while only a probe can tell whether a long latency is the queue of many proxies.
const LIMITED_PERIOD_IN_LENGTHS: u32 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Probe {
    start: Moment,
    measures: (Moment, Moment),
    end: Moment,
    /// When the answers are in.
    verdict: Moment,
    /// A proxy that holds little back only listens.
    backs_off: bool,
    /// Whether it is an early one that falls on a routine one of other proxies.
    meets_routine: bool,
    round: Round,
}

impl Probe {
    /// The next one that can begin, for a load like the `last`. `epoch` is the wall clock at [`Moment::START`].
    pub(super) fn plan(
        last: &Means,
        is_urgent: bool,
        is_limited: bool,
        backs_off: bool,
        epoch: Duration,
        now: Moment,
    ) -> Self {
        let latency = Duration::try_from_secs_f64(last.latency.min(MAX_LATENCY)).unwrap_or_default();
        let (lead, measure) = (LEAD.max(latency * 2), MEASURE.max(latency));
        let length = lead + measure + MARGIN;
        let mut period = if is_urgent { PERIOD } else { ROUTINE_PERIOD };
        while period < length * if is_limited { LIMITED_PERIOD_IN_LENGTHS } else { PERIOD_IN_LENGTHS } {
            period *= 2;
        }
        let past = |period: Duration, start: Moment| {
            (epoch + (start - Moment::START) + length).as_nanos() % period.as_nanos()
        };
        let start = now + (period - Duration::from_nanos_u128(past(period, now)));
        Self {
            start,
            measures: (start + lead, start + lead + measure),
            end: start + length,
            verdict: start + length + latency,
            backs_off,
            meets_routine: period < ROUTINE_PERIOD && past(ROUTINE_PERIOD, start) == 0,
            round: Round::default(),
        }
    }

    pub(super) fn backs_off(&self) -> bool {
        self.backs_off
    }

    pub(super) fn meets_routine(&self) -> bool {
        self.meets_routine
    }

    pub(super) fn has_begun(&self, now: Moment) -> bool {
        now >= self.start
    }

    pub(super) fn has_ended(&self, now: Moment) -> bool {
        now >= self.verdict
    }

    #[inline]
    pub(super) fn slows(&self, time: Moment) -> bool {
        self.backs_off && (self.start..self.end).contains(&time)
    }

    pub(super) fn measures(&self, sent: Moment) -> bool {
        (self.measures.0..self.measures.1).contains(&sent)
    }

    pub(super) fn on_answer(&mut self, sample: &Sample, one: &Means, unit: f64) {
        if self.measures(sample.sent) {
            self.round.add(sample, one, unit, sample.sent);
        }
    }

    pub(super) fn finding(&self, unit: f64) -> Option<Means> {
        self.round.means(unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxies_that_started_at_different_times_end_their_probes_together() {
        for (started, running, latency) in
            [(1_000_123, 77, 0.001), (999_000, 1800, 0.001), (3, 1_000_001, 0.04)]
        {
            let (epoch, now) =
                (Duration::from_millis(started), Moment::START + Duration::from_millis(running));
            let probe = Probe::plan(&Means { latency, ..Means::default() }, true, false, true, epoch, now);
            assert_eq!(epoch + (probe.end - Moment::START), Duration::from_secs(1002));
        }
    }
}
