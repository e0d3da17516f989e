//! The rankings.

use serde_json::json;

use crate::support::*;

#[test]
fn a_flood_comes_first_in_every_ranking_and_its_keys_are_shown_only_on_request() {
    let node = Node::start();
    let proxies = [(); 2].map(|()| Proxy::start(&node, "defaults.split_by = 'column:k1'"));
    let source = fresh_ip();
    let loads = proxies.each_ref().map(|proxy| {
        let mut client = Login::user("etl").source(source).connect(proxy.listen);
        let read =
            Request::execute(&client.prepare("SELECT v FROM app.data WHERE k1 = ? AND k2 = ? LIMIT 77"));
        let quiet =
            Load::open(proxy.client("web"), Request::query("SELECT w FROM app.other WHERE k = 'alice'"), 20);
        [quiet, Load::closed(client, read.with_values(&[b"\xCA", b"\xFE"]), 32)]
    });
    let other = proxies[1].admin.to_string();
    let top =
        |more: &[&str]| proxies[0].json(&[&["top", "--admin", &other, "--sort", "requests"], more].concat());
    let ranked = eventually(|| {
        Some(top(&["--keys"]))
            .filter(|top| top["tenants"][1]["id"] == "web")
            .ok_or("web is not second".into())
    });

    assert_eq!(ranked["proxies"], 2);
    let first = |ranking: &str, key: &str| ranked[ranking][0][key].clone();
    let seen = [
        ("tenants", "id"),
        ("addresses", "id"),
        ("statements", "label"),
        ("partitions", "label"),
        ("partitions", "key"),
        ("customers", "key"),
    ];
    let outline = "SELECT v FROM app.data WHERE k1 = ? AND k2 = ? LIMIT ?";
    assert_eq!(
        json!(seen.map(|(ranking, key)| first(ranking, key))),
        json!(["etl", source, outline, "app.data", "0xca, 0xfe", "0xca"])
    );
    assert!(
        ["requests", "node_seconds", "bytes", "p99_ms"]
            .iter()
            .all(|key| first("statements", key).as_f64().unwrap() > 0.0)
    );
    assert!(!ranked["statements"].to_string().contains("alice"));

    assert!(["0xca", "alice"].iter().all(|key| !top(&[]).to_string().contains(key)));
    let text = proxies[0].command(&["top"]);
    assert!(
        text.contains(outline)
            && text.contains(first("partitions", "id").as_str().unwrap())
            && !text.contains("0xca"),
        "{text}"
    );
    loads.into_iter().flatten().for_each(|load| assert_eq!(load.stop().errors.count, 0));
}

#[test]
fn a_client_s_text_cannot_reach_the_terminal_as_anything_but_text() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "defaults.split_by = 'keyspace'");
    proxy
        .client("\x1b]0;x\x07")
        .ask(&Request::query("DELETE FROM \"\x1b[2J\u{9b}\".\"\n\" WHERE k = 1"))
        .expect_result();
    for command in [&["top", "--keys"][..], &["status"]] {
        let text = proxy.command(command);
        assert!(
            text.contains("%1B]0;x%07") && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
    }
}
