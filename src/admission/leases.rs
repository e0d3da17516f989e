//! Finds this proxy's leases on quotas that a fleet shares, and names them as the store knows them.

use std::sync::Arc;

use super::{
    ids::TenantId,
    keyed::{KeyedLimits, Purpose},
    registry::Registry,
};
use crate::{
    limit::{Lease, pool::Report},
    policy::{KeyId, RuleId},
    queue::Slice,
};

/// What the names of quotas start with, in the store.
pub const TENANT_QUOTA: &str = "tenant:";
pub const RULE_QUOTA: &str = "rule:";

/// Where a lease is kept.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Global,
    Tenant(TenantId),
    Key(KeyId),
}

/// A report, and the way back for its answer.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub(super) holder: Holder,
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

/// Visits each lease, with its tenant if it counts one's use, and a way to make its name.
pub(super) fn visit(
    registry: &mut Registry,
    keyed: &mut KeyedLimits,
    slice: &mut Slice,
    mut visit: impl FnMut(Holder, &mut Lease, Option<&Arc<str>>, &dyn Fn() -> String),
) {
    if let Some(lease) = registry.global.limiter.lease_mut().filter(|_| !slice.of(1).is_empty()) {
        visit(Holder::Global, lease, None, &|| "global".into());
    }
    for id in registry.tenants.ids(slice) {
        let tenant = &mut registry.tenants[id];
        if let Some(lease) = tenant.limits.limiter.lease_mut() {
            visit(Holder::Tenant(id), lease, Some(&tenant.name), &|| {
                format!("{TENANT_QUOTA}{}", tenant.name)
            });
        }
    }
    let has_quota = |purpose: &Purpose| match purpose {
        Purpose::Tenants | Purpose::Global(_) => true,
        Purpose::Rule(rule, _) => rule.limits.fleet_rate.is_some(),
        Purpose::Customers | Purpose::Runaways | Purpose::Shares | Purpose::Retired => false,
    };
    keyed.visit(slice, has_quota, |id, purpose, key| {
        if let Some(lease) = key.limiter.lease_mut() {
            visit(Holder::Key(id), lease, None, &|| name(purpose, key.value.observed_for.as_deref()));
        }
    });
}

fn name(purpose: &Purpose, observed_for: Option<&str>) -> String {
    match (purpose, observed_for) {
        (Purpose::Rule(rule, _), _) => {
            let kind = if let RuleId::Named(_) = rule.id { RULE_QUOTA } else { "limit:" };
            format!("{}{kind}{}", if observed_for.is_some() { "observed:" } else { "" }, rule.id)
        }
        (Purpose::Tenants, Some(tenant)) => format!("observed:{TENANT_QUOTA}{tenant}"),
        _ => "observed:global".into(),
    }
}

/// `None` if the lease is gone. One that has taken its place knows that the answer is not for it.
pub(super) fn find<'a>(
    registry: &'a mut Registry,
    keyed: &'a mut KeyedLimits,
    holder: Holder,
) -> Option<&'a mut Lease> {
    match holder {
        Holder::Global => registry.global.limiter.lease_mut(),
        Holder::Tenant(id) => registry.tenants.find(id)?.limits.limiter.lease_mut(),
        Holder::Key(id) => keyed.find(id)?.limiter.lease_mut(),
    }
}
