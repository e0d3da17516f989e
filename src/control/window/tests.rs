//! The window before a node of equal servers. The simulator has the cases with many proxies.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use super::Window;
use crate::{
    control::{Controller, Estimate, Flight, Profile, Sample, Usage},
    moment::Moment,
    policy::Adaptive,
};

const MS: u64 = 1_000_000;
const SERVERS: usize = 16;

/// A flood without end, of statements that take `cost` nanoseconds.
struct Flood {
    window: Window,
    cost: u64,
    /// What each request waits elsewhere, with no server.
    far: u64,
    /// What each statement is taken to cost until it is answered, if not its true cost.
    expected: Option<u64>,
    is_shared: bool,
    now: Moment,
    free: BinaryHeap<Reverse<u64>>,
    /// When each is answered, when it was sent, its size and its depth.
    in_flight: BinaryHeap<Reverse<(Moment, Moment, u64, u32)>>,
}

#[derive(Debug, Default)]
struct Seen {
    most_in_flight: u32,
    /// The part of the servers' time.
    busy: f64,
}

impl Flood {
    fn new(cost: u64) -> Self {
        let window = Window::new(Adaptive::default(), Profile::SHARED);
        let free = vec![Reverse(0); SERVERS].into();
        Self {
            window,
            cost,
            far: 0,
            expected: None,
            is_shared: true,
            now: Moment::START,
            free,
            in_flight: BinaryHeap::new(),
        }
    }

    fn count(&self) -> u32 {
        self.in_flight.len().try_into().unwrap()
    }

    fn flight(&self, size: u64) -> Flight {
        Flight { requests: 1, size, baselines: self.expected.unwrap_or(self.cost) }
    }

    /// Sends what the window allows, and says when to ask again.
    fn send(&mut self) -> Moment {
        loop {
            if let Err(wait) = self.window.check(self.now, self.count(), u64::MAX) {
                return self.now + wait.retry_after.unwrap();
            }
            let size = self.window.size_of(&Estimate {
                answer_bytes: 0,
                cost: self.cost,
                baseline: self.expected.or(Some(self.cost)),
            });
            self.window.on_sent(self.now, self.flight(size), u64::MAX);
            let end = self.free.pop().unwrap().0.max(self.now.0) + self.cost;
            self.free.push(Reverse(end));
            self.in_flight.push(Reverse((Moment(end + self.far), self.now, size, self.count() + 1)));
        }
    }

    fn answer(&mut self) {
        let Reverse((at, sent, size, depth)) = self.in_flight.pop().unwrap();
        self.now = at;
        self.window.on_ended(sent, self.flight(size));
        let baseline = Duration::from_nanos(self.cost);
        let sample = Sample {
            count: 1,
            size,
            sent,
            depth,
            of_flow: self.count() + 1,
            latency: at - sent,
            baseline: Some(baseline),
            expected: self.expected.map_or(baseline, Duration::from_nanos),
            weight: 1.0,
            target_p99: None,
            held_back: true,
            overloaded: false,
        };
        let usage = Usage {
            in_flight: self.count(),
            is_shared: self.is_shared,
            is_holding_back: true,
            ..Usage::default()
        };
        self.window.on_answer(at, &sample, &usage);
    }

    fn run(&mut self, millis: u64) -> Seen {
        let (end, mut seen) = (Moment(self.now.0 + millis * MS), Seen::default());
        while self.now < end {
            let retry = self.send();
            seen.most_in_flight = seen.most_in_flight.max(self.count());
            if self.in_flight.peek().is_some_and(|next| next.0.0 <= retry) {
                self.answer();
                seen.busy += self.cost as f64 / (millis * MS) as f64 / SERVERS as f64;
            } else {
                self.now = retry;
            }
        }
        seen
    }

    fn rest(&mut self, seconds: u64) {
        (0..self.count()).for_each(|_| self.answer());
        self.now = self.now + Duration::from_secs(seconds);
    }
}

#[test]
fn a_flood_fills_the_node_at_once_and_never_more_than_twice() {
    // Its target is reached with about 60 in flight.
    let seen = Flood::new(2 * MS).run(1000);
    assert!(seen.busy > 0.9 && seen.most_in_flight <= 130, "{seen:?}");
}

#[test]
fn a_statement_that_is_not_known_takes_a_whole_seat() {
    let mut window = Window::new(Adaptive::default(), Profile::SHARED);
    let size = window.size_of(&Estimate { answer_bytes: 0, cost: MS, baseline: None });
    let mut sent = 0;
    while window.check(Moment::START, sent, u64::MAX).is_ok() {
        window.on_sent(Moment::START, Flight { requests: 1, size, baselines: 0 }, u64::MAX);
        sent += 1;
    }
    assert_eq!(sent, 6);
}

#[test]
fn what_quick_statements_have_shown_holds_slow_ones_back() {
    let mut flood = Flood::new(MS / 2);
    assert!(flood.run(3000).most_in_flight > 150);
    flood.rest(60);
    flood.cost = 100 * MS;
    let seen = flood.run(1000);
    assert!(seen.busy > 0.8 && seen.most_in_flight <= 24, "{seen:?}");
}

