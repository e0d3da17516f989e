use serde_json::{Value, json};

use super::{draft, evidence::Traffic, trial};
use crate::{
    config::Config,
    policy::{Identity, Policy, Priority, printable},
};

const BASE: &str = "# Ours.\n[cassandra]\nnodes = ['db']\n";
const READ: &str = "0000000000000001";
const SCAN: &str = "0000000000000002";
const HIDDEN: &str = "00000000000000ff";
const WRITE: &str = "0000000000000003";

/// A minute in which each statement, with its cost in seconds, ran at a steady rate.
fn steady(statements: &[(&str, f64, u64)]) -> Value {
    let amounts = |rate: u64, load: f64| json!({ "requests": rate * 60, "node_seconds": load * 60.0, "peak_rate": rate, "peak_node_seconds": load });
    let rows =
        statements.iter().map(|(id, cost, rate)| (id.to_string(), amounts(*rate, cost * *rate as f64)));
    let load = statements.iter().map(|(_, cost, rate)| cost * *rate as f64).sum();
    json!({ "total": amounts(statements.iter().map(|it| it.2).sum(), load), "statements": Value::from_iter(rows) })
}

/// One proxy's first `minutes`.
fn traffic(minutes: u64, tenants: impl Fn(u64) -> Value) -> Traffic {
    let report = json!({
        "minutes": Value::from_iter((0..minutes).map(|minute| ((minute * 60).to_string(), tenants(minute)))),
        "statements": {
            READ: { "table": "shop.carts", "kind": "read" },
            SCAN: { "table": "shop.orders", "kind": "scan", "outline": "SELECT *\nFROM shop.orders" },
            HIDDEN: { "table": "*.carts", "kind": "read" },
            WRITE: { "table": "shop.events", "kind": "write" },
        },
    });
    Traffic::of(vec![serde_json::from_value(report).unwrap()]).unwrap()
}

/// A service with a daily cycle and one flood of scans, an analyst, and a loader that runs for an hour.
fn day() -> Traffic {
    traffic(1440, |minute| {
        let scans = if (180..190).contains(&minute) { 80 } else { 2 };
        let mut all = json!({
            "web": steady(&[(READ, 0.0001, 100 + minute.min(900)), (SCAN, 0.05, scans)]),
            "spark": steady(&[(SCAN, 0.05, 20)]),
        });
        if minute < 60 {
            all["loader"] = steady(&[(WRITE, 0.0001, 9000)]);
        }
        all
    })
}

fn policy(text: &str) -> Policy {
    Config::parse(text, "p.toml").unwrap_or_else(|error| panic!("{error}\n{text}")).policy
}

fn rates(policy: &Policy) -> Vec<(&str, f64)> {
    policy.tenants.iter().map(|it| (&*it.name, it.policy.limits.rate.unwrap().rate.per_second())).collect()
}

#[test]
fn limits_leave_room_for_the_usual_peak_and_none_for_a_flood() {
    let text = draft::write(BASE, &day()).unwrap();
    let policy = policy(&text);
    assert_eq!(rates(&policy), [("loader", 14_000.0), ("spark", 30.0), ("web", 1600.0)]);
    let are_bulk: Vec<_> =
        policy.tenants.iter().map(|it| it.policy.priority == Priority::Background).collect();
    assert_eq!(are_bulk, [true, true, false]);
    let rules = policy
        .rules
        .iter()
        .map(|it| (it.matcher.tenant[0].to_string(), it.limits.rate.unwrap().rate.count.get()));
    assert_eq!(Vec::from_iter(rules), [("spark".into(), 30), ("web".into(), 3)]);
    assert!(
        text.contains("# Ours.")
            && text.contains("# Left out as floods: 10 min")
            && !text.contains("Too little")
    );

    let tried = trial::report(&policy, &day());
    let rows: Vec<Vec<_>> =
        tried.lines().skip(2).map(|line| line.split_whitespace().take(5).collect()).collect();
    assert_eq!(rows, [[&format!("rules.{}.rate", policy.rules[1].id), "10", "46170", "to", "46200"]]);
}

