//! Quotas that many proxies share.
//!
//! The store keeps a [`Pool`](crate::limit::pool::Pool) for each quota: one bucket that can go into debt, and what each proxy wants of it.
//! Each proxy holds a lease on a share, decides alone, and sends a [`Report`] that is answered by a [`Grant`].

mod lease;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub(super) use self::lease::Lease;
use super::{Admission, TenantId, meter::Meter, tables::Purpose};
use crate::{
    limit::pool::{Grant, Report},
    moment::Moment,
    policy::{KeyId, Rate, RuleId},
};

/// How often [`Admission::take_reports`] is to be called.
pub const PERIOD: Duration = Duration::from_millis(100);

pub const TENANT: &str = "tenant:";
pub const RULE: &str = "rule:";

/// Where a lease is kept.
#[derive(Clone, Copy, Debug)]
enum Holder {
    Global,
    Tenant(TenantId),
    Pen(KeyId),
}

/// A report, and the way back for its answer.
#[derive(Clone, Debug)]
pub struct Outgoing {
    holder: Holder,
    /// The quota's name in the store.
    pub name: String,
    pub report: Report,
    /// The tenant whose use it counts.
    pub tenant: Option<Arc<str>>,
    /// Its requests that have been sent since the last report, whether or not the bucket is told of them.
    pub used: u64,
    /// Whether the last report got no answer.
    pub is_retry: bool,
}

/// One lease, for the metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseReport {
    pub name: String,
    pub quota: Rate,
    pub admitted: u64,
    pub share: f64,
    pub is_failing: bool,
}

impl Admission {
    /// Visits each lease, with its tenant if it counts one's use, and a way to make its name.
    fn visit_leases(
        &mut self,
        mut visit: impl FnMut(Holder, &mut Lease, Option<&Arc<str>>, &dyn Fn() -> String),
    ) {
        if let Some(lease) = &mut self.global.meter.lease {
            visit(Holder::Global, lease, None, &|| "global".into());
        }
        for (id, tenant) in &mut self.tenants {
            if let Some(lease) = &mut tenant.gate.meter.lease {
                visit(Holder::Tenant(TenantId(id)), lease, Some(&tenant.name), &|| {
                    format!("{TENANT}{}", tenant.name)
                });
            }
        }
        for (&table, held) in &mut self.tables.by_number {
            if matches!(held.purpose, Purpose::Customers)
                || held.rule().is_some_and(|rule| rule.limits.fleet_rate.is_none())
            {
                continue;
            }
            for (key, pen) in held.pens.iter_mut() {
                let Some(lease) = &mut pen.meter.lease else { continue };
                let name = || match (&held.purpose, &pen.owner) {
                    (Purpose::Rule(rule), owner) => {
                        let kind = if let RuleId::Named(_) = rule.id { RULE } else { "limit:" };
                        format!("{}{kind}{}", if owner.is_some() { "observed:" } else { "" }, rule.id)
                    }
                    (Purpose::Tenants, Some(tenant)) => format!("observed:{TENANT}{tenant}"),
                    _ => "observed:global".into(),
                };
                if !matches!(held.purpose, Purpose::Retired) {
                    visit(Holder::Pen(KeyId { table, key }), lease, None, &name);
                }
            }
        }
    }

    /// The reports that are due. With `leaving`, every lease gives its share back.
    pub fn take_reports(&mut self, store_is_down: bool, leaving: bool, now: Moment) -> Vec<Outgoing> {
        let (mut reports, mut rng) = (Vec::new(), self.rng.fork());
        self.visit_leases(|holder, lease, tenant, name| {
            let is_retry = lease.is_failing();
            if let Some((report, used)) = lease.take_report(store_is_down, leaving, &mut rng, now) {
                reports.push(Outgoing {
                    holder,
                    name: name(),
                    report,
                    tenant: tenant.cloned(),
                    used,
                    is_retry,
                });
            }
        });
        reports
    }

    /// Takes the store's answer to a report, or notes that none came.
    pub fn note_grant(&mut self, sent: &Outgoing, grant: Option<Grant>, now: Moment) {
        let meter: Option<&mut Meter> = match sent.holder {
            Holder::Global => Some(&mut self.global.meter),
            Holder::Tenant(id) => self.tenants.get_mut(id.0).map(|tenant| &mut tenant.gate.meter),
            Holder::Pen(pen) => self.tables.pen(pen).map(|pen| &mut pen.meter),
        };
        if let Some(lease) = meter.and_then(|meter| meter.lease.as_mut()) {
            lease.note_grant(&sent.report, grant, now);
        }
    }

    pub fn lease_reports(&mut self) -> Vec<LeaseReport> {
        let mut reports = Vec::new();
        self.visit_leases(|_, lease, _, name| reports.extend(lease.describe(name)));
        reports
    }
}
