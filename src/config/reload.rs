//! Settings for a process that is running. What needs a restart has no effect until then, not even through the
//! settings that depend on it.

use std::{iter, path::Path};

use super::{
    Config, ConfigError, Published,
    document::{Source, Table},
    keys, policy, read_tables,
};
use crate::policy::{Limits, Policy};

#[derive(Clone, Debug, PartialEq)]
pub struct Reload {
    /// What the file says, with as much of its policy as can take effect.
    pub config: Config,
    pub needs_restart: Vec<String>,
}

impl Config {
    /// Reads the file again, for a process that started with these settings and now has the `current` policy.
    pub fn reload(
        &self,
        path: &Path,
        published: Option<&Published>,
        current: &Policy,
    ) -> Result<Reload, ConfigError> {
        read_tables(path, published, |top, clients| {
            let written = Self::read(top, clients)?;
            let mut needs_restart = self.needs_restart_for(&written);
            let policy = self.fit_policy(top, clients, current, &mut needs_restart)?;
            Ok(Reload { config: Self { policy, ..written }, needs_restart })
        })
    }

    /// These settings with another policy, as text.
    pub fn write_saved_policy(&self, policy: &Policy) -> String {
        Self { policy: policy.clone(), ..self.clone() }.to_string()
    }

    /// Reads the policy in what [`Self::write_saved_policy`] wrote, for a process that started with these settings.
    pub fn read_saved_policy(&self, text: &str) -> Result<Policy, ConfigError> {
        Source::File { name: "the saved policy", text }
            .read(|top| self.fit_policy(top, top, &self.policy, &mut Vec::new()))
    }

    /// Adds to `waiting` the settings that it leaves out.
    fn fit_policy(
        &self,
        top: &Table<'_>,
        clients: &Table<'_>,
        current: &Policy,
        waiting: &mut Vec<String>,
    ) -> Result<Policy, ConfigError> {
        let terms = self.fleet.as_ref().map(|fleet| fleet.terms).unwrap_or_default();
        let mut policy = policy::read(top, clients, Some(terms))?;
        policy.in_fleet = self.fleet.is_some();
        if !policy.in_fleet && drop_quotas(&mut policy) {
            waiting.push("fleet_rate".into());
        }
        policy.max_memory = current.max_memory;
        match policy::read_max_request_size(&top.section(&keys::GLOBAL)?, current.max_memory) {
            Ok(size) => policy.max_request_size = size,
            Err(_) => {
                policy.max_request_size = current.max_request_size;
                waiting.push("global.max_request_size".into());
            }
        }
        Ok(policy)
    }
}

/// With no store, a quota would stay at the share of a proxy that is cut off. Gives whether there was any.
fn drop_quotas(policy: &mut Policy) -> bool {
    let mut found = false;
    let tenants = policy.tenants.iter_mut().map(|tenant| &mut tenant.policy).chain([&mut policy.defaults]);
    for limits in iter::once(&mut policy.global).chain(tenants.map(|tenant| &mut tenant.limits)) {
        found |= limits.fleet_rate.take().is_some();
    }
    for rule in &mut policy.rules {
        found |= rule.limits.fleet_rate.take().is_some();
        if !rule.limits.meter_anything() {
            rule.limits = Limits::NONE;
            rule.on_limit = None;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> Config {
        Config::parse(&format!("cassandra.nodes = 'db'\n{text}"), "p.toml").unwrap()
    }

    /// Also checks that the policy can be saved.
    fn reload(running: &str, wanted: &str) -> (Policy, String) {
        let running = config(running);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("cassandra.nodes = 'db'\n{wanted}")).unwrap();
        let Reload { config, needs_restart } = running.reload(file.path(), None, &running.policy).unwrap();
        assert_eq!(
            running.read_saved_policy(&running.write_saved_policy(&config.policy)).as_ref(),
            Ok(&config.policy)
        );
        (config.policy, needs_restart.join(" "))
    }

    #[test]
    fn max_memory_changes_no_request_size_before_the_restart() {
        let unchanged = config("").policy;
        assert_eq!(reload("", "global.max_memory = '4MiB'"), (unchanged.clone(), "global.max_memory".into()));
        assert_eq!(
            reload("", "global = { max_memory = '1GiB', max_request_size = '200MiB' }"),
            (unchanged, "global.max_memory global.max_request_size".into())
        );
        assert_eq!(
            reload("", "global = { max_memory = '1GiB', max_request_size = '32MiB' }"),
            (config("global.max_request_size = '32MiB'").policy, "global.max_memory".into())
        );
    }

    #[test]
    #[cfg(feature = "fleet")]
    fn quotas_wait_for_the_fleet_that_they_need() {
        let wanted = "fleet.store = 'redis://a'\nglobal.fleet_rate = '1/s'\ndefaults.fleet_rate = '1/s'\n\
            tenants = [{ name = 't', rate = '5/s', fleet_rate = '2/s' }]\n\
            rules = [{ name = 'r', fleet_rate = '1/s', on_limit = 'queue', max_queue = 3 }]";
        let rest = "tenants = [{ name = 't', rate = '5/s' }]\nrules = [{ name = 'r', deny = false }]";
        assert_eq!(reload("", wanted), (config(rest).policy, "fleet fleet_rate".into()));
    }

    #[test]
    #[cfg(feature = "fleet")]
    fn quotas_change_on_the_terms_of_the_fleet_that_was_joined() {
        let joined = "fleet = { store = 'redis://a', expected_proxies = 3 }\n";
        let changed = "fleet = { store = 'redis://a', expected_proxies = 50, on_failure = 'closed' }\n";
        let quotas = "defaults.fleet_rate = '9/s'\ntenants = [{ name = 't', on_failure = 'open' }]";
        assert_eq!(
            reload(joined, &format!("{changed}{quotas}")),
            (config(&format!("{joined}{quotas}")).policy, "fleet".into())
        );
        assert_eq!(reload(joined, ""), (config(joined).policy, "fleet".into()));
    }
}
