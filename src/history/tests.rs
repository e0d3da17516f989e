use std::{sync::Arc, time::Duration};

use super::*;
use crate::{
    admission::{Activity, Hold, Use},
    moment::Moment,
    policy::{Limit, Scope},
    spread::Spread,
    statement::{Catalog, Digest, Statement},
};

const READ: &str = "SELECT v FROM shop.carts WHERE k = 'secret'";
const SCAN: &str = "SELECT * FROM shop.orders";
const THREE: u64 = 3 * HOUR;

#[derive(Default)]
struct Proxy {
    recorder: Recorder,
    catalog: Catalog,
    activity: Activity,
    logged: Vec<Stretch>,
}

fn digest(text: &str) -> Digest {
    Statement::classify(text.as_bytes(), None).id()
}

impl Proxy {
    /// Each of the requests takes `micros`, with no wait.
    fn send(&mut self, tenant: &str, text: &str, requests: u32, micros: u64) {
        self.catalog.learn(&Statement::classify(text.as_bytes(), None), text.as_bytes());
        let used =
            Use { requests: requests.into(), node_nanos: micros * 1000 * u64::from(requests), bytes: 0 };
        self.activity.uses.push((tenant.into(), [(digest(text), used)].into_iter().collect()));
        let mut times = Spread::default();
        times.record(Duration::from_micros(micros), requests.into());
        self.activity.times.push((tenant.into(), times));
    }

    fn hold(&mut self, tenant: &str, node: &str, limit: Limit, delayed: u64) {
        self.activity.holds.push((tenant.into(), node.into(), limit, Hold { delayed, ..Hold::default() }));
    }

    fn tick(&mut self, at: u64) {
        self.recorder.add(&std::mem::take(&mut self.activity), &self.catalog, |_, _, _| {});
        self.logged.extend(self.recorder.tick(&self.catalog, at, Moment::START));
    }

    fn report(&self, from: u64, to: u64) -> Report {
        let mut report = Report::default();
        for (start, hour) in self.recorder.unsaved() {
            report.add_hour(*start, hour, Query { from, to, by_minute: false });
        }
        report
    }
}

/// Half an hour on either side of 3 a.m., with 20 s of scans across that moment.
fn night() -> Proxy {
    let mut proxy = Proxy::default();
    for at in THREE - 1800..THREE + 1800 {
        proxy.send("web", READ, 500, 1000);
        proxy.send("etl", READ, 10, 1000);
        if (THREE - 10..THREE + 10).contains(&at) {
            proxy.send("etl", SCAN, 40, 50_000);
            proxy.hold("etl", "busy", Limit::NodeWindow, 40);
            proxy.hold("web", "other", Limit::NodeWindow, 1);
        }
        proxy.tick(at);
    }
    proxy
}

#[test]
fn a_flood_is_one_stretch_that_names_its_cause_even_across_the_hour() {
    let night = night();
    let expected = Stretch {
        began: THREE - 10,
        ended: THREE + 9,
        limit: "node_window".into(),
        node: "busy".into(),
        tenant: "etl".into(),
        statement: Some(digest(SCAN)),
        outline: SCAN.into(),
        delayed: 820,
        refused: 0,
        others_p99_ms: Some(1.008),
    };
    assert_eq!(night.logged, [expected]);
    assert_eq!(night.report(0, 2 * THREE).stretches, night.logged);
    assert_eq!(night.report(THREE + 60, THREE + 120).stretches, []);
}

#[test]
fn a_report_covers_the_minutes_that_it_is_asked_for_and_holds_no_value() {
    let night = night();
    let minute = night.report(THREE, THREE + 60);
    let etl = &minute.tenants.0["etl"];
    assert_eq!((etl.total.requests, etl.total.peak_rate, etl.total.peak_at), (1000, 50.0, THREE));
    assert_eq!((etl.tables["shop.orders"].node_seconds, etl.held["node_window"].seconds), (20.0, 10));
    let all = night.report(0, 2 * THREE);
    assert_eq!(all.tenants.0["web"].total.requests, 500 * HOUR);
    let stored = serde_json::to_string(night.recorder.unsaved()).unwrap();
    assert!(stored.contains("WHERE k = ?") && !stored.contains("secret"));
}

#[test]
fn keyspaces_that_are_customers_are_not_recorded() {
    let mut proxy = Proxy::default();
    proxy.send("web", SCAN, 1, 1000);
    proxy.send("saas", "SELECT v FROM acme.carts WHERE k = 1", 1, 1000);
    proxy.send("saas", "USE acme", 1, 1000);
    proxy.hold("saas", "node", Limit::Rate(Scope::Tenant), 1);
    proxy.activity.hides_keyspaces.insert("saas".into());
    proxy.tick(0);
    let stored = serde_json::to_string(proxy.recorder.unsaved()).unwrap();
    assert!(stored.contains("*.carts") && stored.contains(SCAN) && !stored.contains("acme"), "{stored}");
}

#[test]
fn a_tenants_own_limit_is_blamed_on_it_and_a_pause_ends_the_stretch() {
    let mut proxy = Proxy::default();
    for at in 0..30 {
        proxy.send("web", READ, 500, 1000);
        if [0, 3, 10].contains(&at) {
            proxy.hold("etl", "node", Limit::Rate(Scope::Tenant), 1);
        }
        proxy.tick(at);
    }
    let logged: Vec<_> = proxy.logged.iter().map(|it| (&*it.tenant, it.began, it.ended)).collect();
    assert_eq!(logged, [("etl", 0, 3), ("etl", 10, 10)]);
}

#[test]
fn an_hour_stays_small_whatever_is_sent_and_loses_no_use_and_no_heavy_statement() {
    let mut proxy = Proxy::default();
    for at in (0..HOUR).step_by(300) {
        for number in 0..1500 {
            let tenant = format!("tenant-{at}-{number}");
            proxy.send(
                &tenant,
                &format!("SELECT c{at}_{number} FROM k.t{number} WHERE k = 1"),
                1,
                100 + number,
            );
            proxy.hold(&tenant, "node", Limit::Rate(Scope::Tenant), 1);
        }
        proxy.send("etl", SCAN, 1, 50_000);
        proxy.tick(at);
    }
    let report = proxy.report(0, HOUR);
    assert_eq!(report.tenants.0.values().map(|tenant| tenant.total.requests).sum::<u64>(), 12 * 1501);
    assert_eq!(report.tenants.0["etl"].statements[&digest(SCAN)].requests, 12);
    assert!(report.tenants.0.contains_key(&Arc::from(OTHERS)));
    let size = serde_json::to_vec(&proxy.recorder.unsaved()[&0]).unwrap().len();
    assert!(size < 900_000, "{size}");
}
