//! A quiet tenant and a flood that begin with their proxy, before a node that other proxies fill.

use std::time::Duration;

use super::rig::{Rig, request};
use crate::control::Profile;

const QUIET: usize = 1;
const MILLIS: i16 = 6000;

/// The longest that a tenant with 500 requests a second waits in the proxy, in milliseconds. Answers take the
/// `baseline` at first, and then the others' `queue` too, whatever this proxy sends.
fn longest_wait(baseline: u64, queue: u64) -> u64 {
    let config = "defaults = { max_wait = '10s', max_queue = 'unlimited' }";
    let mut rig = Rig::with_profile(Profile::SHARED, config, &["flood", "quiet"]);
    for millis in 0..MILLIS {
        let missing = 1000_usize.saturating_sub(rig.clients[0].exchange.queued + rig.in_flight.len());
        rig.submit(0, (0..missing).map(|_| request(0)));
        if millis % 2 == 0 {
            rig.submit(QUIET, [request(millis)]);
        }
        rig.wait(1);
        let latency = Duration::from_millis(baseline + if millis < 50 { 0 } else { queue });
        while rig.in_flight.front().is_some_and(|(_, permit)| permit.sent + latency <= rig.now) {
            rig.answer();
        }
    }
    rig.decisions.retain(|each| each.client == QUIET);
    assert_eq!(rig.refusals(), []);
    assert_eq!(rig.clients[QUIET].exchange.queued, 0);
    let waits = rig.decisions.iter().map(|each| each.millis - u64::from(each.stream.unsigned_abs()));
    waits.max().unwrap()
}

#[test]
fn the_quiet_tenant_hardly_waits_whatever_queue_the_others_keep() {
    let waits = [(2, 10), (7, 7), (7, 20), (7, 60)].map(|(baseline, queue)| longest_wait(baseline, queue));
    assert!(waits.iter().all(|millis| *millis <= 10), "{waits:?}");
}
