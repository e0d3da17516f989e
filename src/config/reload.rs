//! Settings for a process that is running. What needs a restart has no effect until then, not even through the
//! settings that depend on it.

use std::path::Path;

use super::{Config, Published, Result, document::Origin, file::File, parse, read_file, schema::TOP};
use crate::policy::{Policy, QuotaTerms};

#[derive(Clone, Debug, PartialEq)]
pub struct Reload {
    /// What the file says, with as much of its policy as can take effect.
    pub config: Config,
    pub needs_restart: Vec<String>,
}

impl Config {
    /// Reads the file again, for a process that started with these settings and now has the `current` policy.
    pub fn reload(&self, path: &Path, published: Option<&Published>, current: &Policy) -> Result<Reload> {
        let text = read_file(path)?;
        let read = || parse(Origin::File(&path.to_string_lossy()), &text, published);
        let mut needs_restart = self.needs_restart_for(&read()?.resolve()?);
        let mut file = read()?;
        needs_restart.extend(self.drop_what_needs_restart(&mut file, current));
        Ok(Reload { config: file.resolve_in_fleet(self.quota_terms())?, needs_restart })
    }

    /// Reads the policy in printed settings, for a process that started with these.
    pub fn read_saved_policy(&self, text: &str) -> Result<Policy> {
        let mut file = parse(Origin::File("the saved policy"), text, None)?;
        self.drop_what_needs_restart(&mut file, &self.policy);
        file.resolve_policy(self.quota_terms())
    }

    /// The settings that differ in `other` and that a reload does not change.
    pub fn needs_restart_for(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|config| config.printed.parse().map(toml::Value::Table).ok());
        let find = |top: &Option<toml::Value>, path: &str| {
            path.split('.').try_fold(top.as_ref()?, |at, key| at.get(key)).cloned()
        };
        TOP.restart_paths().into_iter().filter(|path| find(&ours, path) != find(&theirs, path)).collect()
    }

    fn quota_terms(&self) -> Option<QuotaTerms> {
        self.fleet.as_ref().map(|fleet| fleet.terms)
    }

    /// Takes out of the file's policy what depends on a restart, and names it.
    fn drop_what_needs_restart(&self, file: &mut File, current: &Policy) -> Vec<String> {
        let mut waiting = Vec::new();
        // With no store, a quota would stay at the share of a proxy that is cut off.
        if self.fleet.is_none() && file.drop_quotas() {
            waiting.push("fleet_rate".into());
        }
        let global = &mut file.global;
        global.max_memory.set(Some(current.max_memory));
        if global.resolve_request_size(current.max_memory).is_err() {
            global.max_request_size.set(Some(current.max_request_size));
            waiting.push(global.max_request_size.location.path.clone());
        }
        waiting
    }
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
        assert_eq!(running.read_saved_policy(&config.to_string()).as_ref(), Ok(&config.policy));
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
