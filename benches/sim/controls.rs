//! Published limiters, written from their descriptions, as controllers in the proxy's own admission.

use std::{fmt::Debug, time::Duration};

use cql_throttle::{
    control::{Controller, Flight, Phase, Profile, Sample, Usage, Wait},
    moment::Moment,
};

const FIRST_LIMIT: f64 = 20.0;

/// Vegas and Gradient2 are fed means of this long.
const ROUND: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Unlimited,
    Vegas,
    Gradient2,
    Aimd,
}

impl Rule {
    pub fn replace_controller(self, profile: Profile) -> Profile {
        profile.with_controller(match self {
            Self::Unlimited => |_, _| Limited::start(f64::INFINITY, Fixed),
            Self::Vegas => |_, _| Limited::start(FIRST_LIMIT, Vegas::default()),
            Self::Gradient2 => |_, _| Limited::start(FIRST_LIMIT, Gradient2::default()),
            Self::Aimd => |_, _| Limited::start(FIRST_LIMIT, Aimd),
        })
    }
}

/// How a limit follows the answers.
trait Algorithm: Debug + Send + 'static {
    fn next_limit(&mut self, limit: f64, sample: &Sample, in_flight: f64, now: Moment) -> f64;
}

/// A limit on requests in flight, with no pacing.
#[derive(Debug)]
struct Limited<A> {
    limit: f64,
    algorithm: A,
}

impl<A: Algorithm> Limited<A> {
    fn start(limit: f64, algorithm: A) -> Box<dyn Controller> {
        Box::new(Self { limit, algorithm })
    }
}

impl<A: Algorithm> Controller for Limited<A> {
    fn check(&mut self, _: Moment, in_flight: u32, _: u64) -> Result<(), Wait> {
        let wait = Wait { window: self.limit as u64, retry_after: None };
        (f64::from(in_flight + 1) <= self.limit).then_some(()).ok_or(wait)
    }

    fn has_room(&self, _: Moment, in_flight: u32, more: Flight) -> bool {
        f64::from(in_flight + more.requests) <= self.limit
    }

    fn on_answer(&mut self, now: Moment, sample: &Sample, usage: &Usage) {
        let in_flight = f64::from(usage.in_flight + sample.count);
        self.limit = self.algorithm.next_limit(self.limit, sample, in_flight, now);
    }

    fn window(&self) -> Option<f64> {
        Some(self.limit)
    }

    fn phase(&self, _: Moment) -> Phase {
        Phase::Steady
    }
}

#[derive(Debug)]
struct Fixed;

impl Algorithm for Fixed {
    fn next_limit(&mut self, limit: f64, _: &Sample, _: f64, _: Moment) -> f64 {
        limit
    }
}

/// One more for each answer, and a tenth less for each timeout, from 20 to 200.
#[derive(Debug)]
struct Aimd;

impl Algorithm for Aimd {
    fn next_limit(&mut self, limit: f64, sample: &Sample, in_flight: f64, _: Moment) -> f64 {
        let more = if in_flight * 2.0 >= limit { sample.count.into() } else { 0.0 };
        if sample.overloaded { limit * 0.9 } else { limit + more }.clamp(FIRST_LIMIT, 200.0)
    }
}

#[derive(Debug, Default)]
struct Round {
    start: Moment,
    seconds: f64,
    count: f64,
    most_in_flight: f64,
}

impl Round {
    /// Gives the round once it is complete, and begins the next.
    fn add(&mut self, sample: &Sample, in_flight: f64, now: Moment) -> Option<Self> {
        self.seconds += sample.latency.as_secs_f64() * f64::from(sample.count);
        self.count += f64::from(sample.count);
        self.most_in_flight = self.most_in_flight.max(in_flight);
        (now - self.start >= ROUND).then(|| std::mem::replace(self, Self { start: now, ..Self::default() }))
    }

    fn latency(&self) -> f64 {
        self.seconds / self.count
    }

    /// A limit that was not half used stays as it is.
    fn apply(&self, limit: f64, wanted: f64) -> f64 {
        if self.most_in_flight * 2.0 >= limit { wanted.clamp(1.0, 1000.0) } else { limit }
    }
}

/// Keeps the estimated queue between 3 and 6 times the limit's logarithm.
#[derive(Debug, Default)]
struct Vegas {
    round: Round,
    baseline: Option<f64>,
    /// Since the baseline was set.
    rounds: f64,
}

impl Algorithm for Vegas {
    fn next_limit(&mut self, limit: f64, sample: &Sample, in_flight: f64, now: Moment) -> f64 {
        let Some(round) = self.round.add(sample, in_flight, now) else { return limit };
        let latency = round.latency();
        self.rounds += 1.0;
        if self.baseline.take_if(|baseline| latency < *baseline || self.rounds > 22.0 * limit).is_some() {
            self.rounds = 0.0;
        }
        let queue = limit * (1.0 - *self.baseline.get_or_insert(latency) / latency);
        let log = limit.log10().max(1.0);
        let step = match queue / log {
            ..=1.0 => 6.0 * log,
            ..3.0 => log,
            6.0.. => -log,
            _ => 0.0,
        };
        round.apply(limit, limit + step)
    }
}

/// Follows the ratio of a long average of latency to a short one.
#[derive(Debug, Default)]
struct Gradient2 {
    round: Round,
    baseline: f64,
    rounds: f64,
}

impl Algorithm for Gradient2 {
    fn next_limit(&mut self, limit: f64, sample: &Sample, in_flight: f64, now: Moment) -> f64 {
        let Some(round) = self.round.add(sample, in_flight, now) else { return limit };
        let latency = round.latency();
        self.rounds += 1.0;
        self.baseline += (latency - self.baseline) / self.rounds.min(300.0);
        if self.baseline > latency * 2.0 {
            self.baseline *= 0.95;
        }
        let wanted = limit * (1.5 * self.baseline / latency).clamp(0.5, 1.0) + 4.0;
        round.apply(limit, limit * 0.8 + wanted * 0.2)
    }
}
