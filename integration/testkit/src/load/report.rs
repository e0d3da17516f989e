//! What became of a load's requests.

use std::{
    collections::BTreeMap,
    ops::Range,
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
    /// A flood's results in each second from the schedule's start.
    pub by_second: Vec<u64>,
    pub errors: Errors,
    /// For each time that a flood started, how long it was from its first request to its last answer.
    pub bursts: Vec<Duration>,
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
            by_second: Vec::new(),
            errors: Errors::default(),
            bursts: Vec::new(),
            time_in_write: Duration::ZERO,
            samples: Vec::new(),
            outcomes: BTreeMap::new(),
            latency: Histogram::new(3).expect("three digits are allowed"),
        }
    }
}

impl Report {
    /// A flood's rate while it had anything unanswered. So work that a proxy only puts off until a pause is not free.
    pub fn per_second(&self) -> f64 {
        self.results as f64 / self.bursts.iter().sum::<Duration>().as_secs_f64()
    }

    /// A flood's results in these seconds from the schedule's start.
    pub fn results_in(&self, seconds: Range<usize>) -> u64 {
        seconds.filter_map(|second| self.by_second.get(second)).sum()
    }

    pub fn requests(&self) -> u64 {
        self.results + self.errors.count
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latency.value_at_quantile(quantile))
    }

    /// Adds a paced load that ran at the same time.
    pub fn merge(&mut self, other: Self) {
        self.errors.merge(&other.errors);
        other.samples.into_iter().for_each(|sample| self.record_sample(sample));
    }

    /// Of a paced load, the latency of the requests that fell due from `start` on.
    pub fn latency_from(&self, start: Duration, quantile: f64) -> Duration {
        let mut later = Self::default();
        self.samples
            .iter()
            .filter(|sample| sample.due >= start)
            .for_each(|sample| later.record_latency(sample.took));
        later.latency(quantile)
    }

    pub(super) fn record_results(&mut self, count: u64, since_start: Duration) {
        let second = since_start.as_secs() as usize;
        self.by_second.resize(self.by_second.len().max(second + 1), 0);
        self.by_second[second] += count;
        self.results += count;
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
    pub fn merge(&mut self, other: &Self) {
        self.add(other.count, || other.first.clone().unwrap_or_default());
    }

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
