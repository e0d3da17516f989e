//! Requests that count under more keys than are checked at once.

use super::rig::{Rig, request};
use crate::policy::{Claim, Enforcement, KeyId, Limit, Request, Scope};

const RULE: &str = "[[rules]]\nname = 'r'\nper = 'partition'\nrate = '1/h'\nburst = 1\non_limit = 'reject'";
const RATE: Limit = Limit::Rate(Scope::Rule("r"));

fn with_keys(rig: &Rig, stream: i16, keys: impl Iterator<Item = u64>, mode: Enforcement) -> Request {
    let table = rig.admission.lock().rollout.in_force(false).rules.rules[0].0;
    let claims = keys.map(|key| Claim::new(KeyId { table, key: key << 32 }, 1, mode)).collect();
    let mut request = Request { claims, ..request(stream) };
    request.finish();
    request
}

fn submit(rig: &mut Rig, client: usize, stream: i16, keys: std::ops::Range<u64>) {
    rig.submit(client, [with_keys(rig, stream, keys, Enforcement::Enforce)]);
}

fn times(rig: &Rig) -> Vec<(i16, u64)> {
    rig.decisions.iter().map(|each| (each.stream, each.millis)).collect()
}

#[test]
fn they_are_checked_in_slices_between_other_requests_and_every_key_counts() {
    let mut rig = Rig::new(RULE, &["bulk", "quiet"]);
    submit(&mut rig, 0, 0, 0..10_000);
    rig.wait(2);
    submit(&mut rig, 1, 1, 20_000..20_100);
    rig.wait(20);
    assert_eq!(times(&rig), [(1, 2), (0, 10)]);
    submit(&mut rig, 1, 2, 9_999..10_000);
    assert_eq!(rig.refusals(), [(2, RATE)]);
}

#[test]
fn a_key_at_its_limit_is_found_in_the_last_slice() {
    let mut rig = Rig::new(RULE, &["app"]);
    submit(&mut rig, 0, 0, 9_999..10_000);
    submit(&mut rig, 0, 1, 0..10_000);
    rig.wait(20);
    assert_eq!(rig.refusals(), [(1, RATE)]);
}

#[test]
fn a_wait_for_the_last_of_a_hundred_keys_is_foreseen_on_arrival() {
    let mut rig =
        Rig::new(&RULE.replace("reject", "queue").replace("[[", "defaults.on_limit = 'queue'\n[["), &["app"]);
    submit(&mut rig, 0, 0, 99..100);
    submit(&mut rig, 0, 1, 0..100);
    assert_eq!(rig.refusals(), [(1, RATE)]);
}

#[test]
fn many_requests_of_one_tenant_share_its_slices() {
    let mut rig = Rig::new(RULE, &["app"]);
    (0..8).for_each(|at| submit(&mut rig, 0, at as i16, at * 1000..(at + 1) * 1000));
    rig.wait(20);
    assert_eq!(times(&rig), [(0, 0), (1, 0), (2, 1), (3, 2), (4, 3), (5, 4), (6, 5), (7, 6)]);
}

#[test]
fn one_can_expire_or_be_abandoned_between_its_slices() {
    let mut rig = Rig::new(&format!("defaults.max_wait = '5ms'\n{RULE}"), &["late", "gone"]);
    submit(&mut rig, 0, 0, 0..10_000);
    submit(&mut rig, 1, 1, 10_000..20_000);
    rig.wait(2);
    rig.clients[1].exchange.abandoned = true;
    rig.exchange(1);
    rig.wait(20);
    assert_eq!((rig.forwarded(), rig.refusals()), (vec![0, 0], vec![(0, Limit::MaxWait)]));
    assert!(rig.admission.tenant_reports().iter().all(|tenant| tenant.queued == 0));
}

#[test]
fn keys_that_are_only_observed_delay_nothing() {
    let mut rig = Rig::new(RULE, &["app"]);
    let request = with_keys(&rig, 0, 1..10_000, Enforcement::Observe);
    assert_eq!(request.claims.len(), 1024);
    rig.submit(0, [request]);
    assert_eq!(times(&rig), [(0, 0)]);
}

#[test]
fn a_delay_counts_for_the_key_or_the_window_whichever_was_waited_for_longer() {
    let limit_after = |at_window: u64| {
        let rule = "[[rules]]\nname = 'r'\nper = 'partition'\nrate = '10/s'\nburst = 1";
        let mut rig = Rig::new(&format!("adaptive.min_in_flight = 7\n{rule}"), &["app"]);
        (0..2).for_each(|stream| submit(&mut rig, 0, stream, 1..2));
        rig.submit(0, (2..9).map(request));
        rig.wait(100 + at_window);
        rig.serve(2);
        let counters =
            &rig.admission.tenant_reports().into_iter().find(|its| &*its.name == "app").unwrap().counters;
        counters.decisions.keys().any(|(_, limit)| *limit == Some(RATE))
    };
    assert_eq!([10, 200].map(limit_after), [true, false]);
}
