//! Logins pass through, and the proxy's own answers are framed as the login arranged.

use crate::{
    ONE_AN_HOUR, spent,
    support::{wire::opcode, *},
};

/// Uses the tenant's one request, and has the next refused.
#[track_caller]
fn expect_service_then_refusal(client: &mut Client, tenant: &str) {
    assert_eq!(client.read(), 0);
    assert_eq!(client.ask(&Request::read()).overloaded(), spent(tenant));
    client.heartbeat();
}

#[test]
fn a_right_password_then_a_refusal() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    for (n, dialect) in Dialect::ALL.into_iter().enumerate() {
        let user = format!("user{n}");
        expect_service_then_refusal(&mut Login::user(&user).dialect(dialect).connect(proxy.listen), &user);
    }
}

#[test]
fn a_wrong_password_then_the_right_one_then_a_refusal() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    for (n, dialect) in Dialect::ALL.into_iter().enumerate() {
        let user = format!("user{n}");
        let mut client = Login::user(&user).dialect(dialect).dial(proxy.listen).unwrap();
        client.startup().unwrap().expect(opcode::AUTHENTICATE);
        let text = client.authenticate(&user, "wrong").unwrap().error(code::BAD_CREDENTIALS);
        assert_eq!(text, "Provided username and/or password are incorrect");
        client.authenticate(&user, PASSWORD).unwrap().expect(opcode::AUTH_SUCCESS);
        expect_service_then_refusal(&mut client, &user);
    }
}

#[test]
fn no_password_then_a_refusal() {
    let node = Node::start();
    node.configure(|node| node.passwords = false);
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    for dialect in Dialect::ALL {
        let source = fresh_ip();
        let mut client = Login::user("").source(source).dialect(dialect).dial(proxy.listen).unwrap();
        client.startup().unwrap().expect(opcode::READY);
        expect_service_then_refusal(&mut client, &source.to_string());
    }
}

#[test]
fn a_query_before_the_login_ends_gets_a_protocol_error_on_its_stream() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for dialect in Dialect::ALL {
        let mut client = Login::user("app").dialect(dialect).dial(proxy.listen).unwrap();
        client.ask(&Request::read()).error(code::PROTOCOL);
        client.startup().unwrap().expect(opcode::AUTHENTICATE);
        client.ask(&Request::read()).error(code::PROTOCOL);
        client.authenticate("app", "wrong").unwrap().error(code::BAD_CREDENTIALS);
        client.ask(&Request::read()).error(code::PROTOCOL);
    }
    assert_eq!(node.executed().len(), 0);
}

#[test]
fn a_login_whose_client_hangs_up_keeps_its_place_until_the_node_has_checked_it() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    node.configure(|settings| settings.slow_logins = true);
    node.hold();
    let begin = || {
        let mut client = Login::user("app").dial(proxy.listen).unwrap();
        client.startup().unwrap();
        client.send([0], &Message::AuthResponse(format!("\0app\0{PASSWORD}").into()).into());
        client
    };
    let first = [(); 8].map(|()| begin());
    node.await_in_flight(8);
    drop(first);
    (0..40).for_each(|_| drop(begin()));
    let mut patient = begin();
    proxy.await_metric("node_connections", &[], 9);
    assert_eq!(node.stats().peak_in_flight, 8);
    node.resume();
    patient.receive().expect(opcode::AUTH_SUCCESS);
    drop(patient);
    proxy.await_idle();
}

#[test]
fn passwords_and_values_are_never_logged() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}[log]\nlevel = 'trace'"));
    let mut client = Login::user("app").dial(proxy.listen).unwrap();
    client.startup().unwrap();
    client.authenticate("app", "secret-but-wrong").unwrap().error(code::BAD_CREDENTIALS);
    client.authenticate("app", PASSWORD).unwrap().expect(opcode::AUTH_SUCCESS);
    let alter = Request::query("ALTER ROLE app WITH PASSWORD = 'secret-and-new'");
    client.ask(&alter).expect_result();
    assert_eq!(client.ask(&alter).overloaded(), spent("app"));
    proxy.await_log(&[("tenant", "app"), ("limit", "rate")]);

    let (_, metrics) = proxy.get("/metrics");
    let (_, log) = proxy.stop("TERM");
    for line in log.iter().chain([&metrics]) {
        assert!(!line.contains(PASSWORD) && !line.contains("secret"), "{line}");
    }
}
