//! A steady load of point reads and a few scans, on a node that stalls for a moment and is otherwise far from full.

use super::rig::{Rig, request};
use crate::{admission::Permit, control::Profile, policy::Request, statement::Digest};

const SCAN: Digest = Digest(2);
const STALL_BEGINS: u64 = 3000;

/// When the node answers, in milliseconds. A stall begins as a queue that grows, and ends as a pause.
fn due(permit: &Permit, stall: u64) -> u64 {
    let sent = permit.sent.0 / 1_000_000;
    let start = match sent.checked_sub(STALL_BEGINS) {
        Some(since @ ..100) => sent + since / 2,
        Some(_) => sent.max(STALL_BEGINS + 100 + stall),
        None => sent,
    };
    start + if permit.shape == SCAN { 150 } else { 1 }
}

/// The longest that a request which came after the stall has waited in the proxy, in milliseconds.
fn longest_wait(profile: Profile, stall: u64) -> u64 {
    let mut rig = Rig::with_profile(profile, "defaults.max_wait = '10s'", &["app"]);
    for millis in 0..6000 {
        let shape = if millis % 400 == 250 { SCAN } else { request(0).shape };
        rig.submit(0, [Request { shape, ..request(millis) }]);
        rig.wait(1);
        let now = rig.now.0 / 1_000_000;
        while let Some(at) = rig.in_flight.iter().position(|(_, permit)| due(permit, stall) <= now) {
            rig.in_flight.swap(0, at);
            rig.answer();
        }
    }
    assert_eq!(rig.forwarded(), [6000]);
    let times = rig.decisions.iter().map(|each| (u64::from(each.stream.unsigned_abs()), each.millis));
    times
        .filter(|(came, _)| *came >= STALL_BEGINS + 100 + stall)
        .map(|(came, sent)| sent - came)
        .max()
        .unwrap()
}

#[test]
fn a_load_that_has_not_changed_goes_on_once_the_node_does() {
    let waits = [Profile::SIDECAR, Profile::SHARED]
        .map(|profile| [50, 200, 500].map(|stall| longest_wait(profile, stall)));
    assert!(waits.as_flattened().iter().all(|millis| *millis <= 100), "{waits:?}");
}