#[test]
fn what_the_file_sets_is_kept_and_a_second_run_changes_no_setting() {
    let base = format!("{BASE}[[tenants]]\nname = 'web'\nmatch.user = 'w*'\nrate = '7/s' # ours\n");
    let first = draft::write(&base, &day()).unwrap();
    assert_eq!(rates(&policy(&first))[0], ("web", 7.0));
    assert!(first.contains("rate = '7/s' # ours") && first.contains("the suggestion would be 1600/s"));
    assert_eq!(policy(&draft::write(&first, &day()).unwrap()), policy(&first));
}

#[test]
fn it_adds_to_a_file_from_windows_and_to_defaults_that_have_another_strategy() {
    let base = format!("\u{feff}{BASE}[defaults]\nstrategy = 'leaky-bucket'").replace('\n', "\r\n");
    assert_eq!(rates(&policy(&draft::write(&base, &day()).unwrap()))[2], ("web", 1600.0));
}

#[test]
fn it_says_when_it_has_seen_too_little_and_what_it_cannot_try() {
    let few = traffic(3, |_| json!({ "web": steady(&[(READ, 0.0001, 1)]) }));
    assert!(draft::write(BASE, &few).unwrap().contains("# Too little to rely on: only 3m of traffic"));
    let limits = "[defaults]\nmax_share = '5%'\n[[rules]]\nname = 'hot'\nper = 'partition'\nrate = '1/h'\n\
        [[rules]]\nname = 'no'\nmatch.table = 'carts'\ndeny = true";
    let tried = trial::report(&policy(&format!("{BASE}{limits}")), &few);
    assert!(
        tried.contains("180 to 180") && tried.contains("cannot tell about max_share, rules.hot.rate;"),
        "{tried}"
    );
}

#[test]
fn any_clients_name_stays_text_and_names_that_client() {
    for user in ["=cmd()", "a\n[[rules]]\nname = \"x\"", "José", "${HOME}", "o'neil", " padded", "*"] {
        let name = printable(user);
        let traffic = traffic(3, |_| json!({ &name: steady(&[(SCAN, 0.05, 20)]) }));
        let policy = policy(&draft::write(BASE, &traffic).unwrap());
        let address = [127, 0, 0, 1].into();
        let identity = Identity { user: Some(user.into()), application: None, address, certificate: vec![] };
        assert_eq!(crate::policy::PolicyVersion::new(policy.clone()).tenant_of(&identity), name);
        assert_eq!(policy.tenants.len(), usize::from(!["o'neil", " padded"].contains(&user)), "{user}");
        assert!(
            policy
                .rules
                .iter()
                .all(|rule| rule.matcher.fits_tenant(&name) && !rule.matcher.fits_tenant("web"))
        );
    }
}

#[test]
fn a_rule_that_needs_a_hidden_keyspace_is_named_and_not_judged() {
    let traffic = traffic(1, |_| json!({ "saas": steady(&[(HIDDEN, 0.0001, 100)]) }));
    for (rule, is_over, is_named) in [
        ("match.table = '*.carts'", true, false),
        ("match.table = 'acme.orders'", false, false),
        ("match.table = 'acme.carts'", false, true),
        ("match.keyspace = 'acme'", false, true),
        ("match.kind = 'read'\nper = 'keyspace'", false, true),
    ] {
        let policy = policy(&format!("{BASE}[[rules]]\nname = 'r'\nrate = '1/s'\n{rule}"));
        let tried = trial::report(&policy, &traffic);
        let found = (tried.contains("REQUESTS OVER IT"), tried.contains("cannot tell about rules.r.rate"));
        assert_eq!(found, (is_over, is_named), "{rule}: {tried}");
    }
}
