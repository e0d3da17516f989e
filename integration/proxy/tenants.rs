//! Which tenant a connection belongs to.

use std::collections::BTreeSet;

use crate::{
    ONE_AN_HOUR, exceeded, spent,
    support::{wire::opcode, *},
};

/// The tenant that a refusal names, under `ONE_AN_HOUR`.
#[track_caller]
fn tenant_of(proxy: &Proxy, login: Login) -> String {
    let mut client = login.connect(proxy.listen);
    client.ask(&Request::read());
    client.ask(&Request::read()).overloaded().split('"').nth(1).unwrap().into()
}

#[test]
fn each_user_gets_a_copy_of_the_defaults() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    for user in ["alice", "bob"] {
        assert_eq!(proxy.client(user).read(), 0);
        assert_eq!(proxy.client(user).ask(&Request::read()).overloaded(), spent(user));
        proxy.await_decisions(user, "admitted", "none", 1);
        proxy.await_decisions(user, "refused", "rate", 1);
    }
}

#[test]
fn the_first_known_of_identify_by_names_the_tenant() {
    let node = Node::start();
    let start = |order| Proxy::start(&node, &format!("identify_by = {order}\n{ONE_AN_HOUR}"));
    let source = fresh_ip();
    let alice = Login::user("alice").source(source);

    let proxy = start("['application', 'user']");
    assert_eq!(tenant_of(&proxy, alice.clone().application("billing")), "billing");
    assert_eq!(tenant_of(&proxy, alice.clone()), "alice");

    let proxy = start("['address', 'user']");
    assert_eq!(tenant_of(&proxy, alice.application("billing")), source.to_string());
}

#[test]
fn the_first_entry_whose_keys_all_fit_wins() {
    let node = Node::start();
    let tenants = "
        [[tenants]]
        name = 'both'
        match = { user = ['pay-*'], application = ['Spark-*'] }
        [[tenants]]
        name = 'by-user'
        match = { user = ['checkout', 'pay-*'] }
        [[tenants]]
        name = 'by-application'
        match = { application = ['Spark-*', 'Bulk Loader *'] }
        [[tenants]]
        name = 'by-address'
        match = { address = ['127.9.0.0/16', '127.8.0.1/32'] }";
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}{tenants}"));
    let from = |user, ip: &str| Login::user(user).source(ip.parse().unwrap());
    for (login, tenant) in [
        (Login::user("pay-eu").application("Spark-3"), "both"),
        (Login::user("pay-eu").application("Bulk Loader 1"), "by-user"),
        (Login::user("pay-"), "by-user"),
        (from("checkout", "127.9.0.1"), "by-user"),
        (Login::user("checkout").application("Spark-3"), "by-user"),
        (Login::user("alice").application("Bulk Loader 1"), "by-application"),
        (from("alice", "127.9.200.3"), "by-address"),
        (from("alice", "127.8.0.1"), "by-address"),
        (from("alice", "127.8.0.2"), "alice"),
        (Login::user("checkout2"), "checkout2"),
        (Login::user("repay-eu"), "repay-eu"),
    ] {
        assert_eq!(tenant_of(&proxy, login.clone()), tenant, "{login:?}");
    }
}

#[test]
fn a_listed_tenant_overrides_some_defaults_and_keeps_the_rest() {
    let node = Node::start();
    let tenants = "[[tenants]]\nname = 'etl'\nrate = '2/h'\n[[tenants]]\nname = 'free'\nrate = 'unlimited'";
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}{tenants}"));
    let mut etl = proxy.client("etl");
    etl.read();
    assert_eq!(etl.ask(&Request::read()).overloaded(), exceeded("etl", "rate (2/h); retry after N ms"));
    let mut free = proxy.client("free");
    free.send(0..100, &Request::read());
    free.expect_results(0..100);
}

