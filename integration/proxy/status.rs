//! `status`.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn it_merges_three_proxies_and_names_a_dead_one() {
    let node = Node::start();
    let config = "defaults = { rate = '1/h', burst = 4, max_wait = '2h', max_queue = 2, on_limit = 'queue' }";
    let [a, b, c, dead] = [(); 4].map(|()| Proxy::start(&node, config));
    let addresses = [&a, &b, &c, &a, &dead].map(|proxy| proxy.admin.to_string());
    dead.stop("KILL");
    let mut clients = [&a, &b, &c].map(|proxy| proxy.client("etl"));
    clients.iter_mut().for_each(|client| _ = client.read());
    node.hold();
    for client in &mut clients {
        client.send(0..10, &Request::read());
        client.receive_many(5);
    }
    let status = |more: &[&str]| run(binary().args(["status", "--admin", &addresses.join(",")]).args(more));

    let (code, stdout, stderr) = status(&["--json"]);
    assert!(code == 1 && stderr.contains(&addresses[4]), "{stderr}");
    let merged: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(merged["proxies"].as_array().unwrap().len(), 3);
    assert_eq!(merged["unanswered"][0]["admin"], addresses[4]);
    for (rows, name) in [("tenants", "etl".into()), ("nodes", node.address().to_string())] {
        let [row] = merged[rows].as_array().unwrap().as_slice() else { panic!("{merged}") };
        let counts =
            ["name", "queued", "in_flight", "refused_last_minute", "connections"].map(|key| row[key].clone());
        assert_eq!(json!(counts), json!([name, 6, 9, 15, 3]));
        assert!(row["rate"].as_f64().unwrap() > 0.0 && row["p99_ms"].as_f64().unwrap() > 0.0, "{row}");
    }

    let text = status(&[]).1;
    let line = |start: &str| {
        text.lines().find(|line| line.starts_with(start)).unwrap().split_whitespace().collect::<Vec<_>>()
    };
    assert_eq!(line(&addresses[4])[1..], ["no", "answer"]);
    assert_eq!(line("etl")[2..5], ["6", "9", "15"], "{text}");
}

#[test]
fn one_proxy_at_two_addresses_counts_once_and_a_node_s_trouble_is_shown() {
    let node = Node::start();
    node.stop();
    let mut proxy = Proxy::start(&node, "admin.listen = '0.0.0.0:0'");
    proxy.admin.set_ip(fresh_ip());
    let other = format!("localhost:{}", proxy.admin.port());
    await_eq("the node's trouble", json!("down"), || proxy.json(&["status"])["nodes"][0]["trouble"].clone());
    assert_eq!(proxy.command(&["status", "--admin", &other]).matches("not ready").count(), 1);
}
