//! Changes of policy under running connections, and sweeps over many tenants.

use std::{sync::Arc, thread};

use super::rig::{Rig, policy, request};
use crate::{
    moment::Moment,
    policy::{RuleId, TemporaryLimit},
    queue::Slice,
};

#[test]
fn a_reload_that_lifts_a_limit_frees_the_requests_of_every_tenant() {
    let users: Vec<_> = (0..Slice::LEN * 2 + 1).map(|number| number.to_string()).collect();
    let mut rig =
        Rig::new("defaults.max_in_flight = 1", &users.iter().map(String::as_str).collect::<Vec<_>>());
    (0..users.len()).for_each(|at| rig.submit(at, (0..3).map(request)));
    rig.admission.reload(policy("defaults.max_in_flight = 2"), rig.now);
    rig.run_woken();
    assert_eq!(rig.forwarded(), vec![2; users.len()]);
    assert!(rig.clients.iter().all(|client| !client.handle.is_stale()));
    let reports = rig.admission.tenant_reports();
    assert_eq!(reports.iter().filter(|tenant| tenant.queued == 1).count(), users.len());
}

#[test]
fn a_temporary_limit_makes_connections_stale_and_wakes_none() {
    let mut rig = Rig::new("", &["app"]);
    let mut rule = policy("[[rules]]\nname = 'any'\nrate = '1/s'").rules.remove(0);
    rule.id = RuleId::Temporary(1);
    let limit = TemporaryLimit { seconds: 1, ..TemporaryLimit::default() };
    rig.admission.add_temporary(limit.clone(), rule, rig.now).unwrap();
    assert!(rig.clients[0].handle.is_stale() && !rig.clients[0].wakeup.take(rig.now));
    rig.exchange(0);
    assert!(rig.clients[0].handle.policy.rules.read_statements());
    rig.wait(1000);
    assert_eq!(rig.admission.expire_temporaries(rig.now), [limit]);
    rig.exchange(0);
    assert!(!rig.clients[0].handle.policy.rules.read_statements());
}

#[test]
fn a_tenant_and_its_twin_in_a_canary_are_reported_as_one() {
    let mut rig = Rig::new("", &["app"; 2]);
    rig.admission.reload(policy("canary.connections = '50%'\ndefaults.max_in_flight = 1"), rig.now);
    (0..2).for_each(|at| rig.submit(at, (0..3).map(request)));
    let reports = rig.admission.tenant_reports();
    let of_app = reports.iter().filter(|tenant| &*tenant.name == "app");
    let figures = of_app.map(|tenant| (tenant.connections, tenant.counters.in_flight, tenant.queued));
    assert_eq!(figures.collect::<Vec<_>>(), [(2, 4, 2)]);
}

#[test]
fn requests_that_come_between_the_slices_of_a_reload_are_each_decided_once() {
    let users: Vec<_> = (0..Slice::LEN + 50).map(|number| number.to_string()).collect();
    let mut rig = Rig::new("", &users.iter().map(String::as_str).collect::<Vec<_>>());
    let admission = Arc::clone(&rig.admission);
    let reloader = thread::spawn(move || {
        let policies = [
            "defaults = { max_in_flight = 1, max_queue = 1 }",
            "canary.connections = '50%'\ndefaults = { weight = 3, on_limit = 'reject' }",
            "global.max_in_flight = 5\ndefaults.preset = 'batch'",
            "identify_by = 'address'",
        ];
        for text in policies.iter().cycle().take(40) {
            admission.reload(policy(text), Moment::START);
            admission.tidy(Moment::START);
        }
    });
    let mut rng = fastrand::Rng::with_seed(1);
    let mut submitted = 0;
    while !reloader.is_finished() {
        rig.submit(rng.usize(..users.len()), (0..3).map(request));
        submitted += 3;
        (0..rng.u8(..6)).for_each(|_| rig.answer());
    }
    reloader.join().unwrap();
    rig.run_woken();
    while !rig.in_flight.is_empty() {
        rig.answer();
    }
    assert_eq!(rig.decisions.len(), submitted);
    assert!(
        rig.admission.tenant_reports().iter().all(|tenant| tenant.queued + tenant.counters.in_flight == 0)
    );
}
