//! Logs a few single decisions, those about throttled requests first.

use crate::{
    moment::Moment,
    policy::{Limit, Rate},
    session::samples::Sample,
};

#[derive(Debug, Default)]
pub(super) struct DecisionLog {
    pub rate: Option<Rate>,
    /// How many lines may be written, as of `at`.
    credit: f64,
    at: Moment,
}

impl DecisionLog {
    pub(super) fn write(&mut self, samples: &[Sample], now: Moment) {
        let Some(rate) = self.rate.map(Rate::per_second) else { return };
        self.credit = (self.credit + rate * (now - self.at).as_secs_f64()).min(rate.max(1.0));
        self.at = now;
        let mut samples: Vec<_> = samples.iter().collect();
        fastrand::shuffle(&mut samples);
        samples.sort_by_key(|sample| sample.limit.is_none() && sample.shadow.is_none());
        for sample in samples {
            if self.credit < 1.0 {
                break;
            }
            self.credit -= 1.0;
            write_one(sample);
        }
    }
}

fn write_one(sample: &Sample) {
    let cause = sample.limit.or(sample.shadow.map(|shadow| shadow.exceeded.limit));
    let limit = cause.or(sample.remaining.map(|(_, nearest)| nearest));
    tracing::info!(
        tenant = &*sample.tenant,
        outcome = sample.outcome(),
        observed = sample.shadow.map(|shadow| shadow.outcome.name()),
        rule = limit.and_then(Limit::rule),
        limit = limit.map(tracing::field::display),
        remaining = if cause.is_some() { Some(0) } else { sample.remaining.map(|(count, _)| count) },
        statement = %sample.digest(),
        client = %sample.client,
        node = &*sample.node,
        waited_ms = (sample.sent.unwrap_or(sample.ended) - sample.arrived).as_secs_f64() * 1000.0,
        "decision"
    );
}
