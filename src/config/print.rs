//! The settings in force, as a file. Every tenant is written in full, so nothing depends on inheritance.

use std::{
    fmt::{self, Display, Formatter},
    path::Path,
    time::Duration,
};

use super::{
    Config,
    fleet::{Etcd, Fleet, Remote},
    units::{NONE, UNLIMITED},
    variables,
    words::{StrategyName, Word},
};
use crate::{
    policy::{Canary, Limits, Matcher, Policy, Priority, Rule, RuleMatcher, Size, Strategy, TenantPolicy},
    tls,
    topology::settings::{Mode, Settings},
};

impl Display for Config {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            threads,
            admin_listen,
            token_file,
            admin_tls,
            log,
            traces,
            shutdown,
            tls,
            node_tls,
            state_dir,
            fleet,
            etcd,
            topology,
            timeouts,
            policy,
        } = self;
        writeln!(f, "listen = {}", quoted(topology.listen))?;
        if let Some(address) = topology.advertise_address {
            writeln!(f, "advertise_address = {}", quoted(address))?;
        }
        if let Some(port) = topology.advertise_port {
            writeln!(f, "advertise_port = {port}")?;
        }
        if !topology.proxy_protocol_from.is_empty() {
            writeln!(f, "proxy_protocol_from = {}", list(&topology.proxy_protocol_from))?;
        }
        writeln!(f, "threads = {threads}")?;
        writeln!(f, "mode = {}", quoted(policy.mode.word()))?;
        writeln!(f, "identify_by = {}", list(policy.identify_by.iter().map(|by| by.word())))?;
        write_path(f, "state_dir", state_dir.as_deref())?;
        write_cassandra(f, topology)?;
        if let Some(tls) = node_tls {
            write_client_tls(f, "cassandra", tls)?;
            tls.server_name
                .iter()
                .try_for_each(|name| writeln!(f, "server_name = {}", quoted(name.to_str())))?;
            writeln!(f, "verify = {}", quoted(tls.verify.word()))?;
        }
        if let Some(tls) = tls {
            writeln!(f, "\n[tls]")?;
            write_keys(f, Some(&tls.keys))?;
            write_authorities(f, "client_", tls.client_authorities.as_ref())?;
            writeln!(f, "optional = {}", tls.optional)?;
        }

        writeln!(f, "\n[admin]\nlisten = {}", quoted(admin_listen))?;
        write_path(f, "token_file", token_file.as_deref())?;
        if let Some(tls) = admin_tls {
            writeln!(f, "\n[admin.tls]")?;
            write_keys(f, Some(&tls.keys))?;
        }
        writeln!(f, "\n[log]\nlevel = {}\nformat = {}", quoted(log.level.word()), quoted(log.format.word()))?;
        writeln!(f, "decisions = {}", or_none(log.decisions.map(quoted)))?;
        if let Some(traces) = traces {
            writeln!(
                f,
                "\n[traces]\nendpoint = {}\nsample = \"{}%\"",
                quoted(&traces.endpoint),
                traces.sample
            )?;
        }
        writeln!(
            f,
            "\n[shutdown]\ngrace = {}\ndrain = {}",
            duration(shutdown.grace),
            duration(shutdown.drain)
        )?;

        writeln!(f, "\n[timeouts]")?;
        writeln!(f, "connect = {}", duration(timeouts.connect))?;
        writeln!(f, "handshake = {}", duration(timeouts.handshake))?;
        writeln!(f, "message = {}", duration(timeouts.message))?;
        writeln!(f, "answer = {}", duration(timeouts.answer))?;
        fleet.iter().try_for_each(|fleet| write_fleet(f, fleet))?;
        if let Some(Etcd { remote, prefix }) = etcd {
            writeln!(f, "\n[etcd]\nprefix = {}", quoted(prefix))?;
            write_remote(f, "etcd", "endpoints", remote)?;
        }
        write_policy(f, policy)
    }
}

