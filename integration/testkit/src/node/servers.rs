//! A first-in, first-out queue before a number of equal servers.
//!
//! A server takes its next request at the instant when the last one was due to finish, not when a thread woke up
//! to notice. So a late timer delays an answer but costs no capacity.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::connection::Outbox;
use crate::wire::Envelope;

pub struct Job {
    /// The length of the request's body.
    pub bytes: usize,
    /// In service times.
    pub cost: u32,
    pub answer: Envelope,
    pub outbox: Outbox,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Held, queued or being served.
    pub in_flight: usize,
    pub peak_in_flight: usize,
    /// Of the bodies of the requests in flight.
    pub bytes: usize,
    pub peak_bytes: usize,
    pub finished: usize,
    /// Since the node started.
    pub age: Duration,
    /// Summed over the servers.
    pub busy: Duration,
    /// Summed over the requests: divided by a span of time, it gives the mean number in flight.
    pub time_in_flight: Duration,
}

pub struct Servers {
    pub holding: bool,
    count: usize,
    service_time: Duration,
    held: VecDeque<Job>,
    queue: VecDeque<Job>,
    /// By finish time, then by order of starting.
    running: BTreeMap<(Instant, u64), Job>,
    started: u64,
    delay: Duration,
    delayed_percent: usize,
    /// Served, with the time at which each is answered.
    delayed: VecDeque<(Instant, Job)>,
    /// The instant that `stats` describes.
    clock: Instant,
    stats: Stats,
}

impl Default for Servers {
    fn default() -> Self {
        Self {
            holding: false,
            count: 1,
            service_time: Duration::ZERO,
            held: VecDeque::new(),
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            started: 0,
            delay: Duration::ZERO,
            delayed_percent: 0,
            delayed: VecDeque::new(),
            clock: Instant::now(),
            stats: Stats::default(),
        }
    }
}

impl Servers {
    pub fn submit(&mut self, job: Job, now: Instant) {
        self.advance(now);
        let stats = &mut self.stats;
        stats.in_flight += 1;
        stats.bytes += job.bytes;
        stats.peak_in_flight = stats.peak_in_flight.max(stats.in_flight);
        stats.peak_bytes = stats.peak_bytes.max(stats.bytes);
        if self.holding { &mut self.held } else { &mut self.queue }.push_back(job);
        self.advance(now);
    }

    pub fn release(&mut self, count: usize, now: Instant) {
        self.advance(now);
        self.queue.extend(self.held.drain(..count.min(self.held.len())));
        self.advance(now);
    }

    pub fn set_capacity(&mut self, count: usize, service_time: Duration, now: Instant) {
        self.advance(now);
        (self.count, self.service_time) = (count, service_time);
        self.advance(now);
    }

    pub fn set_delay(&mut self, delay: Duration, percent: usize, now: Instant) {
        self.advance(now);
        (self.delay, self.delayed_percent) = (delay, percent);
    }

    pub fn stats(&mut self, now: Instant) -> Stats {
        self.advance(now);
        self.stats
    }

    /// Answers all that is due by `now`, and tells when the next answer is.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        let next_finish = self.serve(now);
        while let Some((_, job)) = self.delayed.pop_front_if(|(due, _)| *due <= now) {
            job.outbox.send(job.answer);
        }
        next_finish.into_iter().chain(self.delayed.front().map(|(due, _)| *due)).min()
    }

    /// Finishes all work that is due by `now`, and tells when the next is.
    fn serve(&mut self, now: Instant) -> Option<Instant> {
        loop {
            while self.running.len() < self.count
                && let Some(job) = self.queue.pop_front()
            {
                self.started += 1;
                self.running.insert((self.clock + self.service_time * job.cost, self.started), job);
            }
            let next = self.running.first_key_value().map(|((finish, _), _)| *finish);
            let Some(finish) = next.filter(|finish| *finish <= now) else {
                self.move_clock(now);
                return next;
            };
            self.move_clock(finish);
            let (_, job) = self.running.pop_first().unwrap();
            self.stats.in_flight -= 1;
            self.stats.bytes -= job.bytes;
            self.stats.finished += 1;
            // Evenly and not at random, so that two short runs meet the same delays.
            if self.stats.finished * self.delayed_percent % 100 < self.delayed_percent {
                self.delayed.push_back((finish + self.delay, job));
            } else {
                job.outbox.send(job.answer);
            }
        }
    }

    fn move_clock(&mut self, to: Instant) {
        let span = to.saturating_duration_since(self.clock);
        self.stats.busy += span * self.running.len() as u32;
        self.stats.time_in_flight += span * self.stats.in_flight as u32;
        self.stats.age += span;
        self.clock += span;
    }
}