#[test]
fn what_it_has_learnt_lasts_for_minutes_and_not_for_hours() {
    let at_once = |rest| {
        let mut flood = Flood::new(2 * MS);
        flood.run(3000);
        flood.rest(rest);
        flood.send();
        flood.count()
    };
    assert!(at_once(240) > 40 && at_once(7200) <= 16, "{:?}", [at_once(240), at_once(7200)]);
}

#[test]
fn cuts_that_do_not_shorten_latency_are_undone() {
    let mut flood = Flood::new(2 * MS);
    flood.run(3000);
    flood.far = 60 * MS;
    flood.run(1000);
    let seen = flood.run(4000);
    assert!(seen.busy > 0.85, "{seen:?}");
}

#[test]
fn a_sidecar_is_not_left_at_its_floor_by_latency_that_keeps_rising() {
    let mut flood = Flood::new(MS / 5);
    flood.window = Window::new(Adaptive::default(), Profile::SIDECAR);
    flood.run(50);
    for (far, millis) in [(8, 300), (16, 300), (40, 20_000)] {
        flood.far = far * MS;
        flood.run(millis);
    }
    let seen = flood.run(2000);
    assert!(seen.busy > 0.8, "{seen:?}");
}

#[test]
fn ambient_latency_that_has_gone_leaves_no_queue_in_its_place() {
    let mut flood = Flood::new(2 * MS);
    flood.far = 60 * MS;
    assert!(flood.run(10_000).most_in_flight > 400);
    flood.far = 0;
    flood.run(10_000);
    let seen = flood.run(2000);
    assert!(seen.busy > 0.9 && seen.most_in_flight <= 130, "{seen:?}");
}

#[test]
fn requests_that_hang_give_up_their_seats_ever_more_slowly() {
    let mut flood = Flood::new(2 * MS);
    flood.far = 3_600_000 * MS;
    let (first, later) = (flood.run(1).most_in_flight, flood.run(10_000).most_in_flight);
    assert!(later > first && later <= 8 * first, "{first}, then {later}");
}

#[test]
fn slow_statements_through_a_new_sidecar_fill_the_node_and_stay_there() {
    let mut flood = Flood::new(160 * MS);
    flood.window = Window::new(Adaptive::default(), Profile::SIDECAR);
    let (first, later) = (flood.run(2000), flood.run(4000));
    assert!(
        first.most_in_flight <= 32 && later.most_in_flight <= 20 && later.busy > 0.9,
        "{first:?}, then {later:?}"
    );
}

#[test]
fn many_statements_that_were_first_seen_in_a_pause_still_fill_the_node() {
    let mut flood = Flood::new(MS);
    flood.expected = Some(100 * MS);
    let seen = flood.run(1000);
    assert!(seen.busy > 0.8, "{seen:?}");
}

#[test]
fn it_competes_with_a_lone_tenants_queue_only_while_that_lasts() {
    let mut flood = Flood::new(MS);
    flood.run(3000);
    flood.far = 16 * MS;
    flood.run(1000);
    assert!(flood.window.target.competes && flood.window.ambient.limit().is_none());
    flood.far = 0;
    flood.run(5000);
    let seen = flood.run(2000);
    assert!(seen.busy > 0.9 && seen.most_in_flight <= 130, "{seen:?}");
}

#[test]
fn a_lone_tenants_queue_is_longer_only_where_few_quick_requests_fill_the_node() {
    let queue = |cost| {
        let mut flood = Flood { is_shared: false, ..Flood::new(cost) };
        flood.run(5000);
        flood.window.last.excess * 1e3
    };
    let [quick_node, slow_node, scans] = [MS / 2, 4 * MS, 160 * MS].map(queue);
    assert!(
        quick_node < 20.0 && (25.0..40.0).contains(&slow_node) && scans < 25.0,
        "{quick_node}, {slow_node}, {scans}"
    );
}

#[test]
fn a_flood_leaves_the_usual_rate_to_the_tenants_beside_it() {
    let mut flood = Flood::new(2 * MS);
    let quiet = flood.flight(1);
    flood.window.on_sent(flood.now, quiet, 0);
    flood.window.on_ended(flood.now, quiet);
    flood.run(3000);
    flood.send();
    assert!(flood.window.is_usual(flood.now, u64::MAX));
}

#[test]
fn a_burst_after_a_rest_is_not_slowed_by_a_probe() {
    let mut flood = Flood::new(2 * MS);
    flood.run(1000);
    for _ in 0..8 {
        flood.rest(2);
        let seen = flood.run(1000);
        assert!(seen.busy > 0.98, "{seen:?}");
    }
}

#[test]
fn a_flood_whose_baseline_falls_leaves_the_usual_rate_of_the_load_before_it() {
    let mut flood = Flood::new(2 * MS);
    flood.now = Moment(1000 * MS);
    flood.window.usual.on_answer(4.0, false, flood.now);
    flood.run(200);
    flood.rest(0);
    flood.expected = Some(4 * MS);
    flood.window.last.step = 0.0;
    flood.send();
    flood.answer();
    assert_eq!(flood.window.usual.free_seats(), 2.0);
}