fn write_cassandra(f: &mut Formatter<'_>, topology: &Settings) -> fmt::Result {
    writeln!(f, "\n[cassandra]")?;
    writeln!(f, "nodes = {}", list(&topology.contacts))?;
    writeln!(f, "topology = {}", quoted(topology.mode.word()))?;
    match topology.mode {
        Mode::Sidecar => writeln!(f, "local_range = {}", quoted(topology.local_range))?,
        Mode::Gateway => writeln!(f, "discover = {}", topology.discover)?,
        Mode::Colocated => {
            writeln!(f, "redirect = {}\ntransparent = {}", topology.redirect, topology.transparent)?
        }
    }
    if let Some(datacenter) = &topology.local_datacenter {
        writeln!(f, "local_datacenter = {}", quoted(datacenter))?;
    }
    Ok(())
}

fn write_client_tls(f: &mut Formatter<'_>, section: &str, tls: &tls::Client) -> fmt::Result {
    writeln!(f, "\n[{section}.tls]")?;
    write_authorities(f, "", tls.authorities.as_ref())?;
    write_keys(f, tls.keys.as_ref())
}

fn write_fleet(f: &mut Formatter<'_>, Fleet { name, store, terms, max_spool_size }: &Fleet) -> fmt::Result {
    writeln!(f, "\n[fleet]\nname = {}\non_failure = {}", quoted(name), quoted(terms.on_failure.word()))?;
    writeln!(
        f,
        "expected_proxies = {}\nreserve_for = {}",
        terms.expected_proxies,
        duration(terms.reserve_for)
    )?;
    writeln!(f, "max_spool_size = {}", size(*max_spool_size))?;
    store.iter().try_for_each(|store| write_remote(f, "fleet", "store", store))
}

fn write_remote(f: &mut Formatter<'_>, section: &str, key: &str, remote: &Remote) -> fmt::Result {
    writeln!(f, "{key} = {}", list(&remote.urls))?;
    remote.user.iter().try_for_each(|user| writeln!(f, "user = {}", quoted(user)))?;
    write_path(f, "password_file", remote.password_file.as_deref())?;
    remote.tls.iter().try_for_each(|tls| write_client_tls(f, section, tls))
}

fn write_keys(f: &mut Formatter<'_>, keys: Option<&tls::KeyFiles>) -> fmt::Result {
    match keys {
        Some(tls::KeyFiles::Pem { cert_file, key_file, key_password }) => {
            write_path(f, "cert_file", Some(cert_file))?;
            write_path(f, "key_file", Some(key_file))?;
            write_password(f, "key", key_password.as_ref())
        }
        Some(tls::KeyFiles::Keystore { store, alias, key_password }) => {
            write_path(f, "keystore", Some(&store.path))?;
            write_password(f, "keystore", store.password.as_ref())?;
            alias.iter().try_for_each(|alias| writeln!(f, "keystore_alias = {}", quoted(alias)))?;
            write_password(f, "key", key_password.as_ref())
        }
        None => Ok(()),
    }
}

fn write_authorities(f: &mut Formatter<'_>, prefix: &str, trusted: Option<&tls::Authorities>) -> fmt::Result {
    match trusted {
        Some(tls::Authorities::Pem(path)) => write_path(f, &format!("{prefix}ca_file"), Some(path)),
        Some(tls::Authorities::Truststore(store)) => {
            write_path(f, &format!("{prefix}truststore"), Some(&store.path))?;
            write_password(f, "truststore", store.password.as_ref())
        }
        None => Ok(()),
    }
}

fn write_password(f: &mut Formatter<'_>, of: &str, password: Option<&tls::Password>) -> fmt::Result {
    match password {
        Some(tls::Password::File(path)) => write_path(f, &format!("{of}_password_file"), Some(path)),
        Some(tls::Password::Variable(name)) => writeln!(f, "{of}_password_env = {}", quoted(name)),
        None => Ok(()),
    }
}

fn write_path(f: &mut Formatter<'_>, key: &str, path: Option<&Path>) -> fmt::Result {
    path.map_or(Ok(()), |path| writeln!(f, "{key} = {}", quoted(path.display())))
}

