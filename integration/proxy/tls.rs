//! TLS on either side.

mod keystores;

use std::{fs, io::Write, net::SocketAddr, sync::Arc};

use tempfile::TempDir;

use crate::support::*;

const SERVER: &str = "[tls]\ncert_file = 'proxy.pem'\nkey_file = 'proxy.key'\n";
const CLIENT: &str = "[cassandra.tls]\nca_file = 'ca.pem'\ncert_file = 'proxy.pem'\nkey_file = 'proxy.key'\n";

/// The authority that counts is the second in `ca.pem`.
fn start(authority: &Authority, node: SocketAddr, config: &str) -> Proxy {
    let folder = Arc::new(TempDir::new().unwrap());
    authority.write(folder.path(), "proxy", &["proxy", "proxy"]);
    fs::write(folder.path().join("ca.pem"), Authority::new("other").pem() + &authority.pem()).unwrap();
    Proxy::in_folder(folder, &[node], config, &[])
}

#[track_caller]
fn await_said(proxy: &Proxy, words: &[&str]) {
    await_eq(&format!("whether a log line has {words:?}"), true, || {
        proxy.log().lines().any(|line| words.iter().all(|part| line.contains(part)))
    });
}

#[test]
fn messages_of_every_size_and_dialect_pass_with_tls_on_both_sides() {
    let (authority, node) = (Authority::new("ca"), Node::start());
    let secured = Tunnel::for_node(node.address(), &authority, &["n", "db.test"]);
    let proxy = start(&authority, secured.address, &format!("{SERVER}{CLIENT}server_name = 'db.test'"));
    let tunnel = Tunnel::for_client(proxy.listen, &authority, None);
    for dialect in Dialect::ALL {
        let mut client = Login::user("app").dialect(dialect).connect(tunnel.address);
        for len in [200, 16_384, 70_000, 1_000_000] {
            client.ask(&Request::write_of(len, dialect)).expect_result();
            assert_eq!(client.ask(&Request::read_of(len)).len, len);
        }
    }
    // Far more than the sockets hold, so that writes stop partway through a record.
    let mut client = Login::user("app").connect(tunnel.address);
    client.send(0..200, &Request::read_of(100_001));
    await_eq("the requests answered", 200 + Dialect::ALL.len() * 8, || node.executed().len());
    assert!(client.receive_many(200).iter().all(|reply| reply.len == 100_001));
    drop(client);
    proxy.await_idle();
}

#[test]
fn a_client_s_certificate_is_required_and_can_name_its_tenant() {
    let (authority, node) = (Authority::new("ca"), Node::start());
    let tenants = "[[tenants]]\nname = 'payments'\nmatch.certificate = '*.pay.test'";
    let proxy = start(
        &authority,
        node.address(),
        &format!("identify_by = 'certificate'\n{SERVER}client_ca_file = 'ca.pem'\n{tenants}"),
    );
    let connects = |own| {
        let tunnel = Tunnel::for_client(proxy.listen, &authority, own);
        Login::user("app").try_connect(tunnel.address).map(|mut client| client.read()).is_some()
    };
    assert!(
        connects(Some((&authority, &["etl", "etl.test"])))
            && connects(Some((&authority, &["x", "a.test", "b.pay.test"])))
    );
    for tenant in ["etl", "payments"] {
        proxy.await_decisions(tenant, "admitted", "none", 1);
    }
    assert!(!connects(None));
    await_said(&proxy, &["the TLS handshake with the client failed", "no certificates"]);
    assert!(!connects(Some((&Authority::new("stranger"), &["etl"]))));
    await_said(&proxy, &["the TLS handshake with the client failed", "UnknownIssuer"]);
}

#[test]
fn a_node_s_certificate_is_checked_as_far_as_verify_says() {
    let (authority, node) = (Authority::new("ca"), Node::start());
    let [known, stranger] = [&authority, &Authority::new("stranger")]
        .map(|by| Tunnel::for_node(node.address(), by, &["n", "db.test"]));
    for (node, config, complaint) in [
        (&known, format!("{CLIENT}verify = 'ca'"), None),
        (&known, CLIENT.into(), Some("set cassandra.tls.server_name")),
        (&known, format!("{CLIENT}server_name = 'wrong.test'"), Some("set cassandra.tls.server_name")),
        (&stranger, format!("{CLIENT}verify = 'ca'"), Some("check cassandra.tls.ca_file")),
        (
            &known,
            "[cassandra.tls]\nca_file = 'ca.pem'\nverify = 'ca'".into(),
            Some("may require a certificate"),
        ),
    ] {
        let proxy = start(&authority, node.address, &config);
        assert_eq!(Login::user("app").try_connect(proxy.listen).is_some(), complaint.is_none(), "{config}");
        complaint.into_iter().for_each(|words| await_said(&proxy, &[words, &node.address.to_string()]));
    }
}

