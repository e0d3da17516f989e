//! How much node time a node can give in a second, which is what `max_share` is a share of.
//!
//! That shows only while the node is full, and a capped tenant never fills it. So a *probe* lets such a tenant have more
//! and more in flight, by slow start, until answers are late or the window is full. It then measures
//! the work that the node does.

use std::time::Duration;

use crate::moment::Moment;

/// An answer is late if it took this much longer than one and a half times its cost. Cassandra needs a queue of some
/// milliseconds to reach its throughput with quick statements.
const QUEUE: Duration = Duration::from_millis(5);

/// Work is measured over this long, or over twice the cost of the statements if that is longer.
const MIN_WINDOW: Duration = Duration::from_millis(100);

/// The next probe may begin this long after one that filled the node, and after one whose tenant had too little to send.
const AFTER_FULL: Duration = Duration::from_secs(60);
const AFTER_UNFILLED: Duration = Duration::from_secs(5);
/// With slow statements the wait is at least this many times the probe's length, so that its excess can be paid off.
const REST_IN_LENGTHS: u32 = 20;

const MIN_DEPTH: f64 = 2.0;

#[derive(Debug)]
pub struct Capacity {
    /// What the last probe that filled the node found. Until there is one, the most that the node has been seen to do.
    value: f64,
    is_proven: bool,
    window: Window,
    probe: Option<Probe>,
    next_probe: Moment,
}

/// The work that falls within a span of time. Counting answers would be off by a whole bunch of them.
#[derive(Clone, Copy, Debug)]
struct Window {
    from: Moment,
    to: Moment,
    /// In nanoseconds, since arithmetic on a `Duration` is too slow for every answer.
    work: u64,
    dearest: u64,
}

impl Window {
    fn new(cost: Duration, now: Moment) -> Self {
        Self { from: now, to: now + MIN_WINDOW.max(cost * 2), work: 0, dearest: (Moment::START + cost).0 }
    }

    /// A request is taken to have run just before its answer. Gives the rate, once all that ran within has been answered.
    #[inline]
    fn add(&mut self, count: u32, cost: u64, now: Moment) -> Option<f64> {
        let within = now.min(self.to).0.saturating_sub(now.0.saturating_sub(cost).max(self.from.0));
        self.work += within * u64::from(count);
        self.dearest = self.dearest.max(cost);
        (now.0 >= self.to.0 + self.dearest).then(|| self.work as f64 / (self.to.0 - self.from.0) as f64)
    }
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    began: Moment,
    /// That of the statement which set it off.
    cost: Duration,
    depth: f64,
    /// Late answers less timely ones, and never below zero.
    late: f64,
    /// Whether the window is measuring a full node.
    is_full: bool,
    last_limited: Moment,
}

impl Probe {
    /// True if that has shown the node to be full.
    fn steer(&mut self, count: u32, cost: Duration, latency: Duration, has_queued: bool) -> bool {
        // Other tenants' quick answers must not let as many slow requests go.
        let weight = f64::from(count) * cost.div_duration_f64(self.cost).min(1.0);
        // The window allows no queue of half a slow statement's cost, so those are late by waiting for it.
        if has_queued && cost / 2 > QUEUE || latency > cost + cost / 2 + QUEUE {
            self.late = (self.late + weight).min(self.depth);
        } else {
            self.late = (self.late - weight).max(0.0);
            // After a pause, the node turns out not to have been full.
            self.is_full &= self.late > 0.0;
            self.depth += if self.is_full { 0.0 } else { weight };
        }
        let has_filled = !self.is_full && self.late >= self.depth / 4.0;
        if has_filled {
            self.is_full = true;
            // Slow start has gone on for a round trip after the node was full.
            self.depth = (self.depth * 0.75).max(MIN_DEPTH);
        }
        has_filled
    }
}

impl Default for Capacity {
    fn default() -> Self {
        let window = Window::new(Duration::ZERO, Moment::START);
        Self { value: 1.0, is_proven: false, window, probe: None, next_probe: Moment::START }
    }
}

impl Capacity {
    /// In seconds of node time for each second: about the number of requests that the node works on at once.
    pub fn get(&self) -> f64 {
        self.value
    }

    /// How many requests a capped tenant may have in flight, whatever its share.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub fn probe_depth(&self) -> u64 {
        self.probe.map_or(0, |probe| probe.depth as u64)
    }

    /// A request of this cost has had to wait for its share. True if a probe has begun, which lets it go after all.
    pub fn on_limited(&mut self, cost: Duration, now: Moment) -> bool {
        if let Some(probe) = &mut self.probe {
            probe.last_limited = now;
            return false;
        }
        if now >= self.next_probe {
            let depth = self.value.max(MIN_DEPTH);
            self.probe =
                Some(Probe { began: now, cost, depth, late: 0.0, is_full: false, last_limited: now });
        }
        self.probe.is_some()
    }

    /// The node has answered `count` requests, each of which costs so many nanoseconds. With `has_queued` they waited for a
    /// window that has met the node's limit.
    #[inline]
    pub fn on_results(&mut self, count: u32, cost: u64, sent: Moment, has_queued: bool, now: Moment) {
        let rate = self.window.add(count, cost, now);
        if let Some(rate) = rate {
            self.window = Window::new(Duration::from_nanos(cost), now);
            self.value = if self.is_proven { self.value } else { self.value.max(rate) };
        }
        let Some(probe) = &mut self.probe else { return };
        let rest = (now - probe.began) * REST_IN_LENGTHS;
        if let Some(rate) = rate.filter(|_| probe.is_full) {
            // The node may have paused within the window, so one probe lowers a proven value only so far.
            self.value = rate.max(if self.is_proven { self.value / 2.0 } else { 0.0 }).max(1.0);
            self.is_proven = true;
            self.end_probe(now + rest.max(AFTER_FULL));
        } else if probe.is_full && now >= self.window.to {
            probe.depth = 0.0;
        } else if !probe.is_full && now - probe.last_limited > MIN_WINDOW.max(probe.cost * 3) {
            self.end_probe(now + rest.max(AFTER_UNFILLED));
        } else if probe.steer(count, Duration::from_nanos(cost), now - sent, has_queued) {
            self.window = Window::new(probe.cost, now);
        }
    }

    fn end_probe(&mut self, next: Moment) {
        self.probe = None;
        self.next_probe = next;
    }
}
