//! Tenants whose answers do not come, under a global limit on bytes.

use super::rig::{Rig, request};
use crate::policy::Request;

const LIMIT: u64 = 1_000_000;
const QUIET: usize = 0;

fn large(bytes: u64) -> Request {
    Request { bytes, ..request(0) }
}

/// Ten tenants ask for far more than the limit.
fn filled(more: &str) -> Rig {
    let names: Vec<_> = (0..=10).map(|number| format!("app{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut rig = Rig::new(&format!("global.max_bytes_in_flight = {LIMIT}\n{more}"), &names);
    (1..=10).for_each(|at| rig.submit(at, (0..200).map(|_| large(10_000))));
    rig
}

fn answer_quiet(rig: &mut Rig) {
    rig.in_flight.make_contiguous().sort_by_key(|(at, _)| *at != QUIET);
    while rig.in_flight.front().is_some_and(|(at, _)| *at == QUIET) {
        rig.answer();
    }
}

fn bytes_in_flight(rig: &Rig) -> u64 {
    rig.in_flight.iter().map(|(_, permit)| permit.charge.bytes).sum()
}

#[test]
fn a_light_tenant_is_served_while_others_hold_the_limit_for_good() {
    for more in ["", "on_limit = 'reject'", "max_in_flight = 1"] {
        let mut rig = filled(&format!("[[tenants]]\nname = 'app0'\n{more}"));
        for _ in 0..100 {
            rig.submit(QUIET, (0..10).map(request));
            (0..10).for_each(|_| answer_quiet(&mut rig));
        }
        assert_eq!(rig.forwarded()[QUIET], 1000, "{more}");
    }
}

#[test]
fn a_tenant_whose_burst_has_filled_the_reserve_goes_on_as_its_answers_come() {
    let mut rig = filled("");
    rig.submit(QUIET, (0..1000).map(request));
    assert!(rig.forwarded()[QUIET] < 500);
    for _ in 0..100 {
        answer_quiet(&mut rig);
        rig.wait(1);
    }
    assert_eq!(rig.forwarded()[QUIET], 1000);
}

#[test]
fn a_tenant_that_has_found_the_reserve_full_is_served_once_another_leaves_it() {
    let mut rig = Rig::new(&format!("global.max_bytes_in_flight = {LIMIT}"), &["quiet", "other", "bulk"]);
    rig.submit(2, [large(LIMIT * 95 / 100), large(LIMIT / 2)]);
    rig.submit(QUIET, [large(20_000)]);
    rig.submit(1, [large(20_000)]);
    rig.wait(100);
    assert_eq!(rig.forwarded(), [1, 0, 1]);
    answer_quiet(&mut rig);
    rig.wait(51);
    assert_eq!(rig.forwarded(), [1, 1, 1]);
}

#[test]
fn load_is_a_part_of_the_whole_limit() {
    let mut rig = Rig::new(&format!("global.max_bytes_in_flight = {LIMIT}"), &["quiet", "bulk"]);
    rig.submit(1, [large(LIMIT * 95 / 100)]);
    assert_eq!(rig.admission.lock().load(), 0.95);
    rig.submit(QUIET, [large(LIMIT / 100)]);
    assert_eq!(rig.admission.lock().load(), 0.96);
}

#[test]
fn the_reserve_is_within_the_limit() {
    let mut rig = filled("");
    rig.submit(QUIET, (0..10_000).map(request));
    assert!((LIMIT * 95 / 100..=LIMIT).contains(&bytes_in_flight(&rig)), "{}", bytes_in_flight(&rig));
}

#[test]
fn the_reserve_passes_nobody_who_waits_for_another_limit() {
    let mut rig = filled("global.max_in_flight = 20");
    rig.submit(QUIET, [request(0)]);
    assert_eq!(rig.forwarded()[QUIET], 0);
}

#[test]
fn a_request_above_the_limit_is_not_kept_waiting_by_light_ones() {
    let mut rig = Rig::new(&format!("global.max_bytes_in_flight = {LIMIT}"), &["quiet", "bulk"]);
    rig.submit(QUIET, [request(0)]);
    rig.submit(1, [large(2 * LIMIT)]);
    rig.submit(QUIET, [request(1)]);
    assert_eq!(rig.forwarded(), [2, 0]);
    rig.answer();
    rig.submit(QUIET, [request(2)]);
    assert_eq!(rig.forwarded(), [2, 1]);
}