fn write_policy(f: &mut Formatter<'_>, policy: &Policy) -> fmt::Result {
    writeln!(f, "\n[observe]\nwarn_every = {}", or_none(policy.warn_every.map(duration)))?;
    let Canary { connections, duration: lasts, max_refused } = policy.canary;
    writeln!(
        f,
        "\n[canary]\nconnections = {}",
        or_none(connections.map(|percent| format!("\"{percent}%\"")))
    )?;
    writeln!(f, "duration = {}\nmax_refused = \"{max_refused}%\"", duration(lasts))?;
    write_protection(f, policy)?;
    writeln!(f, "\n[global]")?;
    write_limits(f, &policy.global, policy.in_fleet)?;
    writeln!(f, "max_memory = {}", size(policy.max_memory))?;
    writeln!(f, "max_tenants = {}", policy.max_tenants)?;
    writeln!(f, "max_request_size = {}", size(policy.max_request_size))?;
    writeln!(f, "max_logins_in_flight = {}", limit(policy.max_logins_in_flight))?;

    writeln!(f, "\n[defaults]")?;
    write_tenant_policy(f, &policy.defaults, policy.in_fleet)?;

    for tenant in &policy.tenants {
        writeln!(f, "\n[[tenants]]\nname = {}", quoted(&tenant.name))?;
        if let Some(Matcher { user, application, address, certificate }) = &tenant.matcher {
            write_match(
                f,
                [
                    listed("user", user),
                    listed("application", application),
                    listed("address", address),
                    listed("certificate", certificate),
                ],
            )?;
        }
        write_tenant_policy(f, &tenant.policy, policy.in_fleet)?;
    }
    policy.rules.iter().try_for_each(|rule| write_rule(f, rule))
}

fn write_protection(
    f: &mut Formatter<'_>,
    Policy { adaptive, breaker, shedding, max_queues, .. }: &Policy,
) -> fmt::Result {
    writeln!(f, "\n[adaptive]\nenabled = {}", adaptive.enabled)?;
    if let Some(floor) = adaptive.min_in_flight {
        writeln!(f, "min_in_flight = {floor}")?;
    }
    writeln!(f, "allowed_delay = {}", duration(adaptive.allowed_delay))?;
    writeln!(f, "target_p99 = {}", or_none(adaptive.target_p99.map(duration)))?;

    writeln!(f, "\n[breaker]\nenabled = {}", breaker.enabled)?;
    writeln!(f, "min_failures = {}", breaker.min_failures)?;
    writeln!(f, "failing_for = {}", duration(breaker.failing_for))?;
    writeln!(f, "open_for = {}", duration(breaker.open_for))?;
    writeln!(f, "ramp_up = {}", duration(breaker.ramp_up))?;

    writeln!(f, "\n[shedding]\nenabled = {}", shedding.enabled)?;
    for priority in Priority::ALL.0 {
        writeln!(f, "{} = \"{}%\"", priority.name(), shedding.above[priority])?;
    }
    writeln!(f, "\n[priorities]")?;
    for priority in Priority::ALL.0 {
        writeln!(f, "{} = {{ max_queue = {} }}", priority.name(), limit(max_queues[priority]))?;
    }
    Ok(())
}

fn write_tenant_policy(f: &mut Formatter<'_>, policy: &TenantPolicy, in_fleet: bool) -> fmt::Result {
    writeln!(f, "mode = {}", quoted(policy.mode.word()))?;
    writeln!(f, "weight = {}", policy.weight)?;
    writeln!(f, "priority = {}", quoted(policy.priority.word()))?;
    writeln!(f, "on_limit = {}", quoted(policy.on_limit.word()))?;
    writeln!(f, "max_wait = {}", policy.max_wait.map_or(quoted("auto"), duration))?;
    writeln!(f, "pause_early = {}", policy.pause_early)?;
    writeln!(f, "ramp_up = {}", or_none(policy.ramp_up.map(duration)))?;
    write_limits(f, &policy.limits, in_fleet)?;
    writeln!(f, "split_by = {}", or_none(policy.split_by.as_ref().map(quoted)))?;
    if policy.split_by.is_some() || policy.each != Limits::default() {
        writeln!(f, "each = {{ {} }}", set_limits(&policy.each).collect::<Vec<_>>().join(", "))?;
    }
    Ok(())
}

