use std::time::Duration;

use proptest::prelude::*;
use schemars::Schema;

use super::*;
use crate::{
    policy::{IdentifyBy, OnLimit, Strategy, TenantPolicy},
    topology::settings::Mode,
};

const EXAMPLE: &str = include_str!("../../proxy.toml");

/// Reads `text` below a first line that gives a node, and checks that it survives printing.
fn config(text: &str) -> Config {
    let config = Config::parse(&format!("cassandra.nodes = \"db\"\n{text}"), "p.toml").unwrap();
    assert_eq!(Config::parse(&config.to_string(), "printed").as_ref(), Ok(&config), "{config}");
    config
}

#[track_caller]
fn refused_file(text: &str, place: &str, says: &str) {
    let error = Config::parse(text, "p.toml").expect_err(text).to_string();
    assert!(error.starts_with(&format!("p.toml:{place}: ")) && error.contains(says), "{error}");
}

/// `text` starts on line 2.
#[track_caller]
fn refused(text: &str, place: &str, says: &str) {
    refused_file(&format!("cassandra.nodes = \"db\"\n{text}"), place, says);
}

fn tenant(defaults: &str, own: &str) -> TenantPolicy {
    config(&format!("[defaults]\n{defaults}\n[[tenants]]\nname = 'a'\n{own}")).policy.tenants.remove(0).policy
}

fn strategy(defaults: &str, own: &str) -> Option<Strategy> {
    tenant(defaults, own).limits.rate.map(|limit| limit.strategy)
}

fn bucket(burst: u64) -> Option<Strategy> {
    Some(Strategy::TokenBucket { burst: burst.try_into().unwrap() })
}

#[test]
fn a_node_alone_gets_the_defaults() {
    let Config { threads, admin_listen, log, topology, timeouts, policy, .. } = config("");
    assert_eq!((threads.get(), admin_listen.to_string()), (1, "127.0.0.1:9180".into()));
    assert_eq!(log, Log { level: tracing::Level::INFO, format: LogFormat::Auto, decisions: None });
    assert_eq!(topology.listen.to_string(), "127.0.0.1:9043");
    assert_eq!(topology.mode, if cfg!(target_os = "linux") { Mode::Sidecar } else { Mode::Gateway });
    assert_eq!(timeouts, Timeouts::default());
    assert_eq!(policy.identify_by, [IdentifyBy::User, IdentifyBy::Address]);
    assert_eq!(
        (policy.max_memory, policy.max_request_size, policy.max_tenants),
        (256 << 20, 40 << 20, 10_000)
    );
    let (global, each) = (policy.global, policy.defaults.limits);
    assert_eq!((global.max_bytes_in_flight, global.max_connections), (Some(128 << 20), Some(10_000)));
    assert_eq!((global.rate, global.max_queue, global.max_queue_bytes), (None, None, None));
    assert_eq!((each.rate, each.max_queue, each.max_queue_bytes), (None, Some(32_768), Some(16 << 20)));
    assert_eq!((policy.defaults.on_limit, policy.defaults.max_wait), (OnLimit::Backpressure, None));
}

