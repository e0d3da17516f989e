//! A policy, indexed for use. It is built before the admission lock is taken.

use super::settings::{Policy, TenantPolicy};
use crate::hashing::HashMap;

#[derive(Debug)]
pub struct PolicyVersion {
    policy: Policy,
    /// Where each listed tenant is in the policy.
    listed: HashMap<String, usize>,
}

impl PolicyVersion {
    pub fn new(policy: Policy) -> Self {
        let listed =
            policy.tenants.iter().enumerate().map(|(at, tenant)| (tenant.name.clone(), at)).collect();
        Self { policy, listed }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn lists(&self, tenant: &str) -> bool {
        self.listed.contains_key(tenant)
    }

    pub fn tenant(&self, name: &str) -> &TenantPolicy {
        let listed = self.listed.get(name).and_then(|at| self.policy.tenants.get(*at));
        listed.map_or(&self.policy.defaults, |tenant| &tenant.policy)
    }
}
