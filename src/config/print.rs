//! The settings in force, as a file. Every tenant is written in full, so nothing depends on inheritance.

use std::{
    fmt::{self, Display, Formatter},
    time::Duration,
};

use super::{
    Config,
    units::UNLIMITED,
    words::{StrategyName, Word},
};
use crate::{
    admission::policy::{Limits, Matcher, Policy, Size, Strategy, TenantPolicy},
    topology::settings::{Mode, Settings},
};

impl Display for Config {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { threads, admin_listen, log, topology, timeouts, policy } = self;
        writeln!(f, "listen = {}", quoted(topology.listen))?;
        if let Some(address) = topology.advertise_address {
            writeln!(f, "advertise_address = {}", quoted(address))?;
        }
        if let Some(port) = topology.advertise_port {
            writeln!(f, "advertise_port = {port}")?;
        }
        writeln!(f, "threads = {threads}")?;
        writeln!(f, "identify_by = {}", list(policy.identify_by.iter().map(|by| by.word())))?;
        write_cassandra(f, topology)?;

        writeln!(f, "\n[admin]\nlisten = {}", quoted(admin_listen))?;
        writeln!(f, "\n[log]\nlevel = {}\nformat = {}", quoted(log.level.word()), quoted(log.format.word()))?;

        writeln!(f, "\n[timeouts]")?;
        writeln!(f, "connect = {}", duration(timeouts.connect))?;
        writeln!(f, "handshake = {}", duration(timeouts.handshake))?;
        writeln!(f, "message = {}", duration(timeouts.message))?;
        writeln!(f, "answer = {}", duration(timeouts.answer))?;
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
        Mode::Colocated => {}
    }
    if let Some(datacenter) = &topology.local_datacenter {
        writeln!(f, "local_datacenter = {}", quoted(datacenter))?;
    }
    Ok(())
}

fn write_policy(f: &mut Formatter<'_>, policy: &Policy) -> fmt::Result {
    writeln!(f, "\n[adaptive]")?;
    writeln!(f, "enabled = {}", policy.adaptive.enabled)?;
    writeln!(f, "min_in_flight = {}", policy.adaptive.min_in_flight)?;
    writeln!(f, "allowed_delay = {}", duration(policy.adaptive.allowed_delay))?;

    writeln!(f, "\n[global]")?;
    write_limits(f, &policy.global)?;
    writeln!(f, "max_memory = {}", size(policy.max_memory))?;
    writeln!(f, "max_tenants = {}", policy.max_tenants)?;
    writeln!(f, "max_request_size = {}", size(policy.max_request_size))?;

    writeln!(f, "\n[defaults]")?;
    write_tenant_policy(f, &policy.defaults)?;

    for tenant in &policy.tenants {
        writeln!(f, "\n[[tenants]]\nname = {}", quoted(&tenant.name))?;
        if let Some(matcher) = &tenant.matcher {
            write_matcher(f, matcher)?;
        }
        write_tenant_policy(f, &tenant.policy)?;
    }
    Ok(())
}

fn write_matcher(f: &mut Formatter<'_>, Matcher { user, application, address }: &Matcher) -> fmt::Result {
    let keys = [
        (!user.is_empty()).then(|| format!("user = {}", list(user))),
        (!application.is_empty()).then(|| format!("application = {}", list(application))),
        (!address.is_empty()).then(|| format!("address = {}", list(address))),
    ];
    writeln!(f, "match = {{ {} }}", keys.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn write_tenant_policy(f: &mut Formatter<'_>, policy: &TenantPolicy) -> fmt::Result {
    writeln!(f, "weight = {}", policy.weight)?;
    writeln!(f, "on_limit = {}", quoted(policy.on_limit.word()))?;
    writeln!(f, "max_wait = {}", duration(policy.max_wait))?;
    write_limits(f, &policy.limits)
}

fn write_limits(f: &mut Formatter<'_>, limits: &Limits) -> fmt::Result {
    writeln!(f, "rate = {}", limit(limits.rate.map(|limit| quoted(limit.rate))))?;
    if let Some(strategy) = limits.rate.map(|limit| limit.strategy) {
        writeln!(f, "strategy = {}", quoted(StrategyName::from(strategy).word()))?;
        if let Strategy::TokenBucket { burst } = strategy {
            writeln!(f, "burst = {burst}")?;
        }
    }
    let bandwidth = limits.bandwidth.map(|rate| quoted(format!("{}/{}", Size(rate.count.get()), rate.per)));
    writeln!(f, "bandwidth = {}", limit(bandwidth))?;
    writeln!(f, "max_in_flight = {}", limit(limits.max_in_flight))?;
    writeln!(f, "max_bytes_in_flight = {}", limit(limits.max_bytes_in_flight.map(size)))?;
    writeln!(f, "max_connections = {}", limit(limits.max_connections))?;
    writeln!(f, "max_queue = {}", limit(limits.max_queue))?;
    writeln!(f, "max_queue_bytes = {}", limit(limits.max_queue_bytes.map(size)))
}

fn quoted(text: impl Display) -> String {
    toml::Value::from(text.to_string()).to_string()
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
