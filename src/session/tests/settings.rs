//! Random settings.

use fastrand::Rng;

use crate::{
    config::{Config, temporary},
    policy::{QuotaTerms, Rule, Subject, TemporaryLimit},
};

pub(super) const RATE: f64 = 700.0;
pub(super) const TENANT_IN_FLIGHT: u64 = 3;

/// The limits that stay through a run's reloads, so that it can be held to them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Promises {
    pub in_flight: u64,
    pub has_rate: bool,
    pub limits_tenants: bool,
    /// Whether it has few other limits, so that most requests meet none.
    is_roomy: bool,
}

impl Promises {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let is_roomy = rng.u8(..4) == 0;
        let in_flight = rng.u64(1..30) * if is_roomy { 5 } else { 1 };
        Self { in_flight, has_rate: rng.bool(), limits_tenants: !is_roomy && rng.bool(), is_roomy }
    }

    pub(super) fn config(self, rng: &mut Rng) -> Config {
        let on_limit = rng.choice(["backpressure", "queue", "reject"]).unwrap();
        let mut some = |lines: &[&'static str]| {
            let odds = if self.is_roomy { 12 } else { 2 };
            lines.iter().copied().filter(|_| rng.u8(..odds) == 0).collect::<Vec<_>>().join("\n")
        };
        let limits = [
            "bandwidth = '4MiB/s'",
            "max_bytes_in_flight = '100KiB'",
            "max_queue = 5",
            "max_queue_bytes = '64KiB'",
        ];
        let (global, tenant) = (some(&limits), some(&limits));
        let more =
            some(&["rate = '500/s'", "max_wait = '20ms'", "preset = 'batch'", "split_by = 'keyspace'"]);
        let ramp = if more.contains("rate") { some(&["ramp_up = '100ms'"]) } else { String::new() };
        let each = some(&["each.rate = '400/s'", "each.max_in_flight = 2", "each.max_queue = 3"]);
        let each = if more.contains("split_by") { each } else { String::new() };
        let rest = some(&[
            "[shedding]\nenabled = true",
            "[breaker]\nfailing_for = '10ms'\nopen_for = '20ms'\nramp_up = '50ms'",
            "[priorities.background]\nmax_queue = 4",
            "[[tenants]]\nname = '127.0.0.1'\npriority = 'critical'",
            "[[tenants]]\nname = '127.0.0.2'\npriority = 'background'\nweight = 3",
            "[[rules]]\nname = 'scans'\nmatch.kind = 'scan'\npriority = 'background'\nmax_in_flight = 2",
            "[[rules]]\nname = 'hot'\nper = 'partition'\nrate = '200/s'\nmax_queue = 4",
            "[[rules]]\nname = 'writes'\nmatch.kind = 'write'\npriority = 'critical'\nper = 'tenant'\nbandwidth = '2MiB/s'",
            "[[rules]]\nname = 'tables'\nper = 'table'\nmax_in_flight = 4\non_limit = 'reject'",
            "[[rules]]\nname = 'merged'\ncoalesce = true",
            "[[rules]]\nname = 'share'\nmatch.kind = 'read'\nmax_share = '50%'",
            "[[rules]]\nname = 'planned'\nmode = 'observe'\nrate = '100/s'\nmax_in_flight = 1",
        ]);
        // In a canary a tenant has two budgets, and other names move connections to other tenants.
        let (top, promised) = match self.limits_tenants {
            true => (String::new(), format!("max_in_flight = {TENANT_IN_FLIGHT}")),
            false => (some(&["canary.connections = '50%'", "identify_by = 'user'"]), String::new()),
        };
        let rate = if self.has_rate { format!("rate = '{RATE}/s'") } else { String::new() };
        let text = format!(
            "{top}\ntimeouts.answer = '500ms'\n[cassandra]\nnodes = ['127.0.0.1']\n\
             [global]\nmax_in_flight = {}\n{rate}\n{global}\n\
             [defaults]\non_limit = '{on_limit}'\n{promised}\n{tenant}\n{more}\n{ramp}\n{each}\n{rest}",
            self.in_flight
        );
        Config::parse(&text, "test.toml").unwrap()
    }
}

/// One of three, so that some are set twice.
pub(super) fn temporary_limit(rng: &mut Rng) -> (TemporaryLimit, Rule) {
    let digit = rng.u8(..3);
    let limit = TemporaryLimit {
        id: format!("0000000{digit}"),
        on: Subject { table: Some(format!("ks{digit}.t")), ..Subject::default() },
        rate: rng.bool().then(|| "100/s".into()),
        max_in_flight: Some(rng.u64(1..4)),
        seconds: 1,
        ..TemporaryLimit::default()
    };
    let rule = temporary::rule(&limit, QuotaTerms::default()).unwrap();
    (limit, rule)
}
