//! Leases and a pool together, on virtual time.

use std::{num::NonZeroU64, time::Duration};

use super::Lease;
use crate::{
    limit::pool::{Grant, Pool},
    moment::Moment,
    policy::{Period, Quota, QuotaTerms, Rate, Scope},
};

const QUOTA: u64 = 1000;

fn lease() -> Lease {
    let rate = Rate { count: NonZeroU64::new(QUOTA).unwrap(), per: Period::Second };
    Lease::new(Some(Quota { rate, terms: QuotaTerms::default() }))
}

/// How many requests are refused after the first second, of a demand that is spread unevenly over the proxies.
fn refused(proxies: usize, percent_of_quota: u32, seed: u64) -> usize {
    let (mut rng, mut pool) = (fastrand::Rng::with_seed(seed), Pool::default());
    let mut leases: Vec<_> = (0..proxies).map(|_| (lease(), rng.u64(..100))).collect();
    let mut refused = 0;
    for millis in 0..10_000 {
        let now = Moment::START + Duration::from_millis(millis);
        for (lease, _) in leases.iter_mut().filter(|(_, phase)| *phase == millis % 100) {
            if let Some((report, _)) = lease.take_report(false, false, &mut rng, now) {
                lease.on_grant(&report, Some(pool.report(&report, millis as f64 / 1000.0)), now);
            }
        }
        if rng.u32(..100) < percent_of_quota {
            let (lease, _) = &mut leases[rng.usize(..proxies).min(rng.usize(..proxies))];
            lease.record_demand(1);
            match lease.check(Scope::Tenant, 1, now) {
                Ok(()) => lease.take(1),
                Err(_) => refused += usize::from(millis >= 1000),
            }
        }
    }
    refused
}

#[test]
fn demand_under_the_quota_is_not_refused_whether_reports_are_slow_or_quick() {
    for proxies in [1, 2, 8] {
        for percent in [20, 45, 50, 55, 80] {
            let all: Vec<_> = (0..10).map(|seed| refused(proxies, percent, seed)).collect();
            assert!(all.iter().all(|refused| *refused <= 3), "{proxies} proxies at {percent}%: {all:?}");
        }
    }
}

#[test]
fn a_share_is_held_through_a_rest_until_the_store_takes_it_back() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut lease = lease();
    let grant = Some(Grant { share: 0.65, level: 0.0, demand: 2000.0 });
    lease.record_demand(1);
    let mut share_after = |ticks: std::ops::Range<u64>, answer| {
        for now in ticks.map(|tick| Moment::START + Duration::from_millis(tick * 100)) {
            if let Some((report, _)) = lease.take_report(false, false, &mut rng, now) {
                lease.on_grant(&report, answer, now);
            }
        }
        (lease.describe(&String::new).unwrap().share, lease.is_idle())
    };
    assert_eq!(share_after(0..10, grant), (0.65, false));
    assert_eq!(share_after(10..10_000, None), (0.65, false));
    assert_eq!(share_after(10_000..10_020, grant), (0.1, true));
}

#[test]
fn a_refund_from_before_the_lease_began_adds_no_tokens() {
    let mut lease = lease();
    lease.give_back(5);
    assert!(lease.holds(10, Moment::START) && !lease.holds(11, Moment::START));
    assert!(lease.is_idle());
}
