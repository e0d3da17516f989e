//! A policy, indexed for use. It is built before the admission lock is taken.

use super::{
    identity::{Identity, UNKNOWN_TENANT, printable, spellings},
    settings::{Policy, TenantPolicy},
};
use crate::hashing::HashMap;

#[derive(Debug)]
pub struct PolicyVersion {
    policy: Policy,
    /// Where each listed tenant is in the policy.
    listed: HashMap<String, usize>,
    /// Where those are that a connection can fit only if it has this name, and where the others are.
    by_name: HashMap<String, Vec<usize>>,
    by_pattern: Vec<usize>,
}

impl PolicyVersion {
    pub fn new(policy: Policy) -> Self {
        let listed =
            policy.tenants.iter().enumerate().map(|(at, tenant)| (tenant.name.clone(), at)).collect();
        let (mut by_name, mut by_pattern) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for (at, tenant) in policy.tenants.iter().enumerate() {
            match tenant.matcher.as_ref().map_or(Some(vec![tenant.name.clone()]), |its| its.literal_names()) {
                Some(names) => names.into_iter().for_each(|name| by_name.entry(name).or_default().push(at)),
                None => by_pattern.push(at),
            }
        }
        Self { policy, listed, by_name, by_pattern }
    }

    /// The name of a connection's tenant: the first listed one that fits, else the one that `identify_by` gives it.
    pub fn tenant_of(&self, identity: &Identity) -> String {
        let own = identity.own_name(&self.policy.identify_by);
        let own_spellings: Vec<_> = own.iter().flat_map(|(_, name)| spellings(name)).collect();
        let fits = |at: &&usize| {
            self.policy.tenants.get(**at).is_some_and(|tenant| match &tenant.matcher {
                Some(matcher) => matcher.fits(identity),
                None => own_spellings.contains(&tenant.name),
            })
        };
        let names = identity.names().flat_map(|name| spellings(name)).chain(own_spellings.iter().cloned());
        let candidates = names.filter_map(|name| self.by_name.get(&name)).chain([&self.by_pattern]);
        let first = candidates.filter_map(|places| places.iter().find(fits)).min();
        match (first.and_then(|at| self.policy.tenants.get(*at)), own) {
            (Some(tenant), _) => tenant.name.clone(),
            (None, None) => UNKNOWN_TENANT.into(),
            // Sharing a name with a listed tenant that it does not fit must not give it that one's limits.
            (None, Some((source, name))) if own_spellings.iter().any(|name| self.lists(name)) => {
                format!("({source}) {}", printable(&name))
            }
            (None, Some((_, name))) => printable(&name),
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn the_first_tenant_that_fits_is_found_whether_by_a_name_or_by_a_pattern() {
        let tenants = "[[tenants]]\nname = 'one'\nmatch = { user = 'ann', application = 'shop' }\n\
                       [[tenants]]\nname = 'two'\nmatch.user = 'b*'\n\
                       [[tenants]]\nname = 'three'\nmatch.user = ['ann', 'bob', 'a%28b']\n\
                       [[tenants]]\nname = 'eve'";
        let config = Config::parse(&format!("cassandra.nodes = 'db'\n{tenants}"), "test").unwrap();
        let version = PolicyVersion::new(config.policy);
        let names = [("ann", "shop"), ("ann", "etl"), ("bob", ""), ("a(b", ""), ("eve", ""), ("two", "")]
            .map(|(user, application)| {
                let (user, application) = (Some(user.into()), Some(application.into()));
                version.tenant_of(&Identity {
                    user,
                    application,
                    address: [127, 0, 0, 1].into(),
                    certificate: vec![],
                })
            });
        assert_eq!(names, ["one", "three", "two", "three", "eve", "(user) two"]);
    }
}
