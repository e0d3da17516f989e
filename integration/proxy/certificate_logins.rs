//! Nodes that log clients in by certificate, which through the proxy is the proxy's.

use std::{fs, sync::Arc};

use tempfile::TempDir;

use crate::support::{wire::opcode, *};

const CUSTOM: &str = "com.example.CustomAuthenticator";
const MUTUAL_TLS: &str = "org.apache.cassandra.auth.MutualTlsAuthenticator";
const FALLBACK: &str = "org.apache.cassandra.auth.MutualTlsWithPasswordFallbackAuthenticator";
const PASSWORDS: &str = "org.apache.cassandra.auth.PasswordAuthenticator";

/// With no `authenticator`, the node answers STARTUP with READY.
fn start(topology: &str, authenticator: Option<&'static str>, by_certificate: bool) -> (Proxy, Tunnel, Node) {
    let (authority, node) = (Authority::new("ca"), Node::start());
    node.configure(|node| {
        node.passwords = authenticator.is_some();
        node.authenticator = authenticator.unwrap_or_default();
        node.logs_in_by_certificate = by_certificate;
    });
    let secured = Tunnel::for_node(node.address(), &authority, &["n", "db.test"]);
    let folder = Arc::new(TempDir::new().unwrap());
    authority.write(folder.path(), "proxy", &["proxy"]);
    fs::write(folder.path().join("ca.pem"), authority.pem()).unwrap();
    let config = format!(
        "[cassandra]\ntopology = '{topology}'\n\
         tls = {{ ca_file = 'ca.pem', cert_file = 'proxy.pem', key_file = 'proxy.key', server_name = 'db.test' }}"
    );
    (Proxy::in_folder(folder, &[secured.address], &config, &[]), secured, node)
}

#[track_caller]
fn assert_refused(client: &mut Client, reply: Option<Reply>) {
    assert!(reply.unwrap().error(code::BAD_CREDENTIALS).contains("would give this one the proxy's role"));
    client.expect_closed();
}

#[test]
fn a_shared_proxy_lends_its_role_to_nobody() {
    for topology in ["gateway", "colocated"] {
        for authenticator in [Some(MUTUAL_TLS), Some(FALLBACK), None] {
            let (proxy, _tunnel, _node) = start(topology, authenticator, true);
            for dialect in Dialect::ALL {
                let mut client = Login::user("app").dialect(dialect).dial(proxy.listen).unwrap();
                let reply = client.startup();
                assert_refused(&mut client, reply);
            }
            proxy.await_log(&[("reason", "certificate_login")]);
        }
    }
}

#[test]
fn a_custom_authenticator_that_ignores_the_token_is_found_out() {
    let (proxy, _tunnel, _node) = start("gateway", Some(CUSTOM), true);
    for token in [format!("\0app\0{PASSWORD}"), String::new(), "no password".into()] {
        let mut client = Login::user("app").dial(proxy.listen).unwrap();
        client.startup().unwrap().expect(opcode::AUTHENTICATE);
        let reply = client.ask(&Message::AuthResponse(token.into()).into());
        assert_refused(&mut client, Some(reply));
    }
}

#[test]
fn passwords_and_open_nodes_work_over_mutual_tls() {
    for (authenticator, tenant) in [(Some(PASSWORDS), "app"), (Some(CUSTOM), "app"), (None, "127.0.0.1")] {
        let (proxy, _tunnel, _node) = start("gateway", authenticator, false);
        for dialect in Dialect::ALL {
            Login::user("app").dialect(dialect).connect(proxy.listen).read();
        }
        proxy.await_decisions(tenant, "admitted", "none", Dialect::ALL.len() as u32);
        let mut client = Login::user("app").dial(proxy.listen).unwrap();
        if client.startup().unwrap().opcode == opcode::AUTHENTICATE {
            assert!(
                client
                    .authenticate("app", "wrong")
                    .unwrap()
                    .error(code::BAD_CREDENTIALS)
                    .contains("incorrect")
            );
        }
    }
}

#[test]
fn a_sidecar_logs_in_by_its_certificate_and_the_name_in_the_token_is_no_tenant() {
    for authenticator in [MUTUAL_TLS, FALLBACK, CUSTOM] {
        let (proxy, _tunnel, _node) = start("sidecar", Some(authenticator), true);
        Login::user("payments").connect(proxy.listen).read();
        proxy.await_decisions("127.0.0.1", "admitted", "none", 1);
        assert_eq!(proxy.metrics().get("decisions_total", &[("tenant", "payments")]), None);
    }
}