#[test]
fn every_key_is_read_and_printed() {
    let text = r#"listen = "[::]:9000"
advertise_address = "fd00::9"
advertise_port = 9042
threads = 3
mode = "observe"
identify_by = ["application", "certificate", "user"]

[cassandra]
nodes = ["db:9042", "[fd00::1]:9142"]
topology = "gateway"
discover = false
local_datacenter = "Dc 2"

[cassandra.tls]
ca_file = "/a"
cert_file = "/b"
key_file = "/c"
server_name = "db.example.com"
verify = "ca"

[tls]
cert_file = "/d"
key_file = "/e"
client_ca_file = "/f"
optional = true

[admin]
listen = "0.0.0.0:0"
token_file = "/g"

[log]
level = "debug"
format = "text"
decisions = "5/s"

[traces]
endpoint = "https://[::1]:4317"
sample = "0.25%"

[shutdown]
grace = "0s"
drain = "9s"

[timeouts]
connect = "1s"
handshake = "2s"
message = "3s 500ms"
answer = "4m"

[observe]
warn_every = "10s"

[canary]
connections = "15%"
duration = "2m"
max_refused = "0.5%"

[adaptive]
enabled = false
min_in_flight = 7
allowed_delay = "500us"
target_p99 = "20ms"
node_capacity = 16

[breaker]
enabled = false
min_failures = 9
failing_for = "3s"
open_for = "4s"
ramp_up = "1m"
hold_runaways = false

[shedding]
enabled = true
critical = "100%"
normal = "60%"
background = "30%"

[priorities]
critical = { max_queue = 1 }
normal = { max_queue = "unlimited" }
background = { max_queue = 2 }

[global]
rate = "9/min"
strategy = "sliding-window"
bandwidth = "1000B/h"
max_in_flight = 1
max_bytes_in_flight = "unlimited"
max_connections = 2
max_queue = 3
max_queue_bytes = "4KiB"
max_memory = "1GiB"
max_tenants = 5
max_request_size = "256MiB"
max_logins_in_flight = "unlimited"

[defaults]
mode = "observe"
weight = 2
priority = "background"
on_limit = "reject"
max_wait = "7ms"
pause_early = true
ramp_up = "30s"
target_p99 = "15ms"
rate = "10/s"
strategy = "token-bucket"
burst = 11
bandwidth = "12MiB/s"
max_in_flight = 13
max_bytes_in_flight = "14KiB"
max_connections = 15
max_queue = 16
max_queue_bytes = "17B"
max_share = "25%"
split_by = "column:customer"
each = { rate = "5/s", strategy = "leaky-bucket", max_queue = 3 }

[[tenants]]
name = "équipe"
match = { user = ["a*", "b?"], application = ["My App *"], address = ["10.0.0.0/8", "::1/128"], certificate = ["*.example.com"] }
mode = "enforce"
weight = 3
priority = "critical"
on_limit = "queue"
max_wait = "1h"
pause_early = false
ramp_up = "none"
target_p99 = "none"
rate = "unlimited"
bandwidth = "unlimited"
max_in_flight = "unlimited"
max_bytes_in_flight = "unlimited"
max_connections = "unlimited"
max_queue = "unlimited"
max_queue_bytes = "unlimited"
max_share = "unlimited"
split_by = "none"

[[rules]]
name = "all"
match = { tenant = ["a*"], keyspace = ["k"], table = ["*.t"], kind = ["lwt"], statement = ["00000000000000ff"], allow_filtering = false }
mode = "observe"
per = "partition"
rate = "1/s"
strategy = "token-bucket"
burst = 2
bandwidth = "3KiB/s"
max_in_flight = 4
max_queue = 5
on_limit = "reject"
priority = "background"
deny = false
coalesce = true

[[rules]]
name = "share"
per = "rule"
max_share = "5%"
deny = false
"#;
    assert_eq!(Config::parse(text, "p.toml").unwrap().to_string(), text);
}

#[test]
fn a_tenant_inherits_key_by_key() {
    let defaults = "weight = 3\nmax_in_flight = 8\nmax_connections = 2\nbandwidth = '1MiB/s'";
    let TenantPolicy { weight, limits, .. } = tenant(defaults, "max_in_flight = 9\nbandwidth = 'Unlimited'");
    assert_eq!((weight.get(), limits.max_in_flight, limits.max_connections), (3, Some(9), Some(2)));
    assert_eq!((limits.bandwidth, limits.max_queue), (None, Some(32_768)));
}

#[test]
fn a_burst_is_inherited_only_with_its_rate() {
    let defaults = "rate = '1000/s'\nburst = 500";
    assert_eq!(strategy(defaults, ""), bucket(500));
    assert_eq!(strategy(defaults, "burst = 7"), bucket(7));
    assert_eq!(strategy(defaults, "rate = '200/s'"), bucket(20));
    assert_eq!(strategy(defaults, "rate = 'unlimited'"), None);
    assert_eq!(strategy(defaults, "strategy = 'leaky-bucket'"), Some(Strategy::LeakyBucket));
}