#[test]
fn a_user_name_counts_only_once_the_node_accepts_it() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}[[tenants]]\nname = 'vip'\nrate = 'unlimited'"));
    let mut client = Login::user("").dial(proxy.listen).unwrap();
    client.startup().unwrap();
    client.authenticate("vip", "wrong").unwrap().error(code::BAD_CREDENTIALS);
    client.authenticate("nobody", "wrong").unwrap().error(code::BAD_CREDENTIALS);
    client.authenticate("alice", PASSWORD).unwrap().expect(opcode::AUTH_SUCCESS);
    client.read();
    // Neither does a name that comes after the login.
    client.authenticate("vip", PASSWORD).unwrap().error(code::PROTOCOL);
    assert_eq!(client.ask(&Request::read()).overloaded(), spent("alice"));
    proxy.await_metric("connections", &[("tenant", "alice")], 1);
    assert_eq!(proxy.metrics().label_values("connections", "tenant"), ["alice".into()].into());
    assert!(!proxy.get("/metrics").1.contains("nobody"));
}

#[test]
fn a_second_token_sent_before_the_first_is_answered_does_not_name_the_tenant() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}[[tenants]]\nname = 'vip'\nrate = 'unlimited'"));
    let mut client = Login::user("").dial(proxy.listen).unwrap();
    client.startup().unwrap();
    let token =
        |stream, token: String| client.sender.encode([stream], &Message::AuthResponse(token.into()).into());
    let tokens = [token(1, format!("\0alice\0{PASSWORD}")), token(2, "\0vip\0wrong".into())].concat();
    client.write(&tokens);
    let replies = client.receive_many(2);
    replies[0].expect(opcode::AUTH_SUCCESS);
    replies[1].error(code::PROTOCOL);
    client.read();
    assert_eq!(client.ask(&Request::read()).overloaded(), spent("alice"));
}

#[test]
fn past_max_tenants_newcomers_share_one() {
    let node = Node::start();
    let config = format!("[global]\nmax_tenants = 2\n{ONE_AN_HOUR}[[tenants]]\nname = 'listed'");
    let proxy = Proxy::start(&node, &config);
    let mut clients = ["first", "second", "third"].map(|user| proxy.client(user));
    assert_eq!(clients.each_mut().map(Client::read), [0; 3]);
    assert_eq!(proxy.client("fourth").ask(&Request::read()).overloaded(), spent("(others)"));
    for user in ["first", "second", "listed"] {
        assert_eq!(tenant_of(&proxy, Login::user(user)), user);
    }
    proxy.await_metric("decisions_total", &[("outcome", "admitted")], 4);
    let expected = ["first", "second", "listed", "(others)"].map(String::from).into();
    assert_eq!(proxy.metrics().label_values("decisions_total", "tenant"), expected);
}

#[test]
fn odd_user_names_stay_text_in_errors_metrics_and_logs() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    let long = "x".repeat(10_000);
    let users =
        ["a\"} 1\ninjected{x=\"", "a\\", "a%5C", "\u{1b}[31m\r", "żółw", "(others)", "(unknown)", &long];
    let mut tenants = BTreeSet::new();
    for user in users {
        assert_eq!(proxy.client(user).read(), 0, "{user:?} shares a tenant");
        let tenant = tenant_of(&proxy, Login::user(user));
        assert!(tenant.len() < 1000 && tenant.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{tenant}");
        assert!(!tenant.contains('\\') && !tenant.starts_with('('), "{tenant}");
        proxy.await_decisions(&tenant, "refused", "rate", 2);
        proxy.await_log(&[("tenant", &tenant), ("limit", "rate")]);
        tenants.insert(tenant);
    }
    assert!(tenants.contains("a%5C") && tenants.contains("a%255C"), "{tenants:?}");
    assert_eq!(proxy.metrics().label_values("decisions_total", "tenant"), tenants);
    for line in proxy.stop("TERM").1 {
        assert!(
            serde_json::from_str::<serde_json::Value>(&line).is_ok_and(|line| line.is_object()),
            "{line}"
        );
    }
}