#[test]
fn plain_text_meeting_tls_fails_with_the_peer_and_the_cause_on_each_side() {
    let (authority, node) = (Authority::new("ca"), Node::start());
    let proxy = start(&authority, node.address(), SERVER);
    let refusal = Login::user("app").dial(proxy.listen).unwrap().startup().unwrap().error(code::SERVER);
    assert!(refusal.contains("this port requires TLS"), "{refusal}");
    await_said(&proxy, &["this port requires TLS", "\"client\":\"127."]);

    let proxy = start(&authority, node.address(), "");
    assert!(
        Login::user("app").try_connect(Tunnel::for_client(proxy.listen, &authority, None).address).is_none()
    );
    await_said(&proxy, &["the client speaks TLS", "\"client\":\"127."]);

    let secured = Tunnel::for_node(node.address(), &authority, &["n"]);
    let proxy = start(&authority, secured.address, "");
    assert!(Login::user("app").try_connect(proxy.listen).is_none());
    await_said(&proxy, &["if it requires TLS, add [cassandra.tls]", &secured.address.to_string()]);

    let plain = std::net::TcpListener::bind((fresh_ip(), 0)).unwrap();
    let proxy = start(&authority, plain.local_addr().unwrap(), CLIENT);
    let mut socket = plain.accept().unwrap().0;
    socket.write_all(b"\x85\0\0\0\0\0\0\0\0").unwrap();
    await_said(&proxy, &["the node may speak plain text", &plain.local_addr().unwrap().to_string()]);
    assert_eq!(proxy.get("/ready").0, 503);
}

#[test]
fn an_optional_port_takes_both_and_a_silent_client_is_timed_out() {
    let (authority, node) = (Authority::new("ca"), Node::start());
    let proxy =
        start(&authority, node.address(), &format!("timeouts.handshake = '3s'\n{SERVER}optional = true"));
    let tunnel = Tunnel::for_client(proxy.listen, &authority, None);
    assert_eq!(
        [proxy.listen, tunnel.address].map(|address| Login::user("app").connect(address).read()),
        [0; 2]
    );
    Login::user("app").dial(proxy.listen).unwrap().expect_closed();
}

#[test]
fn a_hundred_reloads_and_a_rotation_under_load_fail_no_request_and_drop_no_connection() {
    let (authority, node) = (Authority::new("ca"), Node::start());
    let config = |round: usize| {
        let policy = [
            "defaults = { rate = '3000/s', max_in_flight = 8, max_queue = 16 }",
            "[[tenants]]\nname = 'all'\nmatch.user = '*'\nrate = '2000/s'\npreset = 'analytics'",
            "mode = 'observe'\nglobal.rate = '1/s'",
            "canary.connections = '50%'\n[[rules]]\nname = 'r'\nper = 'tenant'\nmax_in_flight = 2",
            "defaults = { split_by = 'keyspace', each.rate = '2500/s' }\n[[rules]]\nname = 'r'\nrate = '4000/s'",
        ];
        format!("threads = 2\n{}\n{SERVER}", policy[round % policy.len()])
    };
    let proxy = start(&authority, node.address(), &config(0));
    let tunnel = Tunnel::for_client(proxy.listen, &authority, None);
    let loads = ["a", "a", "b", "b"]
        .map(|user| Load::closed(Login::user(user).connect(tunnel.address), Request::read(), 32));
    let rotate = || {
        let certificate = authority.write(proxy.folder.path(), "proxy", &["proxy", "proxy"]);
        await_eq("whether the new certificate is shown", true, || {
            Login::user("c").connect(tunnel.address);
            *tunnel.seen.lock() == certificate
        });
    };
    for round in 1..=100 {
        let before = node.executed_streams().len();
        proxy.reload(&config(round));
        await_eq("whether requests go on", true, || node.executed_streams().len() > before + 20);
        (round == 50).then(rotate);
    }
    fs::write(proxy.file(), "broken").unwrap();
    proxy.await_metric("config_ok", &[], 0);
    rotate();
    for report in loads.map(Load::stop) {
        assert!(report.errors.count == 0 && report.results > 100, "{:?}", report.errors);
    }
    proxy.await_idle();
    proxy.await_positive("certificate_expiry_timestamp_seconds", &[("section", "tls")]);
}

#[test]
fn a_file_that_is_missing_or_does_not_fit_is_named_by_check() {
    let (authority, folder) = (Authority::new("ca"), TempDir::new().unwrap());
    for stem in ["a", "b"] {
        authority.write(folder.path(), stem, &["x"]);
    }
    for (cert, key, says) in [
        ("none.pem", "a.key", "cannot read"),
        ("a.key", "a.key", "a.key holds no certificate"),
        ("a.pem", "a.pem", "cannot read a private key"),
        ("a.pem", "b.key", "b.key does not go with"),
    ] {
        let file = folder.path().join("p.toml");
        fs::write(
            &file,
            format!("cassandra.nodes = 'db'\ntls = {{ cert_file = '{cert}', key_file = '{key}' }}"),
        )
        .unwrap();
        let (code, _, stderr) = run(binary().args(["check", "--config"]).arg(file));
        assert!(code == 2 && stderr.contains(says), "{stderr}");
    }
}
