//! One window before a first-in, first-out node, on virtual time. The simulator covers fleets.

use std::{collections::VecDeque, num::NonZeroU32};

use super::*;

const SERVERS: u32 = 16;

struct Rig {
    window: Window,
    /// The requests at the node, each with when it was sent, its depth and when it ends.
    at_node: VecDeque<(Moment, u32, Moment)>,
    now: Moment,
    shared: bool,
    service: Duration,
    /// If it is less than the service time.
    least: Option<Duration>,
}

impl Rig {
    fn new(settings: Adaptive) -> Self {
        let window = Window::new(settings, false, fastrand::Rng::with_seed(1));
        Self {
            window,
            at_node: VecDeque::new(),
            now: Moment::START,
            shared: true,
            service: Duration::from_millis(4),
            least: None,
        }
    }

    /// Keeps up to `wanted` in flight for ten seconds. Gives the sorted latencies of the answers.
    fn run(&mut self, wanted: u32) -> Vec<Duration> {
        let (end, mut latencies) = (self.now + Duration::from_secs(10), Vec::new());
        while self.now < end {
            let seats = self.at_node.len() as u32;
            if seats < wanted
                && self.window.check(self.now, Flight { requests: seats, size: seats.into() }).is_ok()
            {
                let free =
                    seats.checked_sub(SERVERS).map_or(self.now, |ahead| self.at_node[ahead as usize].2);
                self.at_node.push_back((self.now, seats + 1, free + self.service));
                self.window.on_sent(self.now, Flight::one(1));
                continue;
            }
            self.now = self.now + Duration::from_micros(100);
            while let Some((sent, depth, _)) = self.at_node.pop_front_if(|(.., ends)| *ends <= self.now) {
                let (latency, held_back) = (self.now - sent, depth < wanted && wanted > SERVERS);
                let sample = Sample {
                    count: 1,
                    sent,
                    depth,
                    latency,
                    baseline: self.least.or(Some(self.service)),
                    weight: 1.0,
                    held_back,
                    overloaded: false,
                };
                let usage = Usage { shared: self.shared, ..Usage::default() };
                self.window.on_answer(self.now, &sample, &usage);
                latencies.push(latency);
            }
        }
        latencies.sort();
        latencies
    }

    /// The p99 and the node's use, once a flood has settled.
    fn flood(&mut self) -> (Duration, f64) {
        self.run(1000);
        let latencies = self.run(1000);
        (
            latencies[latencies.len() * 99 / 100],
            latencies.len() as f64 * self.service.as_secs_f64() / f64::from(SERVERS) / 10.0,
        )
    }
}

#[test]
fn a_flood_is_held_near_twice_the_allowed_delay_and_the_window_opens_after_it() {
    let mut rig = Rig::new(Adaptive::default());
    let (p99, busy) = rig.flood();
    assert!(p99 <= Duration::from_millis(12) && busy > 0.95, "{p99:?}, {busy}");
    rig.run(2);
    rig.run(2);
    assert_eq!(rig.window.window(), None);
}

#[test]
fn many_quick_requests_get_a_queue_of_160_within_3_and_12_ms() {
    // Requests a second, and the latency in milliseconds. The last has the usual 3.5 over its ambient latency.
    for (rate, expected) in [(100_000, 2.7), (32_000, 5.2), (12_000, 12.2), (6_000, 5.2)] {
        let service = Duration::from_secs(SERVERS.into()) / rate;
        let mut rig =
            Rig { service, least: Some(Duration::from_micros(200)), ..Rig::new(Adaptive::default()) };
        rig.run(4000);
        let latencies = rig.run(4000);
        let median = latencies[latencies.len() / 2].as_secs_f64() * 1e3;
        assert!((median / expected - 1.0).abs() < 0.15, "{median} ms at {rate}/s");
    }
}

#[test]
fn it_stays_open_while_nobody_needs_protecting_or_it_is_off() {
    for (enabled, shared) in [(true, false), (false, true)] {
        let mut rig = Rig { shared, ..Rig::new(Adaptive { enabled, ..Adaptive::default() }) };
        assert_eq!((rig.flood().0 > Duration::from_millis(240), rig.window.window()), (true, None));
    }
}

#[test]
fn target_p99_is_held_with_the_node_still_busy() {
    let settings = Adaptive { target_p99: Some(Duration::from_millis(6)), ..Adaptive::default() };
    let (p99, busy) = Rig { shared: false, ..Rig::new(settings) }.flood();
    assert!(p99 <= Duration::from_millis(6) && busy > 0.9, "{p99:?}, {busy}");
}

#[test]
fn a_target_that_the_node_cannot_meet_does_not_close_it() {
    let (_, busy) =
        Rig::new(Adaptive { target_p99: Some(Duration::from_millis(1)), ..Adaptive::default() }).flood();
    assert!(busy > 0.9, "{busy}");
}

#[test]
fn min_in_flight_is_a_floor() {
    let mut rig = Rig::new(Adaptive { min_in_flight: NonZeroU32::new(200), ..Adaptive::default() });
    rig.run(1000);
    assert!(rig.window.window().is_some_and(|size| size >= 200.0), "{:?}", rig.window.window());
}

fn quick_answer(sent: Moment, latency: Duration, depth: u32, held_back: bool) -> Sample {
    let baseline = Some(Duration::from_micros(200));
    Sample { count: 1, sent, depth, latency, baseline, weight: 1.0, held_back, overloaded: false }
}

#[test]
fn a_modest_sidecar_is_not_calm_in_a_queue_that_only_its_raised_target_allows() {
    let is_calm = |milliseconds| {
        let mut window = Window::new(Adaptive::default(), true, fastrand::Rng::with_seed(1));
        let latency = Duration::from_millis(milliseconds);
        for count in 0..200 {
            let sent = Moment::START + Duration::from_millis(count * 10);
            let sample = quick_answer(sent, latency, 1, false);
            let usage = Usage { offered: count, sent: count, ..Usage::default() };
            window.on_answer(sent + latency, &sample, &usage);
        }
        assert!(window.target.is_modest && window.headroom > 1.0);
        window.phase(Moment::START) == Phase::Steady
    };
    assert_eq!([4, 8].map(is_calm), [true, false]);
}

#[test]
fn a_sidecar_with_few_in_flight_widens_if_most_answers_meet_no_queue() {
    // Both have a mean of about 10 ms, which is over the target.
    let size_after = |microseconds: [u64; 3]| {
        let window = Window::new(Adaptive::default(), true, fastrand::Rng::with_seed(1));
        let mut window = Window { size: Some(1.0), ..window };
        for (count, latency) in (0..150).zip(microseconds.into_iter().cycle()) {
            let (sent, latency) =
                (Moment::START + Duration::from_millis(count * 10), Duration::from_micros(latency));
            let sample = quick_answer(sent, latency, 1, true);
            let usage = Usage { offered: count * 100, sent: count, backlog: 1000, ..Usage::default() };
            window.on_answer(sent + latency, &sample, &usage);
        }
        window.window().unwrap()
    };
    let (slow_replica, queue) = (size_after([300, 300, 30_000]), size_after([10_000; 3]));
    assert!(slow_replica > 1.0 && queue < 1.0, "{slow_replica}, {queue}");
}
