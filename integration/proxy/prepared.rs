//! The proxy learns prepared statements from the answers that pass through it.

use std::collections::HashMap;

use crate::support::*;

#[test]
fn an_unknown_id_is_unprepared_until_the_driver_prepares_it_again() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for (n, dialect) in Dialect::ALL.into_iter().enumerate() {
        let (text, login) = (format!("{READ} LIMIT {n}"), Login::user("app").dialect(dialect));
        let id = login.connect(node.address()).prepare(&text);
        let mut client = login.connect(proxy.listen);
        assert_eq!(client.ask(&Request::execute(&id)).unprepared_id(), id);
        assert_eq!(node.executed().len(), n);
        assert_eq!(client.prepare(&text), id);
        // The tenant's other connections now know it too.
        assert_eq!(login.connect(proxy.listen).ask(&Request::execute(&id)).rows().cells, [[[0]]]);
    }
}

#[test]
fn an_id_that_comes_back_still_unknown_is_forwarded_and_limited() {
    let node = Node::start();
    let proxy = Proxy::start(&node, crate::ONE_AN_HOUR);
    let id = Login::user("app").connect(node.address()).prepare(READ);
    let mut client = proxy.client("app");
    assert_eq!(client.ask(&Request::execute(&id)).unprepared_id(), id);
    client.ask(&Request::execute(&id)).expect_result();
    assert_eq!(client.ask(&Request::execute(&id)).overloaded(), crate::spent("app"));
}

#[test]
fn a_batch_is_told_its_first_unknown_id() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let texts = [1, 2, 3].map(|k| format!("INSERT INTO app.data (k) VALUES ({k})"));
    let ids = texts.each_ref().map(|text| Login::user("app").connect(node.address()).prepare(text));
    let batch = Request::from(Message::Batch(ids.clone().map(Entry::Prepared).into()));
    let mut client = proxy.client("app");
    client.prepare(&texts[0]);
    for index in [1, 2] {
        assert_eq!(client.ask(&batch).unprepared_id(), ids[index]);
        client.prepare(&texts[index]);
    }
    client.ask(&batch).expect_result();
    assert_eq!(node.executed().len(), 1);
}

#[test]
fn one_tenants_statements_are_unknown_to_another() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let id = proxy.client("alice").prepare(READ);
    assert_eq!(proxy.client("bob").ask(&Request::execute(&id)).unprepared_id(), id);
}

#[test]
fn the_nodes_own_unprepared_passes_through() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut client = proxy.client("app");
    let id = client.prepare(READ);
    node.evict_prepared();
    assert_eq!(client.ask(&Request::execute(&id)).error(code::UNPREPARED), "Prepared query not found");
    assert_eq!(client.prepare(READ), id);
    client.ask(&Request::execute(&id)).expect_result();
}

#[test]
fn a_read_of_peers_by_an_id_still_unknown_shows_no_real_address() {
    let ring = Ring::new(2);
    let proxy = Proxy::start(&ring[0], "");
    let id = Login::user("app").connect(ring[0].address()).prepare("SELECT * FROM system.peers_v2");
    let mut client = proxy.client("app");
    assert_eq!(client.ask(&Request::execute(&id)).unprepared_id(), id);
    let shown = client.ask(&Request::execute(&id)).rows().addresses("native_address", "native_port");
    assert_eq!(shown, [crate::discovery::discover(&mut client)[&1]]);
}

/// Sends the requests some hundreds at a time, and gives their replies in order.
fn ask_all(client: &mut Client, requests: impl Iterator<Item = Request>) -> Vec<Reply> {
    let mut replies = Vec::new();
    for round in requests.collect::<Vec<_>>().chunks(500) {
        let bytes: Vec<_> =
            (0..).zip(round).flat_map(|(stream, request)| client.sender.encode([stream], request)).collect();
        client.write(&bytes);
        replies.extend(client.receive_many(round.len()));
    }
    replies
}

fn prepare_many(client: &mut Client, table: &str, count: usize) -> Vec<Vec<u8>> {
    let prepares = (0..count).map(|n| Request::prepare(&format!("SELECT v{n} FROM app.{table} WHERE k = ?")));
    ask_all(client, prepares).iter().map(Reply::prepared_id).collect()
}

fn execute_all(client: &mut Client, ids: &[Vec<u8>]) -> Vec<Reply> {
    ask_all(client, ids.iter().map(|id| Request::execute(id).with_values(&[b"key"])))
}

fn overflows(proxy: &Proxy) -> f64 {
    proxy.metrics().get("table_overflows_total", &[("table", "prepared")]).unwrap()
}

/// Room for about 2,000 statements of one tenant.
const SMALL: &str = "global.max_memory = '4MiB'\n";

#[test]
fn a_tenant_cycles_through_twenty_thousand_statements() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[[rules]]\nname = 'r'\nmatch.table = 'other'\ndeny = true");
    let mut client = proxy.client("app");
    let ids = prepare_many(&mut client, "data", 20_000);
    for _ in 0..2 {
        assert!(execute_all(&mut client, &ids).iter().all(Reply::is_result));
    }
    assert_eq!(overflows(&proxy), 0.0);
}

