//! One tenant's open-loop Poisson demand at every proxy, and what became of each request.

use std::{
    ops::Range,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use testkit::{
    Client, Request,
    load::{Paced, Sample, Schedule},
};
use tokio_util::sync::CancellationToken;

use crate::rig::{PROXIES, Rig};

/// Requests a second at each proxy. The first has eight times the demand of the last.
pub fn skewed(total: f64) -> [f64; PROXIES] {
    let sum: f64 = (1..=PROXIES).map(|rank| 1.0 / rank as f64).sum();
    std::array::from_fn(|at| total / sum / (at + 1) as f64)
}

pub struct Answered {
    pub proxy: usize,
    /// In seconds from the start.
    pub sent: f64,
    pub took: f64,
    pub admitted: bool,
}

pub struct Demand(Vec<JoinHandle<Vec<Answered>>>);

/// The rates that hold until each second.
pub type Plan = Vec<(f64, [f64; PROXIES])>;

impl Demand {
    pub fn start(rig: &Rig, tenant: &str, plan: &Plan, start: Instant) -> Self {
        let at_proxy = |(at, proxy): (usize, &crate::Proxy)| {
            let (client, plan) =
                (proxy.client(tenant), plan.iter().map(|(until, rates)| (*until, rates[at])).collect());
            thread::spawn(move || run(at, client, plan, start))
        };
        Self(rig.proxies.iter().enumerate().map(at_proxy).collect())
    }

    pub fn finish(self) -> Record {
        let mut all: Vec<_> = self.0.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        all.sort_by(|a, b| a.sent.total_cmp(&b.sent));
        Record(all)
    }
}

/// `plan` has the rate that holds until each second.
fn run(proxy: usize, client: Client, plan: Vec<(f64, f64)>, start: Instant) -> Vec<Answered> {
    let mut rng = fastrand::Rng::with_seed(proxy as u64);
    let mut times = Vec::new();
    let mut due = 0.0;
    for (until, rate) in plan {
        loop {
            due = f64::min(due - (1.0 - rng.f64()).ln() / rate, until);
            if due >= until {
                break;
            }
            times.push(Duration::from_secs_f64(due));
        }
    }
    let schedule = Schedule { start, ..Schedule::from_now(Duration::from_secs_f64(due)) };
    let load = Paced::over(client, vec![(0, Request::read())]);
    let report = load.run(times.into_iter(), schedule, &CancellationToken::new()).unwrap();
    let answered = |Sample { due, took, is_result, .. }| Answered {
        proxy,
        sent: due.as_secs_f64(),
        took: took.as_secs_f64(),
        admitted: is_result,
    };
    report.samples.into_iter().map(answered).collect()
}

/// In the order of sending.
pub struct Record(pub Vec<Answered>);

impl Record {
    pub fn during(&self, seconds: Range<f64>) -> &[Answered] {
        let place = |second| self.0.partition_point(|each| each.sent < second);
        &self.0[place(seconds.start)..place(seconds.end)]
    }

    /// Admitted a second.
    pub fn rate(&self, seconds: Range<f64>) -> f64 {
        self.during(seconds.clone()).iter().filter(|each| each.admitted).count() as f64
            / (seconds.end - seconds.start)
    }

    /// The least and the most that were admitted in any span of this length, in percent of `quota`.
    pub fn extremes(&self, span: f64, seconds: Range<f64>, quota: f64) -> (f64, f64) {
        let starts = (0..)
            .map(|step| seconds.start + f64::from(step) / 10.0)
            .take_while(|from| from + span <= seconds.end);
        let percents = starts.map(|from| 100.0 * self.rate(from..from + span) / quota);
        percents.fold((f64::MAX, 0.0), |(least, most), each| (least.min(each), most.max(each)))
    }
}

pub fn percent_admitted<'a>(requests: impl IntoIterator<Item = &'a Answered>) -> f64 {
    let (admitted, all) = requests
        .into_iter()
        .fold((0.0, 0.0), |(admitted, all), each| (admitted + f64::from(u8::from(each.admitted)), all + 1.0));
    100.0 * admitted / all
}
