//! What became of a load's requests.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use hdrhistogram::Histogram;

#[derive(Debug)]
pub struct Report {
    pub results: u64,
    /// Those of a flood's results that came after the schedule's end.
    pub late: u64,
    pub errors: Errors,
    /// The schedule's length, less the time in which a flood rested.
    pub measured: Duration,
    /// How long a flood had bytes that it could not yet write, summed over its connections.
    pub time_in_write: Duration,
    /// Each request of a paced load, in order.
    pub samples: Vec<Sample>,
    /// How many of those got a result and how many did not, by the kind of request.
    pub outcomes: BTreeMap<(usize, bool), u64>,
    /// In nanoseconds, with failed requests too. A flood times only those on stream 0.
    latency: Histogram<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub kind: usize,
    /// From the schedule's start.
    pub due: Duration,
    /// From when it was due until its answer came, or until the load gave up.
    pub took: Duration,
    pub is_result: bool,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            results: 0,
            late: 0,
            errors: Errors::default(),
            measured: Duration::ZERO,
            time_in_write: Duration::ZERO,
            samples: Vec::new(),
            outcomes: BTreeMap::new(),
            latency: Histogram::new(3).expect("three digits are allowed"),
        }
    }
}

impl Report {
    pub fn per_second(&self) -> f64 {
        (self.results - self.late) as f64 / self.measured.as_secs_f64()
    }

    pub fn requests(&self) -> u64 {
        self.results + self.errors.count
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latency.value_at_quantile(quantile))
    }

    pub fn merge(&mut self, other: Self) {
        self.results += other.results;
        self.late += other.late;
        self.errors.add(other.errors.count, || other.errors.first.unwrap_or_default());
        self.measured += other.measured;
        self.time_in_write += other.time_in_write;
        self.samples.extend(other.samples);
        for (outcome, count) in other.outcomes {
            *self.outcomes.entry(outcome).or_default() += count;
        }
        self.latency += other.latency;
    }

    pub(super) fn record_latency(&mut self, latency: Duration) {
        self.latency += latency.as_nanos() as u64;
    }

    pub(super) fn record_sample(&mut self, sample: Sample) {
        self.results += u64::from(sample.is_result);
        *self.outcomes.entry((sample.kind, sample.is_result)).or_default() += 1;
        self.record_latency(sample.took);
        self.samples.push(sample);
    }
}

/// Requests that were answered with an error, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Errors {
    pub count: u64,
    pub first: Option<String>,
}

impl Errors {
    pub(super) fn add(&mut self, count: u64, describe: impl FnOnce() -> String) {
        if count > 0 {
            self.count += count;
            self.first.get_or_insert_with(describe);
        }
    }

    pub(super) fn add_unanswered(&mut self, count: usize) {
        self.add(count as u64, || "no answer".to_owned());
    }
}

/// The number of results so far, which another thread can read while the load runs.
#[derive(Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn results(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn add(&self, results: u64) {
        self.0.fetch_add(results, Relaxed);
    }
}