#[test]
fn a_strategy_is_inherited_with_or_without_a_rate() {
    let leaky = "strategy = 'leaky-bucket'";
    assert_eq!(strategy(leaky, "rate = '5/s'"), Some(Strategy::LeakyBucket));
    assert_eq!(strategy(&format!("{leaky}\nrate = '50/s'"), "strategy = 'token-bucket'"), bucket(5));
}

#[test]
fn max_wait_is_automatic_unless_it_was_written() {
    assert_eq!(tenant("", "on_limit = 'queue'").max_wait, None);
    assert_eq!(tenant("max_wait = '3s'", "max_wait = ' Auto'").max_wait, None);
    assert_eq!(tenant("max_wait = '3s'", "on_limit = 'queue'").max_wait, Some(Duration::from_secs(3)));
}

#[test]
fn burst_and_strategy_need_a_rate_to_act_on() {
    refused("[defaults]\nburst = 5", "3: defaults.burst", "without a rate");
    refused("[global]\nstrategy = 'leaky-bucket'", "3: global.strategy", "without a rate");
    refused("[[tenants]]\nname = 'a'\nstrategy = 'leaky-bucket'", "4: tenants.strategy", "without a rate");
    refused(
        "[global]\nrate = '5/s'\nstrategy = 'sliding-window'\nburst = 5",
        "5: global.burst",
        "has no burst",
    );
}

#[test]
fn a_preset_overrides_the_defaults_and_keys_beside_it_win() {
    let summary = |policy: TenantPolicy| {
        (
            policy.priority.name(),
            policy.on_limit,
            policy.limits.max_queue.unwrap(),
            policy.max_wait.unwrap().as_secs(),
            policy.pause_early,
        )
    };
    let with = |own| summary(tenant("max_queue = 5\nmax_wait = '7s'\non_limit = 'reject'", own));
    assert_eq!(with("preset = 'oltp'"), ("critical", OnLimit::Queue, 256, 1, false));
    assert_eq!(with("preset = 'analytics'"), ("background", OnLimit::Backpressure, 10_000, 60, true));
    assert_eq!(with("preset = 'batch'"), ("background", OnLimit::Backpressure, 1000, 10, true));
    assert_eq!(
        with("priority = 'normal'\npreset = 'batch'\nmax_queue = 9"),
        ("normal", OnLimit::Backpressure, 9, 10, true)
    );
}

#[test]
fn a_key_that_can_have_no_effect_is_refused_unless_it_is_inherited() {
    refused("[[tenants]]\nname = 'a'\nramp_up = '5s'", "4: tenants.ramp_up", "no limit to ramp up to");
    refused("[[tenants]]\nname = 'a'\neach.rate = '5/s'", "4: tenants.each", "split_by");
    refused("defaults.split_by = 'customer_id'", "2: defaults.split_by", "column:NAME");
    assert_eq!(tenant("ramp_up = '5s'\neach.rate = '5/s'", "").ramp_up, None);
    assert!(tenant("ramp_up = '5s'", "rate = '5/s'").ramp_up.is_some());
}

#[test]
fn shedding_takes_percentages_in_order() {
    refused("shedding.normal = '80%'", "2: shedding.normal", "enabled = true");
    refused("[shedding]\nenabled = true\nnormal = 0.8", "4: shedding.normal", "percentage");
    refused(
        "[shedding]\nenabled = true\nnormal = '60%'",
        "4: shedding.normal",
        "before background ones at 70%",
    );
    refused("[priorities.low]\nmax_queue = 1", "2: priorities.low", "critical, normal, background");
}

