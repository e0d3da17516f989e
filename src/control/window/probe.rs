//! A short time at half the rate, which shows how much of the latency is not our own queue.
//!
//! A proxy that backed off alone would still see the queue of the others. So probes end on round numbers of
//! the wall clock, and all proxies of a node make them together without knowing of each other.

use std::time::Duration;

use super::round::Means;
use crate::moment::Moment;

/// Every period is this, doubled some number of times.
pub(super) const PERIOD: Duration = Duration::from_secs(2);

/// The node's queue drains first, and clocks may differ by the margin.
const LEAD: Duration = Duration::from_millis(30);
const MEASURE: Duration = Duration::from_millis(70);
const MARGIN: Duration = Duration::from_millis(20);

/// What was not sent in time may be sent this much later, since timers are coarse. More would fill the queue again.
const CATCH_UP: Duration = Duration::from_millis(3);

/// Slow statements make a probe longer, up to this for each of its two parts.
const MAX_PART: Duration = Duration::from_secs(4);

/// A period is at least so many times a probe's length: the first for one that is routine, which then costs
/// about 3% of the throughput, and the second for one that is asked for.
const ROUTINE_PERIOD_IN_LENGTHS: u32 = 12;
const ASKED_PERIOD_IN_LENGTHS: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    start: Moment,
    measures: (Moment, Moment),
    end: Moment,
    /// When the answers are in.
    verdict: Moment,
    /// The time between two requests, and when the next may go.
    gap: Duration,
    next: Moment,
    means: Means,
    pub latency_before: f64,
}

/// Why a probe is made. With both reasons, the shorter period holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reason {
    pub routine_every: Option<Duration>,
    pub asked_every: Option<Duration>,
}

impl Probe {
    /// The next probe that can begin, for a `load` of requests like the `last`. `epoch` is the wall clock at
    /// [`Moment::START`], and `chance` keeps proxies from sending in step.
    pub(super) fn plan(
        reason: Reason,
        load: f64,
        last: &Means,
        chance: f64,
        epoch: Duration,
        now: Moment,
    ) -> Option<Self> {
        let seconds = |time| Duration::try_from_secs_f64(time).unwrap_or_default().min(MAX_PART);
        let part = seconds(last.span * 2.0);
        let (lead, measure) = (LEAD.max(part), MEASURE.max(part / 2));
        let length = lead + measure + MARGIN;
        let at_least = |mut period: Duration, lengths| {
            while period < length * lengths {
                period *= 2;
            }
            period
        };
        let routine = reason.routine_every.map(|period| at_least(period, ROUTINE_PERIOD_IN_LENGTHS));
        let period = routine
            .into_iter()
            .chain(reason.asked_every.map(|period| at_least(period, ASKED_PERIOD_IN_LENGTHS)))
            .min()?;
        let late = (epoch + (now - Moment::START) + length).as_nanos() % period.as_nanos();
        let start = now + (period - Duration::from_nanos_u128(late));
        let (end, gap) = (start + length, seconds(2.0 * last.unclipped / load));
        let measures = (start + lead, start + lead + measure);
        Some(Self {
            start,
            measures,
            end,
            verdict: end + part,
            gap,
            next: start + gap.mul_f64(chance),
            means: Means::default(),
            latency_before: last.unclipped,
        })
    }

    pub(super) fn has_begun(&self, now: Moment) -> bool {
        now >= self.start
    }

    pub(super) fn covers(&self, time: Moment) -> bool {
        (self.start..self.end).contains(&time)
    }

    pub(super) fn is_over(&self, now: Moment) -> bool {
        now >= self.verdict
    }

    /// How long the next request has to wait, if it does.
    pub(super) fn delay(&self, now: Moment) -> Option<Duration> {
        (self.covers(now) && now < self.next).then(|| self.next.min(self.end) - now)
    }

    pub(super) fn on_sent(&mut self, now: Moment) {
        if self.covers(now) {
            self.next = self.next.max(now.earlier_by(CATCH_UP)) + self.gap;
        }
    }

    /// `None` if it had no answer, or was slower than the full load, as it is when the node pauses.
    pub(super) fn finding(&self) -> Option<&Means> {
        Some(&self.means).filter(|found| found.count > 0.0 && found.unclipped < self.latency_before * 2.0)
    }

    pub(super) fn add(&mut self, sent: Moment, one: &Means) {
        if (self.measures.0..self.measures.1).contains(&sent) {
            self.means.add(one);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxies_that_started_at_different_times_end_their_probes_together() {
        for (started, running, span) in [(1_000_123, 77, 0.001), (999_000, 1800, 0.001), (3, 1_000_001, 0.05)]
        {
            let (epoch, now) =
                (Duration::from_millis(started), Moment::START + Duration::from_millis(running));
            let reason = Reason { routine_every: Some(PERIOD), asked_every: Some(PERIOD) };
            let probe =
                Probe::plan(reason, 1.0, &Means { span, ..Means::default() }, 0.5, epoch, now).unwrap();
            assert_eq!(epoch + (probe.end - Moment::START), Duration::from_secs(1002));
        }
    }
}
