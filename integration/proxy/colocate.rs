//! `colocate` turns a cassandra.yaml into the settings of the proxy beside that node.

use std::fs;

use tempfile::TempDir;

use crate::support::*;

fn colocate(yaml: &str, options: &[&str]) -> (i32, String, String) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("cassandra.yaml");
    fs::write(&file, yaml).unwrap();
    run(binary().arg("colocate").arg(file).args(options))
}

#[track_caller]
fn printed(yaml: &str, options: &[&str]) -> String {
    let (code, stdout, stderr) = colocate(&format!("partitioner: any\n{yaml}"), options);
    assert_eq!(code, 0, "{stderr}");
    stdout
}

#[test]
fn each_way_of_naming_the_node_gives_settings_that_load() {
    let wildcard = "rpc_address: 0.0.0.0\nbroadcast_rpc_address: 10.0.0.1";
    let moved = "rpc_address: 127.0.0.1\nbroadcast_rpc_address: 10.0.0.1";
    let (both, one) =
        (&["rpc_address: 127.0.0.1", "broadcast_rpc_address: 10.0.0.1"][..], &["rpc_address: 127.0.0.1"][..]);
    for (yaml, options, listen, node, changes) in [
        ("rpc_address: 10.0.0.1", &[][..], "10.0.0.1:9042", "127.0.0.1:9042", both),
        (
            "rpc_address: '10.0.0.1' # eth0\r\nnative_transport_port: \"9142\"",
            &[],
            "10.0.0.1:9142",
            "127.0.0.1:9142",
            both,
        ),
        ("rpc_interface: eth0", &["--address", "10.0.0.1"], "10.0.0.1:9042", "127.0.0.1:9042", both),
        (wildcard, &[], "10.0.0.1:9042", "127.0.0.1:9042", one),
        (
            "rpc_address: 10.0.0.1\nbroadcast_rpc_address: 192.0.2.1",
            &[],
            "10.0.0.1:9042",
            "127.0.0.1:9042",
            one,
        ),
        (moved, &[], "10.0.0.1:9042", "127.0.0.1:9042", &[]),
        (
            "rpc_address: localhost",
            &[],
            "127.0.0.1:9042",
            "127.0.0.2:9042",
            &["rpc_address: 127.0.0.2", "broadcast_rpc_address: 127.0.0.1"],
        ),
        ("rpc_address: 10.0.0.1", &["--redirect"], "10.0.0.1:9043", "10.0.0.1:9042", &[]),
        (wildcard, &["--redirect"], "0.0.0.0:9043", "127.0.0.1:9042", &[]),
    ] {
        let text = printed(yaml, options);
        assert_eq!(
            text.lines().filter_map(|line| line.strip_prefix("#      ")).collect::<Vec<_>>(),
            changes,
            "{yaml}"
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("proxy.toml"), text).unwrap();
        let (code, in_force, stderr) =
            run(binary().args(["check", "--config"]).arg(folder.path().join("proxy.toml")));
        assert_eq!(code, 0, "{stderr}");
        let in_force: toml::Table = in_force.parse().unwrap();
        assert_eq!(
            (in_force["listen"].as_str(), in_force["cassandra"]["nodes"][0].as_str()),
            (Some(listen), Some(node))
        );
        let told = in_force.get("advertise_port").and_then(toml::Value::as_integer);
        assert_eq!(told, (options == ["--redirect"]).then_some(9042));
    }
}

#[test]
fn the_proxy_asks_of_drivers_what_the_node_did() {
    let tls = |more: &str| {
        let stores = "keystore: /etc/node.jks, keystore_password: secret, truststore: /etc/ca.jks";
        let text = printed(
            &format!("rpc_address: 10.0.0.1\nclient_encryption_options: {{ {stores}, {more} }}"),
            &[],
        );
        assert!(!text.contains("secret"));
        text.parse::<toml::Table>().unwrap()
    };
    assert_eq!(tls("enabled: false").get("tls"), None);
    let optional = tls("enabled: true, optional: true");
    assert_eq!((optional["tls"]["optional"].as_bool(), optional["cassandra"].get("tls")), (Some(true), None));
    let mutual = tls("enabled: true, require_client_auth: true");
    assert_eq!(mutual["tls"]["optional"].as_bool(), Some(false));
    assert_eq!(mutual["tls"]["client_truststore"].as_str(), Some("/etc/ca.jks"));
    assert_eq!(mutual["cassandra"]["tls"]["keystore"].as_str(), Some("/etc/node.jks"));
}

#[test]
fn a_node_that_it_cannot_proxy_is_explained() {
    for (yaml, words) in [
        ("listen = 1", "this is no cassandra.yaml"),
        ("partitioner: [", "line"),
        ("partitioner: any\nrpc_address:", "--address"),
        ("partitioner: any\nrpc_address: 0.0.0.0", "broadcast_rpc_address"),
        ("partitioner: any\nnative_transport_port_ssl: 9142", "second port"),
        ("partitioner: any\nauthenticator: { class_name: MutualTlsAuthenticator }", "by certificate"),
    ] {
        let (code, stdout, stderr) = colocate(yaml, &[]);
        assert!(code == 2 && stdout.is_empty() && stderr.contains(words), "{stderr}");
    }
}
