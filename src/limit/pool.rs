//! The store's side of one quota. `fleet/store/pool.lua` is the same for Redis, and a test holds the two together.
//!
//! Times are seconds on the store's own clock, and rates are for one second.

use std::collections::{HashMap, HashSet};

/// This part of a quota is divided evenly, so that a proxy whose demand has just begun has something.
const EVEN_PART: f64 = 0.1;

/// How often the seats are looked over.
const SWEEP_EVERY: f64 = 0.25;

/// A proxy is silent once its report is this late.
const SILENT_AFTER: f64 = 1.0;

/// How long a seat is kept beyond its use, to know a report that comes twice.
const REMEMBER_FOR: f64 = 10.0;

/// The demand of callers that are no proxies fades over this time.
const OUTSIDE_SPAN: f64 = 0.5;

/// A proxy that finds no seat gets its share all the same, but the others' shares do not allow for it.
const MAX_SEATS: usize = 16_384;

/// A tenth of a second's worth, and at least one.
pub fn capacity(quota: f64) -> f64 {
    (quota / 10.0).max(1.0)
}

/// A debt is forgiven past two seconds' worth, or past what a few proxies' first bursts come to.
fn max_debt(quota: f64) -> f64 {
    (2.0 * quota).max(64.0)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    /// Names the lease. A report whose sequence is not above the last one's changes nothing.
    pub seat: u64,
    pub sequence: u64,
    /// The same for a proxy and the one that is started in its place.
    pub host: u64,
    /// Zero for a tenant that has none, and only wants to know its share.
    pub quota: f64,
    /// Since the last report.
    pub admitted: u64,
    pub demand: f64,
    pub next_in: f64,
    /// How long its share is kept for it, should it fall silent.
    pub reserve_for: f64,
    /// The share that it has now, and goes on using if the answer is lost.
    pub holds: f64,
    pub leaving: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grant {
    /// The proxy's part of the quota, from 0 to 1.
    pub share: f64,
    /// The tokens in the bucket. Below zero, the fleet has had too many.
    pub level: f64,
    /// Of all proxies together.
    pub demand: f64,
}

/// What became of a draw.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Drawn {
    pub passed: bool,
    /// Zero if none is known.
    pub quota: f64,
    pub level: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seat {
    sequence: u64,
    host: u64,
    demand: f64,
    /// The share that it goes on using if it is cut off.
    held: f64,
    silent_at: f64,
    reserved_until: f64,
    is_silent: bool,
}

#[derive(Debug, Default)]
pub struct Pool {
    quota: f64,
    level: f64,
    at: Option<f64>,
    swept: f64,
    /// Of the seats that are not silent.
    demand: f64,
    count: f64,
    /// What the silent ones hold.
    reserved: f64,
    outside: f64,
    seats: HashMap<u64, Seat>,
}

impl Pool {
    /// When it was last used.
    pub fn at(&self) -> f64 {
        self.at.unwrap_or_default()
    }

    fn free(&self) -> f64 {
        (1.0 - self.reserved).max(0.0)
    }

    fn advance(&mut self, quota: f64, now: f64) {
        let passed = self.at.map_or(0.0, |at| (now - at).max(0.0));
        let level = if self.quota > 0.0 { self.level + quota * self.free() * passed } else { f64::INFINITY };
        self.level = level.clamp(-max_debt(quota), capacity(quota));
        self.quota = quota;
        self.at = Some(now);
        self.outside *= (-passed / OUTSIDE_SPAN).exp();
    }

    fn count_seat(&mut self, seat: &Seat, sign: f64) {
        if seat.is_silent {
            self.reserved += sign * seat.held;
        } else {
            self.demand += sign * seat.demand;
            self.count += sign;
        }
    }

    fn sweep(&mut self, now: f64) {
        if (now - self.swept).abs() < SWEEP_EVERY {
            return;
        }
        let mut seats = std::mem::take(&mut self.seats);
        seats.retain(|_, seat| now < seat.reserved_until + REMEMBER_FOR);
        seats.values_mut().for_each(|seat| seat.is_silent |= now > seat.silent_at);
        let heard: HashSet<_> = seats.values().filter(|seat| !seat.is_silent).map(|seat| seat.host).collect();
        self.swept = now;
        self.demand = 0.0;
        self.count = 0.0;
        self.reserved = 0.0;
        for seat in seats.values_mut() {
            if seat.is_silent && (now > seat.reserved_until || heard.contains(&seat.host)) {
                seat.held = 0.0;
            }
            self.count_seat(seat, 1.0);
        }
        self.seats = seats;
    }

    pub fn report(&mut self, report: &Report, now: f64) -> Grant {
        self.advance(report.quota, now);
        self.sweep(now);
        let known = self.seats.get(&report.seat).copied();
        let mut seat = known.unwrap_or_default();
        if known.is_none() || report.sequence > seat.sequence {
            known.iter().for_each(|known| self.count_seat(known, -1.0));
            let silent_at = now + report.next_in + SILENT_AFTER;
            let Report { sequence, host, demand, leaving, .. } = *report;
            seat = Seat {
                sequence,
                host,
                demand,
                held: 0.0,
                silent_at,
                reserved_until: silent_at + report.reserve_for,
                is_silent: leaving,
            };
            self.count_seat(&seat, 1.0);
            self.level -= report.admitted as f64;
        }
        let (all, even) = (self.demand + self.outside, 1.0 / self.count.max(1.0));
        let by_demand = if all > 1e-6 { (seat.demand / all).min(1.0) } else { even };
        let share = self.free() * ((1.0 - EVEN_PART) * by_demand + EVEN_PART * even);
        if !seat.is_silent && report.reserve_for > 0.0 {
            seat.held = share.max(report.holds);
        }
        if known.is_some() || self.seats.len() < MAX_SEATS {
            self.seats.insert(report.seat, seat);
        } else {
            self.count_seat(&seat, -1.0);
        }
        Grant { share, level: self.level, demand: all }
    }

    /// Takes tokens for a caller that asks about each request. The proxies' quota holds while any of them reports,
    /// and else `known`, unless that is zero.
    pub fn draw(&mut self, known: f64, hits: f64, now: f64) -> Drawn {
        self.sweep(now);
        let quota = if self.count > 0.0 || known <= 0.0 { self.quota } else { known };
        self.advance(quota, now);
        // The bucket would never be paid for so many. They are no demand either, or they would shrink the proxies' shares.
        if quota > 0.0 && hits > capacity(quota) + max_debt(quota) {
            return Drawn { passed: false, quota, level: self.level };
        }
        self.outside += hits / OUTSIDE_SPAN;
        let passed = quota <= 0.0 || self.level >= hits.min(capacity(quota));
        if passed {
            self.level -= hits;
        }
        Drawn { passed, quota, level: self.level }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(seat: u64, sequence: u64, demand: f64) -> Report {
        Report {
            seat,
            sequence,
            host: seat,
            quota: 1000.0,
            admitted: 30,
            demand,
            next_in: 0.1,
            reserve_for: 60.0,
            holds: 0.0,
            leaving: false,
        }
    }

    /// The last share of a proxy that reports alone from one second to another.
    fn alone(pool: &mut Pool, own: Report, from: u64, to: u64) -> f64 {
        let shares = (from * 10..to * 10)
            .map(|tick| pool.report(&Report { sequence: tick + 9, ..own }, tick as f64 / 10.0).share);
        (shares.fold(0.0, |_, last| last) * 100.0).round()
    }

    #[test]
    fn a_report_that_comes_twice_counts_once() {
        let mut pool = Pool::default();
        let levels = [1, 1, 2, 1, 2].map(|sequence| pool.report(&report(1, sequence, 5.0), 0.0).level);
        assert_eq!(levels, [70.0, 70.0, 40.0, 40.0, 40.0]);
    }

    #[test]
    fn draws_of_any_size_get_the_quota_and_no_more() {
        for hits in [1, 7, 10, 11, 100, 210, 211, 10_000] {
            let mut pool = Pool::default();
            let calls =
                (0..100_000).filter(|tick| pool.draw(100.0, hits.into(), f64::from(*tick) / 1000.0).passed);
            let allowed = calls.count() as u32 * hits;
            let expected = if hits > 210 { 0..=0 } else { 9900..=10_210 };
            assert!(expected.contains(&allowed), "{allowed} in 100 s, in calls of {hits}");
        }
    }

    #[test]
    fn a_draw_that_can_never_pass_takes_nothing_from_the_proxies() {
        let mut pool = Pool::default();
        assert!(!pool.draw(1000.0, 1e6, 0.0).passed);
        assert_eq!(pool.report(&report(1, 1, 100.0), 0.0).share, 1.0);
    }

    #[test]
    fn a_proxy_that_finds_no_seat_gets_a_share() {
        let mut pool = Pool::default();
        let proxies = MAX_SEATS as u64 + 100;
        let shares: Vec<_> = (0..proxies).map(|seat| pool.report(&report(seat, 1, 5.0), 0.0).share).collect();
        assert!(shares[MAX_SEATS..].iter().all(|share| (1.0 / share).round() == MAX_SEATS as f64 + 1.0));
        assert_eq!(pool.seats.len(), MAX_SEATS);
    }

    #[test]
    fn a_silent_proxy_s_share_is_kept_until_it_leaves_is_replaced_or_is_long_gone() {
        let (stays, goes) = (report(1, 1, 100.0), report(2, 1, 300.0));
        let with_both = || {
            let mut pool = Pool::default();
            assert_eq!([stays, goes].map(|report| pool.report(&report, 0.0).share), [1.0, 0.9 * 0.75 + 0.05]);
            pool
        };
        let mut pool = with_both();
        assert_eq!([alone(&mut pool, stays, 0, 60), alone(&mut pool, stays, 60, 63)], [27.0, 100.0]);

        let mut pool = with_both();
        pool.report(&Report { sequence: 2, leaving: true, ..goes }, 0.0);
        assert_eq!(alone(&mut pool, stays, 0, 1), 100.0);

        let mut pool = with_both();
        pool.report(&Report { sequence: 2, holds: 0.9, ..goes }, 0.0);
        assert_eq!(alone(&mut pool, stays, 0, 5), 10.0);
        assert_eq!(alone(&mut with_both(), Report { host: goes.host, ..stays }, 0, 2), 100.0);
    }
}
