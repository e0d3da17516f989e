//! How long a scrape keeps requests from the admission lock.

use std::{
    thread,
    time::{Duration, Instant},
};

use cql_throttle::admission::SharedAdmission;
use testkit::figures::Figure;

use crate::decision::with_tenants;

const SCRAPES: usize = 201;

/// Asks for the lock all through one scrape, as a busy thread would. Gives the longest wait, and the scrape's time.
fn scrape(admission: &SharedAdmission) -> [Duration; 2] {
    thread::scope(|scope| {
        let scraper = scope.spawn(|| {
            let began = Instant::now();
            let gathered = (admission.take_activity(), admission.tenant_reports(), admission.node_reports());
            (began.elapsed(), gathered)
        });
        let mut longest = Duration::ZERO;
        while !scraper.is_finished() {
            let asked = Instant::now();
            drop(admission.lock());
            longest = longest.max(asked.elapsed());
        }
        [longest, scraper.join().unwrap().0]
    })
}

pub fn run() -> Vec<Figure> {
    let admissions = [1_000, 10_000].map(|tenants| with_tenants(tenants).0);
    let rounds: Vec<_> = (0..SCRAPES).map(|_| admissions.each_ref().map(scrape)).collect();
    let median = |case: usize, part: usize| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[case][part]).collect();
        times.sort();
        times[SCRAPES / 2].as_micros() as f64
    };
    vec![
        Figure::note("a scrape of 1,000 tenants, µs", median(0, 1)),
        Figure::note("a scrape of 10,000 tenants, µs", median(1, 1)),
        Figure::note("longest wait for the lock with 1,000, µs", median(0, 0)),
        Figure::at_most("the same with 10,000, times as long", median(1, 0) / median(0, 0), 2.0),
    ]
}