fn write_rule(f: &mut Formatter<'_>, rule: &Rule) -> fmt::Result {
    writeln!(f, "\n[[rules]]\nname = {}", quoted(rule.id))?;
    let RuleMatcher { tenant, keyspace, table, kind, statement, allow_filtering, .. } = &rule.matcher;
    write_match(
        f,
        [
            listed("tenant", tenant),
            listed("keyspace", keyspace),
            listed("table", table.iter().map(|(keyspace, table)| format!("{keyspace}.{table}"))),
            listed("kind", kind.iter().map(|kind| kind.word())),
            listed("statement", statement),
            allow_filtering.map(|wanted| format!("allow_filtering = {wanted}")),
        ],
    )?;
    rule.mode.iter().try_for_each(|mode| writeln!(f, "mode = {}", quoted(mode.word())))?;
    if rule.has_limits() {
        writeln!(f, "per = {}", quoted(rule.per.word()))?;
    }
    set_limits(&rule.limits).try_for_each(|line| writeln!(f, "{line}"))?;
    rule.on_limit.iter().try_for_each(|on_limit| writeln!(f, "on_limit = {}", quoted(on_limit.word())))?;
    rule.priority.iter().try_for_each(|priority| writeln!(f, "priority = {}", quoted(priority.word())))?;
    writeln!(f, "deny = {}", rule.deny)
}

fn write_match<const N: usize>(f: &mut Formatter<'_>, keys: [Option<String>; N]) -> fmt::Result {
    let keys: Vec<_> = keys.into_iter().flatten().collect();
    if keys.is_empty() { Ok(()) } else { writeln!(f, "match = {{ {} }}", keys.join(", ")) }
}

fn write_limits(f: &mut Formatter<'_>, limits: &Limits, in_fleet: bool) -> fmt::Result {
    let mut keys = limit_keys(limits).filter(|(key, _)| in_fleet || *key != "fleet_rate");
    keys.try_for_each(|(key, value)| writeln!(f, "{key} = {}", limit(value)))
}

/// The lines for those that are not unlimited.
fn set_limits(limits: &Limits) -> impl Iterator<Item = String> {
    limit_keys(limits).filter_map(|(key, value)| Some(format!("{key} = {}", value?)))
}

fn limit_keys(limits: &Limits) -> impl Iterator<Item = (&'static str, Option<String>)> {
    let mut keys = vec![("rate", limits.rate.map(|limit| quoted(limit.rate)))];
    if let Some(strategy) = limits.rate.map(|limit| limit.strategy) {
        keys.push(("strategy", Some(quoted(StrategyName::from(strategy).word()))));
        if let Strategy::TokenBucket { burst } = strategy {
            keys.push(("burst", Some(burst.to_string())));
        }
    }
    keys.push(("fleet_rate", limits.fleet_rate.map(|quota| quoted(quota.rate))));
    keys.extend(limits.fleet_rate.map(|quota| ("on_failure", Some(quoted(quota.terms.on_failure.word())))));
    let count = |limit: Option<u64>| limit.map(|count| count.to_string());
    keys.into_iter().chain([
        (
            "bandwidth",
            limits.bandwidth.map(|rate| quoted(format!("{}/{}", Size(rate.count.get()), rate.per))),
        ),
        ("max_in_flight", count(limits.max_in_flight)),
        ("max_bytes_in_flight", limits.max_bytes_in_flight.map(size)),
        ("max_connections", count(limits.max_connections)),
        ("max_queue", count(limits.max_queue)),
        ("max_queue_bytes", limits.max_queue_bytes.map(size)),
    ])
}

/// `None` if there are no items.
fn listed(key: &str, items: impl IntoIterator<Item: Display>) -> Option<String> {
    let mut items = items.into_iter().peekable();
    items.peek().is_some().then(|| format!("{key} = {}", list(items)))
}

fn or_none(value: Option<String>) -> String {
    value.unwrap_or_else(|| quoted(NONE))
}

fn quoted(text: impl Display) -> String {
    toml::Value::from(variables::escape(&text.to_string())).to_string()
}

fn list(items: impl IntoIterator<Item: Display>) -> String {
    format!("[{}]", items.into_iter().map(quoted).collect::<Vec<_>>().join(", "))
}

fn limit(value: Option<impl Display>) -> String {
    value.map_or_else(|| quoted(UNLIMITED), |value| value.to_string())
}

fn size(bytes: u64) -> String {
    quoted(Size(bytes))
}

fn duration(duration: Duration) -> String {
    quoted(humantime::format_duration(duration))
}