#[test]
fn a_tenant_that_comes_after_thousands_of_others_has_its_statements_known() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for tenant in 0..2200 {
        prepare_many(&mut proxy.client(&format!("tenant{tenant}")), "data", 60);
    }
    let mut client = proxy.client("late");
    let ids = prepare_many(&mut client, "data", 300);
    for _ in 0..30 {
        assert!(execute_all(&mut client, &ids).iter().all(Reply::is_result));
    }
    assert_eq!(overflows(&proxy), 0.0);
}

#[test]
fn a_full_cache_forwards_what_it_does_not_know_and_evicts_no_other_tenants() {
    let node = Node::start();
    let proxy = Proxy::start(&node, SMALL);
    let mut quiet = proxy.client("quiet");
    let kept = prepare_many(&mut quiet, "kept", 200);
    let mut busy = proxy.client("busy");
    let ids = prepare_many(&mut busy, "data", 4000);
    assert!(proxy.metrics().get("prepared_bytes", &[]).unwrap() <= f64::from(2 << 20));

    assert!(execute_all(&mut quiet, &kept).iter().all(Reply::is_result));
    assert_eq!(overflows(&proxy), 0.0);
    assert!(execute_all(&mut busy, &ids).iter().all(Reply::is_result));
    assert!((1000.0..3000.0).contains(&overflows(&proxy)), "{}", overflows(&proxy));
}

#[test]
fn a_full_cache_is_no_way_around_a_rule() {
    let node = Node::start();
    let proxy = Proxy::start(&node, SMALL);
    let mut client = proxy.client("app");
    let ids = prepare_many(&mut client, "secret", 4000);

    proxy.command(&["limit", "--tenant", "app", "--rate", "1/h", "--on-limit", "reject"]);
    let replies = execute_all(&mut client, &ids);
    replies[0].expect_result();
    assert!(replies[1..].iter().all(|reply| reply.overloaded().contains("temporary.rate")));

    proxy.command(&["limit", "--tenant", "app", "--max-in-flight", "1000"]);
    proxy.command(&["limit", "--table", "app.secret", "--deny"]);
    assert!(!execute_all(&mut client, &ids).iter().any(Reply::is_result));
    assert_eq!(node.executed().len(), 1);
    // What is allowed still runs.
    let allowed = prepare_many(&mut client, "data", 1);
    execute_all(&mut client, &allowed)[0].expect_result();
}

/// Sends the request as a driver does, which prepares each statement that it is asked for.
fn ask_preparing(client: &mut Client, request: &Request, texts: &HashMap<Vec<u8>, String>) -> Reply {
    for _ in 0..=2 * texts.len() {
        let reply = client.ask(request);
        if !reply.message.starts_with(&code::UNPREPARED.to_be_bytes()) {
            return reply;
        }
        client.prepare(&texts[&reply.unprepared_id()]);
    }
    panic!("the proxy goes on asking for statements");
}

/// An insert whose text the proxy has to keep, of about this many bytes.
fn long_insert(table: &str, key: usize, bytes: usize) -> String {
    format!("INSERT INTO app.{table} (k, v) VALUES ({key}, '{}')", "x".repeat(bytes))
}

/// Executes one statement, or a batch of several, which the tenant has no room for.
fn ask_beyond_the_room(client: &mut Client, inserts: &[String]) -> Reply {
    let ids: Vec<_> = inserts.iter().map(|text| client.prepare(text)).collect();
    let request = match ids.as_slice() {
        [id] => Request::execute(id),
        _ => Request::from(Message::Batch(ids.iter().cloned().map(Entry::Prepared).collect())),
    };
    client.ask(&request).error(code::UNPREPARED);
    ask_preparing(client, &request, &ids.into_iter().zip(inserts.iter().cloned()).collect())
}

/// One long statement, a batch in one text, and a batch of short ones. The last statement of each is on this table.
fn too_large_for_the_room(table: &str) -> [Vec<String>; 3] {
    let long = long_insert(table, 0, 100_000);
    let in_one_text = format!("BEGIN BATCH {}; {long} APPLY BATCH", long_insert("data", 0, 1));
    let short = (1..30).map(|key| long_insert("data", key, 3000)).chain([long_insert(table, 30, 3000)]);
    [vec![long], vec![in_one_text], short.collect()]
}

#[test]
fn statements_that_exceed_their_tenants_cache_run_and_meet_its_rules() {
    let node = Node::start();
    let rule = "[[rules]]\nname = 'r'\nmatch = { tenant = 'ruled', table = 'app.secret' }\ndeny = true";
    let split = "[[tenants]]\nname = 'split'\nmatch.user = 'split'\nsplit_by = 'keyspace'";
    let proxy = Proxy::start(&node, &format!("{SMALL}{rule}\n{split}"));
    for tenant in 0..4 {
        let mut greedy = proxy.client(&format!("greedy{tenant}"));
        (0..35).for_each(|key| drop(greedy.prepare(&long_insert("data", key, 30_000))));
    }

    for inserts in too_large_for_the_room("secret") {
        let refusal = ask_beyond_the_room(&mut proxy.client("ruled"), &inserts).error(code::INVALID);
        assert!(refusal.contains("deny"), "{refusal}");
    }
    assert!(node.executed().is_empty());
    for tenant in ["ruled", "split"] {
        for inserts in too_large_for_the_room("data") {
            ask_beyond_the_room(&mut proxy.client(tenant), &inserts).expect_result();
        }
    }
    assert_eq!(node.executed().len(), 6);
    proxy.await_idle();
}
