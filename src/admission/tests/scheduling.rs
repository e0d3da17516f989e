//! Who waits, who goes next, and how a wait ends.

use super::rig::{Rig, request};
use crate::policy::{Limit, Priority, Request, Scope};

const WEIGHTS: &str = "[[tenants]]\nname = 'heavy'\nweight = 3";

#[test]
fn tenants_share_a_window_or_a_global_limit_by_their_weights() {
    for limit in ["adaptive.min_in_flight = 4", "global.max_in_flight = 4"] {
        let mut rig = Rig::new(&format!("{limit}\n{WEIGHTS}"), &["light", "heavy"]);
        // Alone at the node, each shows that its statement costs as much as the other's.
        for at in 0..2 {
            rig.submit(at, [request(0)]);
            rig.serve(1);
        }
        (0..2).for_each(|at| rig.submit(at, (0..1000).map(request)));
        rig.serve(100);
        rig.decisions.clear();
        rig.serve(400);
        assert_eq!(rig.forwarded(), [100, 300], "{limit}");
    }
}

#[test]
fn a_quiet_tenant_passes_a_window_that_a_flood_has_filled() {
    let mut rig = Rig::new("adaptive.min_in_flight = 4", &["flood", "quiet"]);
    rig.submit(0, (0..1000).map(request));
    rig.serve(10);
    rig.submit(1, [request(0)]);
    assert_eq!(rig.forwarded()[1], 1);
}

#[test]
fn a_timer_sends_what_waits_for_a_rate() {
    let mut rig = Rig::new("defaults = { rate = '10/s', burst = 1 }", &["app"]);
    rig.submit(0, (0..3).map(request));
    rig.wait(1000);
    assert_eq!(rig.decisions.iter().map(|each| each.millis).collect::<Vec<_>>(), [0, 100, 200]);
}

#[test]
fn a_wait_ends_at_max_wait_and_names_its_limit() {
    let mut rig =
        Rig::new("defaults = { max_in_flight = 1, on_limit = 'queue', max_wait = '50ms' }", &["app"]);
    rig.submit(0, (0..2).map(request));
    rig.wait(49);
    assert_eq!(rig.refusals(), []);
    rig.wait(1);
    assert_eq!(rig.refusals(), [(1, Limit::InFlight(Scope::Tenant))]);
}

#[test]
fn what_cannot_be_sent_in_time_is_refused_on_arrival() {
    let mut rig =
        Rig::new("defaults = { rate = '10/s', burst = 1, on_limit = 'queue', max_wait = '250ms' }", &["app"]);
    rig.submit(0, (0..5).map(request));
    assert_eq!(rig.refusals(), [3, 4].map(|stream| (stream, Limit::Rate(Scope::Tenant))));
}

#[test]
fn a_full_queue_pauses_its_connections_until_it_has_room() {
    let mut rig = Rig::new("defaults = { max_in_flight = 1, max_queue = 1 }", &["app"; 3]);
    rig.submit(0, (0..2).map(request));
    rig.submit(1, [request(2)]);
    rig.submit(2, [request(3)]);
    assert_eq!(rig.clients[1].exchange.full_queue, Some(Limit::Queue(Scope::Tenant)));
    rig.serve(4);
    assert_eq!(rig.decisions.iter().map(|each| each.stream).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(rig.refusals(), []);
}

#[test]
fn a_critical_request_evicts_the_newest_background_one_from_a_full_queue() {
    let mut rig = Rig::new("defaults = { max_in_flight = 1, max_queue = 2, on_limit = 'queue' }", &["app"]);
    let with = |priority, stream| Request { priority: Some(priority), ..request(stream) };
    rig.submit(0, (0..3).map(|stream| with(Priority::Background, stream)));
    rig.submit(0, [request(3), with(Priority::Critical, 4)]);
    assert_eq!(rig.refusals(), [(3, Limit::Queue(Scope::Tenant)), (2, Limit::Evicted)]);
}

#[test]
fn a_client_that_leaves_gives_its_place_to_the_next() {
    let mut rig = Rig::new("global.max_in_flight = 1", &["first", "gone", "next"]);
    (0..3).for_each(|at| rig.submit(at, [request(0)]));
    rig.clients[1].exchange.abandoned = true;
    rig.exchange(1);
    rig.serve(1);
    assert_eq!(rig.forwarded(), [1, 0, 1]);
    assert!(rig.admission.tenant_reports().iter().all(|tenant| tenant.queued == 0));
}

#[test]
fn a_customer_that_waits_holds_up_no_other() {
    let mut rig = Rig::new("defaults = { split_by = 'payload:who', each.max_in_flight = 1 }", &["app"]);
    let rules = &rig.clients[0].handle.policy.rules;
    let requests = [(0, b"a"), (1, b"a"), (2, b"b")].map(|(stream, customer)| {
        let mut request = request(stream);
        rules.assign(Some(customer), &mut request);
        rules.finish(&mut request);
        request
    });
    rig.submit(0, requests);
    rig.serve(1);
    assert_eq!(
        rig.decisions.iter().map(|each| (each.stream, each.millis)).collect::<Vec<_>>(),
        [(0, 0), (2, 0), (1, 1)]
    );
}

#[test]
fn observed_limits_count_as_no_overflow() {
    let mut rig = Rig::new("mode = 'observe'\nglobal.rate = '1/s'\ndefaults.rate = '1/s'", &["app"]);
    let mut request = request(0);
    rig.clients[0].handle.policy.rules.finish(&mut request);
    assert_eq!(request.claims.len(), 2);
    rig.submit(0, [request]);
    assert_eq!(rig.admission.lock().overflow().shared_keys, 0);
}

#[test]
fn a_connection_keeps_no_memory_of_a_queue_that_has_gone() {
    let mut rig = Rig::new("defaults.max_wait = '1s'\nglobal.max_in_flight = 1", &["first", "app", "app"]);
    rig.submit(0, [request(0)]);
    let mut flood = |at: usize| {
        rig.submit(at, (0..10_000).map(request));
        rig.wait(1001);
        assert_eq!(rig.refusals().len(), 10_000);
        rig.decisions = Vec::new();
        rig.clients[at].exchange.trim();
        rig.admission.tidy(rig.now);
    };
    // The first makes the scratch space that all connections share.
    flood(1);
    let kept = allocation_counter::measure(|| flood(2));
    assert!(kept.bytes_current < 10_000, "{}", kept.bytes_current);
}
