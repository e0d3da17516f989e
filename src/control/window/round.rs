//! Answers, and the rounds in which they are judged together.

use std::time::Duration;

use crate::{control::Sample, moment::Moment};

/// A round needs this long and this many answers, so that its mean is more than one hiccup.
pub(super) const MIN_LENGTH: Duration = Duration::from_millis(100);
const MIN_SAMPLES: f64 = 4.0;
const MAX_LENGTH: Duration = Duration::from_secs(2);

/// Where answers vary, it goes on until its mean is known to within this part, or for this long.
const PRECISION: f64 = 0.12;
const MAX_WAIT: Duration = Duration::from_secs(1);

/// An answer counts as at most this many times what was expected of it. A few very slow ones come from a
/// pause or a slow replica, which sending less does not mend.
const CLIP: f64 = 4.0;

/// A round is distressed if this part of its answers say so.
const DISTRESS: f64 = 0.02;

/// What a number of answers were like. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Means {
    pub count: f64,
    pub depth: f64,
    /// With the slowest answers clipped.
    pub latency: f64,
    pub unclipped: f64,
    pub least: f64,
    pub excess_squared: f64,
    /// The latency of the request that is found in a seat at a random moment.
    pub span: f64,
    pub weight: f64,
    pub held_back: f64,
    /// The part of them that met no queue.
    pub prompt: f64,
}

impl Means {
    /// One answer, which was expected to take up to `excess` more than its statement's least. Up to `negligible`
    /// more is no queue.
    pub(super) fn of(sample: &Sample, usual_least: f64, excess: f64, negligible: f64) -> Self {
        let unclipped = sample.latency.as_secs_f64();
        let least = sample.baseline.map_or(usual_least.min(unclipped), |least| least.as_secs_f64());
        let latency = unclipped.min(CLIP * (least + excess));
        let (depth, held_back) = (sample.depth.into(), u8::from(sample.held_back).into());
        let excess_squared = (latency - least).powi(2);
        Self {
            count: sample.count.into(),
            depth,
            latency,
            unclipped,
            least,
            excess_squared,
            span: latency,
            weight: sample.weight,
            held_back,
            prompt: u8::from(unclipped <= least + negligible).into(),
        }
    }

    pub(super) fn add(&mut self, one: &Self) {
        self.count += one.count;
        let part = one.count / self.count;
        for (mean, value) in [
            (&mut self.depth, one.depth),
            (&mut self.latency, one.latency),
            (&mut self.unclipped, one.unclipped),
            (&mut self.least, one.least),
            (&mut self.excess_squared, one.excess_squared),
            (&mut self.weight, one.weight),
            (&mut self.held_back, one.held_back),
            (&mut self.prompt, one.prompt),
        ] {
            *mean += (value - *mean) * part;
        }
        self.span += (one.latency - self.span) * one.latency * part / self.latency.max(f64::EPSILON);
    }

    pub(super) fn excess(&self) -> f64 {
        (self.latency - self.least).max(0.0)
    }

    fn variance(&self) -> f64 {
        (self.excess_squared - self.excess().powi(2)).max(0.0)
    }

    /// How far chance may have moved the mean latency.
    pub(super) fn error(&self) -> f64 {
        (self.variance() / self.count.max(1.0)).sqrt()
    }

    /// How many such answers it takes to know their mean latency.
    pub(super) fn needed(&self) -> f64 {
        MIN_SAMPLES + self.variance() / (self.latency * PRECISION).powi(2).max(f64::MIN_POSITIVE)
    }

    /// How far so few answers can be trusted, from 0 to 1, if they vary at least as much as `usual` ones.
    pub(super) fn confidence(&self, usual: &Self) -> f64 {
        self.count / (self.count + MIN_SAMPLES.max(self.needed().max(usual.needed()) / 4.0))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    /// Only requests sent from then on count, since earlier ones met a much wider window.
    pub sent_from: Moment,
    length: Duration,
    needed: f64,
    /// Above this excess, more answers would say nothing new.
    obvious: f64,
    first_answer: Option<Moment>,
    pub means: Means,
    /// Of the requests that were sent too early to count.
    pub earlier: Means,
    distressed: f64,
    /// The most that were in flight when one of the distressed was sent.
    distress_depth: u32,
}

impl Round {
    /// It lasts for `span` seconds at least, or it would hear only from the quick statements.
    pub(super) fn new(sent_from: Moment, span: f64, obvious: f64, last: &Means) -> Self {
        let length = Duration::try_from_secs_f64(span).unwrap_or_default().clamp(MIN_LENGTH, MAX_LENGTH);
        Self {
            sent_from,
            length,
            needed: last.needed(),
            obvious,
            first_answer: None,
            means: Means::default(),
            earlier: Means::default(),
            distressed: 0.0,
            distress_depth: 0,
        }
    }

    /// True if that has completed it.
    pub(super) fn add(&mut self, sample: &Sample, one: &Means, now: Moment) -> bool {
        if sample.sent < self.sent_from {
            self.earlier.add(one);
            return false;
        }
        if sample.overloaded {
            self.distressed += one.count;
            self.distress_depth = self.distress_depth.max(sample.depth);
        } else {
            self.means.add(one);
        }
        let (lasted, count) =
            (now - *self.first_answer.get_or_insert(now), self.means.count + self.distressed);
        lasted >= self.length
            && count >= MIN_SAMPLES
            && (lasted >= MAX_WAIT
                || self.means.excess() > self.obvious + self.means.least
                || count >= self.needed.max(self.means.needed()))
    }

    pub(super) fn lasted(&self, now: Moment) -> Duration {
        now - self.first_answer.unwrap_or(now)
    }

    /// The load at which the node was in distress, if it was.
    pub(super) fn distress(&self) -> Option<f64> {
        (self.distressed > self.means.count * DISTRESS).then_some(self.distress_depth.into())
    }
}
