//! A changed policy on trial in some of the connections.

use crate::{reload::begin_login, support::*};

const DENY: &str = "[[rules]]\nname = 'r'\nmatch.kind = 'read'\ndeny = true";

fn twenty_clients(node: &Node, config: &str) -> (Proxy, Vec<Client>) {
    let proxy = Proxy::start(node, config);
    let clients = (0..20).map(|_| proxy.client("app")).collect();
    (proxy, clients)
}

fn refused(clients: &mut [Client]) -> usize {
    clients.iter_mut().map(|client| client.ask(&Request::read())).filter(|reply| !reply.is_result()).count()
}

#[test]
fn a_bad_canary_reaches_only_its_share_and_rolls_back_by_itself() {
    for (bad, at_first) in [(DENY, 4), ("[[tenants]]\nname = 'app'\nrate = '1/h'\non_limit = 'reject'", 3)] {
        let node = Node::start();
        let (proxy, mut clients) = twenty_clients(&node, "");
        proxy.reload(&format!("canary.connections = '20%'\n{bad}"));
        assert_eq!(refused(&mut clients), at_first);
        assert!(proxy.command(&["status"]).contains("a canary has 20% of the connections"));
        proxy.await_metric("connections", &[("tenant", "app")], 20);

        await_eq("the number of connections that are refused", 0, || refused(&mut clients));
        proxy.await_metric("reloads_total", &[("outcome", "rolled_back")], 1);
        proxy.await_metric("config_ok", &[], 0);
        proxy.await_log(&[("message", "the canary was rolled back; the earlier policy stays in force")]);
        assert!(proxy.command(&["status"]).contains("the policy was rolled back"));
        drop(clients);
        proxy.await_idle();
    }
}

#[test]
fn a_canary_that_lasts_its_time_goes_to_all_connections() {
    let node = Node::start();
    let (proxy, mut clients) = twenty_clients(&node, "");
    proxy.reload(&format!("canary = {{ connections = '10%', duration = '300ms' }}\n{DENY}"));
    proxy.await_metric("reloads_total", &[("outcome", "applied")], 1);
    assert_eq!(refused(&mut clients), 20);
}

#[test]
fn refusals_that_the_other_connections_get_too_roll_nothing_back() {
    let node = Node::start();
    let (proxy, mut clients) = twenty_clients(&node, DENY);
    proxy
        .reload(&format!("canary = {{ connections = '50%', duration = '1s' }}\ndefaults.weight = 2\n{DENY}"));
    await_eq("the number of policies applied", Some(1.0), || {
        assert_eq!(refused(&mut clients), 20);
        proxy.metrics().get("reloads_total", &[("outcome", "applied")])
    });
    proxy.await_metric("config_ok", &[], 1);
}

#[test]
fn a_limit_that_did_not_change_holds_across_both_sides_and_the_old_file_ends_the_canary() {
    let node = Node::start();
    let limit = "defaults = { rate = '1/h', burst = 5, on_limit = 'reject' }\n";
    let (proxy, mut clients) = twenty_clients(&node, limit);
    proxy.reload(&format!(
        "{limit}canary = {{ connections = '50%', max_refused = '100%' }}\n[[tenants]]\nname = 'other'"
    ));
    proxy.await_metric("canary_active", &[], 1);
    assert_eq!(refused(&mut clients), 15);
    proxy.reload(limit);
    proxy.await_metric("canary_active", &[], 0);
}

#[test]
fn the_pace_of_logins_waits_for_the_verdict() {
    let node = Node::start();
    let (proxy, _clients) = twenty_clients(&node, "");
    proxy.reload(&format!("global.max_logins_in_flight = 1\ncanary.connections = '20%'\n{DENY}"));
    node.configure(|settings| settings.slow_logins = true);
    node.hold();
    let _storm: Vec<_> = (0..10).map(|_| begin_login(&proxy)).collect();
    node.await_in_flight(8);
}
