//! Tells a sidecar that asks for little from one that floods.
//!
//! Requests in flight do not: a slow node makes those of a quiet tenant pile up, and a flood that shares the node
//! with a hundred others has only two. So it goes by what clients send, and by what becomes of the backlog.

use std::time::Duration;

use super::{REOPEN_AFTER, round::Means};
use crate::{control::Usage, moment::Moment};

/// A modest sidecar would have under one request in flight on an idle node, if each took at least so many seconds.
const QUICKEST: f64 = 1.0 / 800.0;

/// Rates are means over about this long.
const SMOOTHING: Duration = Duration::from_millis(500);

/// Clients that send the next request on each answer keep their backlog steady, to within this part of what they
/// offer. If that goes on for so long, there is no telling how much they want.
const STANDING_TOLERANCE: f64 = 0.1;
const STANDING_FOR: Duration = Duration::from_secs(1);

/// If even a modest sidecar has less headroom than this for longer than a flood's onset lasts, the modest ones together
/// want more than the node has. They would starve the rest, so each gives up its claim.
const CROWDED_HEADROOM: f64 = 1.15;
const CROWDED_FOR: Duration = Duration::from_secs(6);

#[derive(Debug, Default)]
pub(super) struct Appetite {
    /// Requests a second.
    offered: f64,
    sent: f64,
    backlog_growth: f64,
    /// When the last round ended, and the counts then.
    counted: Option<(Moment, Usage)>,
    /// For how long its backlog has been steady without overflowing.
    stood: Duration,
    /// How much longer the node has been crowded than not.
    crowded: Duration,
    /// Once it has given up, when it last held a request back.
    given_up: Option<Moment>,
}

impl Appetite {
    /// Ends a round in which a modest sidecar would have had this `headroom`, and says whether this one is.
    /// `allowed` is the allowed delay in seconds.
    pub(super) fn judge(
        &mut self,
        usage: Usage,
        round: &Means,
        headroom: f64,
        allowed: f64,
        now: Moment,
    ) -> bool {
        let Some((then, before)) = self.counted.replace((now, usage)) else { return false };
        let time = now - then;
        for (mean, count, earlier) in [
            (&mut self.offered, usage.offered, before.offered),
            (&mut self.sent, usage.sent, before.sent),
            (&mut self.backlog_growth, usage.backlog, before.backlog),
        ] {
            let rate = (count as f64 - earlier as f64) / time.as_secs_f64().max(f64::EPSILON);
            *mean += (rate - *mean) * time.div_duration_f64(SMOOTHING).min(1.0);
        }
        self.follow_backlog(time, round);
        // A round that has lasted for long began with idle time.
        self.follow_crowding(headroom, time.min(SMOOTHING), round, now);
        // Floods of slow statements offer few a second too, and would share unevenly until they were told apart.
        round.least <= allowed
            && self.offered * round.least.max(QUICKEST) <= round.weight.min(1.0)
            && self.stood < STANDING_FOR
            && self.given_up.is_none()
    }

    /// A backlog that overflows is steady whoever sends, so it says nothing either way.
    fn follow_backlog(&mut self, time: Duration, round: &Means) {
        let tolerance = self.offered * STANDING_TOLERANCE;
        if round.held_back <= 0.5 || self.backlog_growth.abs() > tolerance {
            self.stood = Duration::ZERO;
        } else if (self.offered - self.sent).abs() <= tolerance {
            self.stood += time;
        }
    }

    fn follow_crowding(&mut self, headroom: f64, time: Duration, round: &Means, now: Moment) {
        self.crowded =
            if headroom < CROWDED_HEADROOM { self.crowded + time } else { self.crowded.saturating_sub(time) };
        if self.crowded >= CROWDED_FOR || self.given_up.is_some() && round.held_back > 0.0 {
            self.given_up = Some(now);
            self.crowded = Duration::ZERO;
        }
        self.given_up.take_if(|held| now - *held >= REOPEN_AFTER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Means = Means {
        count: 50.0,
        depth: 2.0,
        latency: 0.005,
        unclipped: 0.005,
        least: 0.000_2,
        excess_squared: 0.0,
        span: 0.005,
        weight: 1.0,
        held_back: 0.0,
        prompt: 0.0,
    };

    const HELD: Means = Means { held_back: 1.0, ..QUICK };

    /// What becomes of 100 offered requests: how many are sent, and how many refused. The rest wait.
    type Fate = (u64, u64);
    const SENT: Fate = (100, 0);
    const OVERFLOWS: Fate = (50, 50);
    const PILES_UP: Fate = (80, 0);
    const DRAINS: Fate = (120, 0);

    /// Whether it is modest after each stretch of so many seconds, with that headroom, in rounds of 100 ms.
    fn verdicts<const N: usize>(rate: u64, stretches: [(u64, f64, Means, Fate); N]) -> [bool; N] {
        let (mut appetite, mut now) = (Appetite::default(), Moment::START);
        let mut usage = Usage { backlog: 1000, ..Usage::default() };
        stretches.map(|(seconds, headroom, round, (sent, refused))| {
            (0..seconds * 10).fold(false, |_, _| {
                now = now + Duration::from_millis(100);
                usage.offered += rate / 10;
                usage.sent += rate * sent / 1000;
                usage.backlog = usage.backlog + rate / 10 - rate * (sent + refused) / 1000;
                appetite.judge(usage, &round, headroom, 0.002, now)
            })
        })
    }

    #[test]
    fn it_goes_by_rate_cost_and_weight() {
        let settled = |rate, round| verdicts(rate, [(3, 2.0, round, SENT)])[0];
        assert_eq!([750, 850].map(|rate| settled(rate, QUICK)), [true, false]);
        assert_eq!([450, 550].map(|rate| settled(rate, Means { least: 0.002, ..QUICK })), [true, false]);
        assert!(!settled(10, Means { least: 0.003, ..QUICK }));
        assert_eq!([190, 210].map(|rate| settled(rate, Means { weight: 0.25, ..QUICK })), [true, false]);
    }

    #[test]
    fn a_backlog_is_a_floods_if_it_stands_and_not_if_it_grows_or_drains() {
        let with = |fate| verdicts(500, [(2, 2.0, HELD, SENT), (2, 2.0, HELD, fate), (1, 2.0, QUICK, SENT)]);
        assert_eq!(
            [SENT, PILES_UP, DRAINS].map(with),
            [[false, false, true], [false, true, true], [false, true, true]]
        );
    }

    #[test]
    fn a_backlog_that_overflows_leaves_the_verdict_as_it_was() {
        let after = |fate| verdicts(500, [(2, 2.0, HELD, fate), (5, 2.0, HELD, OVERFLOWS)]);
        assert_eq!([SENT, PILES_UP].map(after), [[false; 2], [true; 2]]);
    }

    #[test]
    fn it_gives_up_on_a_crowded_node_until_nothing_has_waited_for_ten_seconds() {
        let stretches = [
            (5, 0.1, HELD, OVERFLOWS),
            (5, 2.0, HELD, OVERFLOWS),
            (7, 1.0, HELD, OVERFLOWS),
            (20, 2.0, HELD, OVERFLOWS),
            (9, 2.0, QUICK, SENT),
            (1, 2.0, QUICK, SENT),
        ];
        assert_eq!(verdicts(500, stretches), [true, true, false, false, false, true]);
    }
}
