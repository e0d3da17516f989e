//! The quota server, as other services see it.

use std::{fs, sync::Arc};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{await_share, await_usage, folder, grpc_url, in_fleet};
use crate::support::*;

const METHOD: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// What `grpcurl` prints, which finds the messages by reflection.
fn call(server: &Proxy, options: &[&str], method: &str, request: &Value) -> Result<Value, String> {
    let mut grpcurl = tool("grpcurl");
    grpcurl.args(options).args([
        "-max-time",
        "10",
        "-d",
        &request.to_string(),
        &server.listen.to_string(),
        method,
    ]);
    let (code, stdout, stderr) = run(grpcurl.current_dir(server.folder.path()));
    if code == 0 { Ok(serde_json::from_str(&stdout).unwrap()) } else { Err(stderr) }
}

fn asking(domain: &str, key: &str, value: &str, hits: u32) -> Value {
    json!({ "domain": domain, "hits_addend": hits, "descriptors": [{ "entries": [{ "key": key, "value": value }] }] })
}

#[test]
fn grpcurl_gets_ok_and_then_over_limit_from_memory_and_from_a_store() {
    let store = Server::valkey();
    for line in [String::new(), format!("store = '{}'", store.url("redis"))] {
        let policy = "tenants = [{ name = 'etl', fleet_rate = '2/h' }]\nrules = [{ name = 'scans', fleet_rate = '1000/s' }]";
        let server = Proxy::quota_server(folder(), &format!("{policy}\n[fleet]\nname = 'eu'\n{line}"));
        let ask = |request| call(&server, &["-plaintext"], METHOD, &request);
        let [first, second] = [(); 2].map(|()| ask(asking("eu", "tenant", "etl", 0)).unwrap());
        assert_eq!([&first["overallCode"], &second["overallCode"]], ["OK", "OVER_LIMIT"]);
        assert_eq!(
            second["statuses"][0]["currentLimit"],
            json!({ "name": "tenant:etl", "requestsPerUnit": 2, "unit": "HOUR" })
        );
        assert!(second["statuses"][0]["durationUntilReset"].as_str().unwrap().starts_with("17"), "{second}");
        assert_eq!(ask(asking("eu", "rule", "scans", 30)).unwrap()["statuses"][0]["limitRemaining"], 70);
        for unlimited in
            [asking("us", "tenant", "etl", 1), asking("eu", "tenant", "web", 1), asking("eu", "path", "/", 1)]
        {
            assert_eq!(
                ask(unlimited).unwrap(),
                json!({ "overallCode": "OK", "statuses": [{ "code": "OK" }] })
            );
        }
        assert!(ask(asking("{eu}", "tenant", "etl", 1)).unwrap_err().contains("InvalidArgument"));
        let unsound =
            json!({ "fleet": "eu", "entries": [{ "name": "tenant:etl", "lease": { "quota": "NaN" } }] });
        assert!(
            call(&server, &["-plaintext"], "cql_throttle.quota.v1.Quotas/Report", &unsound)
                .unwrap_err()
                .contains("out of range")
        );

        server.await_metric(
            "quota_server_calls_total",
            &[("method", "ShouldRateLimit"), ("outcome", "over_limit")],
            1,
        );
        let health = || call(&server, &["-plaintext"], "grpc.health.v1.Health/Check", &json!({}));
        await_eq("the health", Ok(json!({ "status": "SERVING" })), health);
        assert!(server.stop("TERM").0.success());
    }
}

#[test]
fn other_services_draw_on_the_quota_that_the_proxies_report() {
    let (node, server) = (Node::start(), Proxy::quota_server(folder(), ""));
    let policy = "defaults.fleet_rate = '1/h'\ntenants = [{ name = 'Zoë' }]";
    let proxy = Proxy::start(&node, &in_fleet(policy, &grpc_url(&server)));
    for user in ["etl", "José", "Zoë"] {
        proxy.client(user).read();
    }
    await_usage(&proxy, &[("etl", 1), ("Jos%C3%A9", 1), ("Zoë", 1)]);
    for name in ["etl", "José", "Jos%C3%A9", "Zoë"] {
        let answer = call(&server, &["-plaintext"], METHOD, &asking("default", "tenant", name, 1)).unwrap();
        assert_eq!(answer["overallCode"], "OVER_LIMIT", "{name}");
    }
}

