//! What happened in one run, and the figures that are read from it. Latencies are given in milliseconds.

use std::ops::Range;

use hdrhistogram::Histogram;
use testkit::virtual_node::{SECOND, Statement};

use super::ours::{Counts, Request};

/// The floor under the controller's target, which is allowed on top of each latency threshold.
pub const FLOOR_MS: f64 = 4.0;

/// Shares and tail latencies are taken over the last so many seconds.
pub const MEASURED: u64 = 30;

#[derive(Clone)]
struct Second {
    capacity: f64,
    /// Done in time.
    work: f64,
    /// Of point reads, from being sent.
    latencies: Histogram<u32>,
}

#[derive(Clone)]
pub struct Tenant {
    /// From the request's arrival.
    latencies: Histogram<u32>,
    /// Requests and their work over the whole run, and requests in the measured time.
    offered: [f64; 3],
    refused: [f64; 3],
    /// By proxy.
    pub work: Vec<f64>,
}

pub struct Record {
    seconds: Vec<Second>,
    pub tenants: [Tenant; 2],
    /// A point read's median and p99 on an idle node.
    pub unloaded: (f64, f64),
    /// By proxy.
    pub counts: Vec<Counts>,
}

fn histogram() -> Histogram<u32> {
    Histogram::new_with_max(10 * SECOND / 1000, 2).unwrap()
}

fn quantile(histogram: &Histogram<u32>, quantile: f64) -> f64 {
    histogram.value_at_quantile(quantile) as f64 / 1000.0
}

impl Record {
    pub fn new(capacities: impl Iterator<Item = f64>, proxies: usize, unloaded: (f64, f64)) -> Self {
        let tenant =
            Tenant { latencies: histogram(), offered: [0.0; 3], refused: [0.0; 3], work: vec![0.0; proxies] };
        let seconds =
            capacities.map(|capacity| Second { capacity, work: 0.0, latencies: histogram() }).collect();
        Self { seconds, tenants: [tenant.clone(), tenant], unloaded, counts: Vec::new() }
    }

    fn measures(&self, time: u64) -> bool {
        time / SECOND + MEASURED >= self.seconds.len() as u64
    }

    pub fn end(&mut self, request: &Request, refused: bool) {
        let measured = u8::from(self.measures(request.arrived)).into();
        let tenant = &mut self.tenants[request.tenant];
        for (at, amount) in [1.0, request.work as f64, measured].into_iter().enumerate() {
            tenant.offered[at] += amount;
            tenant.refused[at] += if refused { amount } else { 0.0 };
        }
    }

    pub fn answer(&mut self, request: &Request, sent: u64, proxied: bool, now: u64) {
        let measured = self.measures(now);
        let second = &mut self.seconds[(now / SECOND) as usize];
        second.work += request.work as f64;
        if request.statement == Statement::Point {
            second.latencies.saturating_record((now - sent) / 1000);
        }
        if measured && proxied {
            let tenant = &mut self.tenants[request.tenant];
            tenant.latencies.saturating_record((now - request.arrived) / 1000);
            tenant.work[request.proxy] += request.work as f64;
        }
    }

    pub fn goodput(&self, seconds: impl IntoIterator<Item = usize>) -> f64 {
        let (work, capacity) = seconds
            .into_iter()
            .map(|at| &self.seconds[at])
            .fold((0.0, 0.0), |sums, second| (sums.0 + second.work, sums.1 + second.capacity));
        100.0 * work / capacity
    }

    pub fn median(&self, seconds: Range<usize>) -> f64 {
        let mut all = histogram();
        self.seconds[seconds].iter().for_each(|second| all += &second.latencies);
        quantile(&all, 0.5)
    }

    /// The median that this inflation allows.
    pub fn allowed(&self, inflation: f64) -> f64 {
        self.unloaded.0 * inflation + FLOOR_MS
    }

    /// Seconds until the first of three running with 80% goodput and an inflation of at most 5.
    pub fn settled(&self, seconds: Range<usize>) -> f64 {
        let is_good = |at: usize| self.goodput([at]) >= 80.0 && self.median(at..at + 1) <= self.allowed(5.0);
        (seconds.start..seconds.end - 2)
            .position(|at| (at..at + 3).all(is_good))
            .map_or(f64::INFINITY, |at| at as f64)
    }
}

impl Tenant {
    pub fn mean(&self) -> f64 {
        self.latencies.mean() / 1000.0
    }

    pub fn p99(&self) -> f64 {
        quantile(&self.latencies, 0.99)
    }

    /// In percent, of requests, of work, and of requests in the measured time. A request that timed out counts too.
    pub fn refused(&self) -> [f64; 3] {
        [0, 1, 2].map(|at| 100.0 * self.refused[at] / self.offered[at])
    }

    pub fn total(&self) -> f64 {
        self.work.iter().sum()
    }

    pub fn jain(&self) -> f64 {
        self.total().powi(2)
            / (self.work.len() as f64 * self.work.iter().map(|work| work * work).sum::<f64>())
    }
}