#[test]
fn a_rule_that_is_unclear_or_idle_is_refused() {
    let rule = |lines: &str| format!("[[rules]]\nname = 'r'\n{lines}");
    refused(&rule(""), "3: rules.name", "does nothing");
    refused(&rule("per = 'table'\npriority = 'critical'"), "4: rules.per", "without a limit");
    refused(&rule("deny = true"), "4: rules.deny", "every statement");
    refused(&rule("deny = true\nrate = '1/s'"), "4: rules.deny", "no limit or priority");
    refused(&rule("match.kind = 'scans'"), "4: rules.match.kind", r#"did you mean "scan"?"#);
    refused(&rule("match.table = 'a.b.c'"), "4: rules.match.table", "not a name");
    refused(&rule("match.statement = 'SELECT * FROM t'"), "4: rules.match.statement", "no keyspace");
    refused(&rule("match.statement = 'abc'"), "4: rules.match.statement", "16 hexadecimal digits");
    refused(&rule("rate = '1/s'\n").repeat(2), "6: rules.name", "line 2");
    refused("[[rules]]\nname = 'a b'", "3: rules.name", "letters, digits");
    let table = |name| config(&rule(&format!("deny = true\nmatch.table = '{name}'"))).policy;
    assert_eq!(table("Shop.\"Carts\""), table("shop.carts"));
}

#[test]
fn a_section_that_lacks_what_it_needs_is_refused() {
    refused("[tls]\noptional = true", "2: tls.cert_file", "needs a certificate");
    refused("[cassandra.tls]\ncert_file = 'a'", "2: cassandra.tls.key_file", "needs its key");
    refused("cassandra.tls.verify = 'ca'", "2: cassandra.tls.verify", "add ca_file");
    refused("[canary]\nduration = '1m'", "2: canary.connections", "needs its share");
    refused("[traces]\nsample = '1%'", "2: traces.endpoint", "need a collector");
    refused(
        "traces.endpoint = 'collector:4317'",
        "2: traces.endpoint",
        "must start with http:// or https://",
    );
    refused(
        "traces.endpoint = 'http://me:secret@collector'",
        "2: traces.endpoint",
        "holds a user or password",
    );
}

#[cfg(feature = "fleet")]
#[test]
fn a_quota_takes_its_terms_from_the_fleet_the_defaults_and_itself() {
    use crate::policy::OnFailure::*;
    let text = r#"state_dir = "/s"
        global.fleet_rate = "9/s"
        defaults.on_failure = "closed"
        tenants = [{ name = "a", fleet_rate = "1/min" }, { name = "b", fleet_rate = "2/s", on_failure = "hold" }]
        rules = [{ name = "r", fleet_rate = "3/h" }]
        etcd = { endpoints = "https://e", user = "u", password_file = "/p", prefix = "x/", tls.ca_file = "/c" }
        fleet = { name = "eu", store = ["rediss://a", "REDISS://b:1/"], on_failure = "open", expected_proxies = 3 }"#;
    let Config { policy, fleet, .. } = config(text);
    let [a, b] = [0, 1].map(|at| &policy.tenants[at].policy.limits);
    let terms =
        [&policy.global, a, b, &policy.rules[0].limits].map(|limits| limits.fleet_rate.unwrap().terms);
    assert_eq!(
        terms.map(|terms| (terms.on_failure, terms.expected_proxies.get())),
        [(Open, 3), (Closed, 3), (Hold, 3), (Open, 3)]
    );
    assert_eq!(fleet.unwrap().store.unwrap().urls, ["rediss://a:6379", "rediss://b:1"]);

    let fleet = "fleet.store = 'redis://a'\n";
    refused("defaults.fleet_rate = '1/s'", "2: defaults.fleet_rate", "add [fleet]");
    refused("[fleet]\nname = 'a'", "2: fleet.store", "needs a store");
    refused("fleet.store = ['redis://a', 'grpc://b']", "2: fleet.store", "all must start with redis://");
    refused(&format!("{fleet}fleet.tls.ca_file = 'c'"), "2: fleet.store", "write rediss://");
    refused(&format!("{fleet}fleet.name = '../x'"), "3: fleet.name", "cannot name a fleet");
    refused(&format!("{fleet}global.on_failure = 'open'"), "3: global.on_failure", "without a fleet_rate");
    refused(
        &format!("{fleet}rules = [{{ name = 'r', per = 'table', fleet_rate = '1/s' }}]"),
        "3: rules.per",
        "whole rule",
    );
}

#[test]
fn the_settings_that_need_a_restart_are_named() {
    let changed =
        config("threads = 2\nglobal = { max_memory = '1GiB', rate = '1/s' }\ntraces.endpoint = 'http://c'");
    assert_eq!(config("").needs_restart_for(&changed), ["threads", "global.max_memory", "traces"]);
}

#[test]
fn the_request_size_fits_in_memory() {
    assert_eq!(config("global.max_memory = '4MiB'").policy.max_request_size, 1 << 20);
    refused("global.max_memory = '3MiB'", "2: global.max_memory", r#"at least "4MiB""#);
    refused("global.max_request_size = '65MiB'", "2: global.max_request_size", r#"max_memory to "260MiB""#);
    let large = "global = { max_memory = '8GiB', max_request_size = '257MiB' }";
    refused(large, "2: global.max_request_size", r#"at most "256MiB""#);
    for key in ["max_memory", "max_tenants", "max_request_size"] {
        refused(&format!("global.{key} = 'unlimited'"), &format!("2: global.{key}"), "cannot be unlimited");
    }
}

#[test]
fn zero_never_means_unlimited() {
    for (key, zero) in [
        ("rate", "'0/s'"),
        ("rate", "0"),
        ("bandwidth", "'0MiB/s'"),
        ("max_queue", "-1"),
        ("max_queue_bytes", "0"),
    ] {
        refused(&format!("[defaults]\n{key} = {zero}"), &format!("3: defaults.{key}"), r#"or "unlimited""#);
    }
    refused("threads = 0", "2: threads", "from 1 to 1024");
    refused("defaults.weight = 0", "2: defaults.weight", "from 1 to");
    refused("defaults.max_wait = 0", "2: defaults.max_wait", "zero");
}

#[test]
fn a_misspelt_or_misplaced_key_gets_a_suggestion() {
    refused("[global]\n\nmax_inflight = 1", "4: global.max_inflight", "did you mean `max_in_flight`?");
    refused("[Defaults]", "2: Defaults", "did you mean `defaults`?");
    refused("[[tenant]]", "2: tenant", "did you mean `tenants`?");
    refused("[global]\nweight = 1", "3: global.weight", "under [defaults] or under [[tenants]]?");
    refused("[log]\nthreads = 2", "3: log.threads", "at the top of the file");
    refused("max_memroy = 1", "2: max_memroy", "did you mean `max_memory`, under [global]?");
    refused("[[tenants]]\nuser = 'a'", "3: tenants.user", "match = {");
    refused("[[tenants]]\nname = 'a'\nmatch.users = 'a'", "4: tenants.match.users", "did you mean `user`?");
    refused("colour = 'red'", "2: colour", "use one of: listen,");
    refused_file("[admin]\nnodes = 'db'", "2: admin.nodes", "under [cassandra]");
}

#[test]
fn a_value_of_the_wrong_shape_says_what_to_write() {
    refused("[tenants]\nname = 'a'", "2: tenants", "[[tenants]], with double brackets");
    refused("[[global]]", "2: global", "a heading, [global]");
    refused("adaptive.enabled = 'no'", "2: adaptive.enabled", "true or false");
    refused("global.rate = 100", "2: global.rate", "no period");
    refused("global.rate = ['1/s']", "2: global.rate", "a single value");
    refused("global.max_queue = 1.5", "2: global.max_queue", "whole number");
    refused("timeouts.answer = 30", "2: timeouts.answer", r#"write "30s" or "30ms""#);
    refused("defaults.on_limit = 'rejcet'", "2: defaults.on_limit", r#"did you mean "reject"?"#);
    refused("identify_by = [\n'user',\n'user']", "4: identify_by", "listed twice");
}

#[test]
fn broken_toml_is_shown_with_its_line() {
    refused("[global]\nrate = 100/s", "3: not valid TOML", "rate = 100/s");
    refused("[global]\nrate = “100/s”", "3: not valid TOML", "curly quotes");
    refused("```toml\nthreads = 1\n```", "2: not valid TOML", "Markdown fences");
    refused("threads = 1\nthreads = 2", "3: not valid TOML", "duplicate key");
}

#[test]
fn tenants_need_distinct_plain_names_and_matches() {
    let named = |name: &str| format!("[[tenants]]\nname = {name}\n");
    for name in
        ["''", "' a'", "'(others)'", "'a\"b'", r"'a\b'", r#""a\nb""#, &format!("'{}'", "é".repeat(65))]
    {
        refused(&named(name), "3: tenants.name", "; ");
    }
    refused("[[tenants]]\nweight = 2", "2: tenants.name", "needs a name");
    refused(&named("'a'").repeat(2), "5: tenants.name", "already listed on line 2");
    let (a, b) = (named("'a'"), named("'b'"));
    refused(&format!("{a}match = {{}}"), "4: tenants.match", "empty");
    refused(&format!("{a}match.user = []"), "4: tenants.match.user", "empty");
    refused(&format!("{a}match = 'a'"), "4: tenants.match", "write match = {");
    refused(
        &format!("{a}match.user = ['x', 'y']\n{b}match.user = ['y', 'x']"),
        "7: tenants.match",
        "same match",
    );
}

#[test]
fn the_topology_must_fit_the_other_settings() {
    refused("listen = '0.0.0.0:9043'", "1: cassandra.topology", "required");
    refused("listen = '10.0.0.1:9043'\ncassandra.topology = 'sidecar'", "3: cassandra.topology", "loopback");
    refused_file("[cassandra]\nnodes = ['a', 'b']\ntopology = 'colocated'", "2: cassandra.nodes", "one node");
    for (mode, key, value) in [
        ("sidecar", "advertise_address", "'10.0.0.1'"),
        ("colocated", "cassandra.discover", "true"),
        ("sidecar", "cassandra.local_datacenter", "'dc1'"),
        ("gateway", "cassandra.local_range", "'127.1.0.0/16'"),
    ] {
        refused(
            &format!("cassandra.topology = '{mode}'\n{key} = {value}"),
            &format!("3: {key}"),
            "no effect",
        );
    }
    refused("cassandra.topology = 'gateway'\nadvertise_address = '::'", "3: advertise_address", "wildcard");
}

#[test]
fn the_local_range_is_loopback_and_roomy() {
    let range = |range| format!("cassandra.topology = 'sidecar'\ncassandra.local_range = '{range}'");
    assert_eq!(config(&range("127.9.9.0/24")).topology.local_range.to_string(), "127.9.9.0/24");
    refused(&range("10.0.0.0/16"), "3: cassandra.local_range", "inside 127.0.0.0/8");
    refused(&range("127.0.0.0/7"), "3: cassandra.local_range", "inside 127.0.0.0/8");
    refused(&range("127.9.9.0/25"), "3: cassandra.local_range", "too small");
}

#[test]
fn the_proxy_never_dials_or_displaces_itself() {
    refused_file("cassandra.nodes = 'localhost:9043'", "1: cassandra.nodes", "dial itself");
    refused_file(
        "listen = '0.0.0.0:9042'\ncassandra.nodes = '127.0.0.1'",
        "2: cassandra.nodes",
        "dial itself",
    );
    refused("admin.listen = '0.0.0.0:9043'", "2: admin.listen", "another port");
    assert_eq!(config("listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'").admin_listen.port(), 0);
}

#[test]
fn flags_say_what_the_file_would() {
    let flags = Flags {
        nodes: vec!["db".into()],
        listen: Some("0.0.0.0:1".into()),
        topology: Some("gateway".into()),
        rate: Some("100/s".into()),
        admin: Some("localhost:2".into()),
    };
    let file = "listen = '0.0.0.0:1'\ncassandra.topology = 'gateway'\nglobal.rate = '100/s'\nadmin.listen = '127.0.0.1:2'";
    assert_eq!(Config::from_flags(&flags), Ok(config(file)));

    for (flags, flag, says) in [
        (Flags { nodes: vec![], ..flags.clone() }, "--node: ", "--node 127.0.0.1:9042"),
        (Flags { listen: Some("1".into()), ..flags.clone() }, "--listen: ", "no IP address"),
        (Flags { topology: None, ..flags.clone() }, "--topology: ", "--topology gateway"),
        (Flags { rate: Some("100".into()), ..flags.clone() }, "--rate: ", "no period"),
        (Flags { admin: Some("::1".into()), ..flags.clone() }, "--admin: ", "no port"),
    ] {
        let error = Config::from_flags(&flags).unwrap_err().to_string();
        assert!(error.starts_with(flag) && error.contains(says), "{error}");
    }
}

#[test]
fn a_file_reads_alike_as_windows_saves_it() {
    let saved = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(Config::parse(&saved, "p.toml").unwrap(), Config::parse(EXAMPLE, "p.toml").unwrap());
    refused_file("\u{feff}\r\n\r\nthread = 1\r\n", "3: thread", "`threads`");
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.toml");
    let error = || Config::load(&path).unwrap_err().to_string();
    assert!(error().contains("p.toml: cannot read the file"));
    fs::write(&path, b"\xff\xfe#\0").unwrap();
    assert!(error().contains("save it as UTF-8"));
    fs::write(&path, "").unwrap();
    assert!(error().contains("p.toml: cassandra.nodes: no node is given"));
}

#[test]
fn the_reference_lists_every_key() {
    let reference = include_str!("../../docs/configuration.md");
    for key in schema::sections().into_iter().flat_map(|(_, shape)| &shape.keys) {
        assert!(
            reference.contains(&format!("| `{key}` |")) || reference.contains(&format!("[{key}]")),
            "{key}"
        );
    }
}

/// Gives each key of `schema` the value that it has in `printed` as its default.
fn add_defaults(schema: &mut serde_json::Value, printed: &toml::Value) {
    match printed.as_table() {
        Some(table) => {
            table.iter().for_each(|(key, value)| add_defaults(&mut schema["properties"][key], value))
        }
        None => schema["default"] = serde_json::json!(printed),
    }
}

#[test]
fn the_committed_schema_is_current() {
    let mut printed: toml::Table = config("").to_string().parse().unwrap();
    // What it holds depends on the topology.
    printed.remove("cassandra");
    let mut schema = schema::generate().to_value();
    add_defaults(&mut schema, &printed.into());
    let text = serde_json::to_string_pretty(&Schema::try_from(schema).unwrap()).unwrap() + "\n";

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("proxy.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &text).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == text;
    assert!(is_current, "proxy.schema.json is stale; run `UPDATE_SCHEMA=1 cargo test --lib schema`");
}

#[test]
fn every_key_has_a_description() {
    fn check(table: &serde_json::Value) {
        for key in table["x-keys"].as_array().into_iter().flatten() {
            let property = &table["properties"][key.as_str().unwrap()];
            assert!(property["description"].is_string(), "{key}");
            check(property.get("items").unwrap_or(property));
        }
    }
    check(schema::generate().as_value());
}

#[test]
fn customers_and_rules_take_only_the_limits_that_apply_to_them() {
    refused("defaults.each.max_connections = 1", "2: defaults.each.max_connections", "under [global]");
    refused("[[rules]]\nmax_queue_bytes = 1", "3: rules.max_queue_bytes", "under [global]");
    let each = tenant("each = { rate = '5/s', max_queue = 2 }", "split_by = 'keyspace'").each;
    assert_eq!((each.rate.unwrap().rate.to_string(), each.max_queue), ("5/s".into(), Some(2)));
    assert_eq!(tenant("each.max_queue = 2", "split_by = 'keyspace'\neach = {}").each.max_queue, None);
}

proptest! {
    #[test]
    fn any_value_is_refused_by_its_key_or_survives_printing(
        key in prop::sample::select(&[
            "listen", "threads", "cassandra.local_range", "timeouts.answer", "global.rate", "global.bandwidth",
            "global.max_memory", "defaults.max_queue", "defaults.max_queue_bytes",
        ][..]),
        value in r"-?[0-9]{0,22}([.,][0-9]{1,3})? ?(s|ms|M|h|B|KiB|GB|µs|é)?(/(s|min|8))?|\PC{0,12}",
    ) {
        let text = format!("cassandra.nodes = 'db'\n{key} = {}", toml::Value::from(value));
        match Config::parse(&text, "p.toml") {
            Ok(config) => prop_assert_eq!(Config::parse(&config.to_string(), "printed"), Ok(config)),
            Err(error) => prop_assert!(error.to_string().starts_with(&format!("p.toml:2: {key}: ")), "{}", error),
        }
    }
}