#[test]
fn it_requires_mutual_tls_and_traces_go_on_through_it() {
    let (authority, keys, collector) = (Authority::new("ca"), folder(), Collector::start());
    fs::write(keys.path().join("ca.pem"), authority.pem()).unwrap();
    authority.write(keys.path(), "own", &["own", "quotas.test"]);
    let traces = format!("traces = {{ endpoint = 'http://{}', sample = '0%' }}", collector.address);
    let tls = "tls = { cert_file = 'own.pem', key_file = 'own.key', client_ca_file = 'ca.pem' }";
    let server = Proxy::quota_server(keys.clone(), &format!("{traces}\n{tls}"));
    let (request, parent) = (
        asking("default", "tenant", "etl", 1),
        format!("traceparent: 00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)),
    );
    let trusting =
        ["-cacert", "ca.pem", "-servername", "quotas.test", "-connect-timeout", "3", "-rpc-header", &parent];
    assert!(call(&server, &trusting, METHOD, &request).is_err());
    call(&server, &[&trusting[..], &["-cert", "own.pem", "-key", "own.key"]].concat(), METHOD, &request)
        .unwrap();
    let span = collector.await_span("ShouldRateLimit");
    assert_eq!((span.trace_id, span.parent_span_id), (vec![0xAB; 16], vec![0xCD; 8]));

    // The server takes up a certificate with its address, which the proxy checks.
    authority.write(keys.path(), "own", &["own", &server.listen.ip().to_string()]);
    let (node, at) = (Node::start(), keys.path().display());
    let policy = format!("defaults.fleet_rate = '100/s'\n{}", traces.replace("'0%'", "'100%'"));
    let tls =
        format!("tls = {{ ca_file = '{at}/ca.pem', cert_file = '{at}/own.pem', key_file = '{at}/own.key' }}");
    let proxy = Proxy::start(&node, &(in_fleet(&policy, &format!("grpcs://{}", server.listen)) + &tls));
    let load = Load::open(proxy.client("etl"), Request::read(), 10);
    await_share(&proxy, "tenant:etl", 100.0);
    let served = collector.await_span("Report");
    await_eq("whether the proxy's span is its parent", true, || {
        collector.spans().iter().any(|span| span.name == "report" && span.span_id == served.parent_span_id)
    });
    load.stop();
}

#[test]
fn a_call_with_more_hits_than_the_quota_could_repay_is_never_allowed() {
    let store = Server::valkey();
    for line in [String::new(), format!("store = '{}'", store.url("redis"))] {
        let server =
            Proxy::quota_server(folder(), &format!("defaults.fleet_rate = '100/s'\n[fleet]\n{line}"));
        await_eq("/ready", 200, || server.get("/ready").0);
        let codes = [10_000, 211, 210].map(|hits| {
            let request = asking("default", "tenant", "etl", hits);
            call(&server, &["-plaintext"], METHOD, &request).unwrap()["overallCode"].clone()
        });
        assert_eq!(codes, ["OVER_LIMIT", "OVER_LIMIT", "OK"]);
    }
}

const OWN_KEYS: &str = "[tls]\ncert_file = 'own.pem'\nkey_file = 'own.key'\n";

fn folder_with_keys() -> Arc<TempDir> {
    let (authority, keys) = (Authority::new("ca"), folder());
    fs::write(keys.path().join("ca.pem"), authority.pem()).unwrap();
    authority.write(keys.path(), "own", &["own", "quotas.test"]);
    keys
}

#[test]
fn off_loopback_it_does_not_start_unless_clients_need_a_certificate() {
    let keys = folder_with_keys();
    for (file, flags) in [
        ("quota_server.listen = '0.0.0.0:0'".to_owned(), ""),
        ("quota_server.listen = '[::]:0'".to_owned(), "--check"),
        (String::new(), "--listen 0.0.0.0:0"),
        (OWN_KEYS.to_owned(), "--listen 0.0.0.0:0"),
    ] {
        fs::write(keys.path().join("server.toml"), &file).unwrap();
        let mut command = binary();
        command.args(["quota-server", "--config", "server.toml", "--admin", "127.0.0.1:0"]);
        let (code, _, stderr) = run(command.args(flags.split_whitespace()).current_dir(keys.path()));
        assert!(code == 2 && stderr.contains("client_ca_file"), "{file} {flags}: {stderr}");
    }
}

#[test]
fn its_admin_address_can_use_tls() {
    let (authority, keys) = (Authority::new("ca"), folder());
    authority.write(keys.path(), "own", &["own", "proxy"]);
    let mut server = Proxy::quota_server(keys, &OWN_KEYS.replace("[tls]", "[admin.tls]"));
    let tunnel = Tunnel::for_client(server.admin, &authority, None);
    server.admin = tunnel.address;
    assert_eq!(server.get("/live"), (200, "live\n".into()));
}

#[test]
fn a_reload_does_not_take_its_authentication_away() {
    let keys = folder_with_keys();
    let file = keys.path().join("server.toml");
    let settings = |host: &str, more: &str| format!("quota_server.listen = '{host}:0'\n{OWN_KEYS}{more}");
    fs::write(&file, settings("0.0.0.0", "client_ca_file = 'ca.pem'")).unwrap();
    let mut server =
        Proxy::spawn(binary().args(["quota-server", "--admin", "127.0.0.1:0", "--config"]).arg(&file));
    server.listen.set_ip([127, 0, 0, 1].into());
    server.folder = keys;

    fs::write(&file, settings("127.0.0.1", "")).unwrap();
    let failure = server.await_log(&[("message", "reload failed; the earlier settings stay in force")]);
    assert!(failure["error"].as_str().unwrap().contains("client_ca_file"), "{failure}");
    let trusting = ["-cacert", "ca.pem", "-servername", "quotas.test", "-connect-timeout", "2"];
    let request = asking("default", "tenant", "etl", 1);
    assert!(call(&server, &trusting, METHOD, &request).is_err());
    let known = ["-cacert", "ca.pem", "-servername", "quotas.test", "-cert", "own.pem", "-key", "own.key"];
    call(&server, &known, METHOD, &request).unwrap();

    fs::write(&file, settings("127.0.0.1", "client_ca_file = 'ca.pem'")).unwrap();
    server.await_log(&[("message", "some changes need a restart"), ("settings", "quota_server.listen")]);
}
