//! `[[rules]]`: what they match, what they count by, and what they do.

use crate::{exceeded, support::*};

const ONE_AN_HOUR: &str = "rate = '1/h'\non_limit = 'reject'";

fn with_rule(rule: &str) -> (Node, Proxy) {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("[defaults]\nmax_wait = '1m'\n[[rules]]\nname = 'r'\n{rule}"));
    (node, proxy)
}

#[track_caller]
fn is_denied(client: &mut Client, request: &Request) -> bool {
    let reply = client.ask(request);
    if !reply.is_result() {
        assert!(
            reply
                .error(code::INVALID)
                .ends_with("was refused by rules.r.deny (this statement is not allowed)")
        );
    }
    !reply.is_result()
}

#[track_caller]
fn is_limited(client: &mut Client, request: &Request) -> bool {
    let reply = client.ask(request);
    if !reply.is_result() {
        assert!(reply.overloaded().ends_with("exceeded rules.r.rate (1/h); retry after N ms"), "{reply:?}");
    }
    !reply.is_result()
}

#[test]
fn a_rule_denies_what_it_matches_whether_plain_or_prepared() {
    let write = "UPDATE app.data SET v = 1 WHERE k = 1";
    for (matcher, denied, allowed) in [
        ("keyspace = 'SHOP'", "SELECT v FROM /* app. */ \"shop\".carts WHERE k = 1", READ),
        ("table = 'shop.c*'", "select v from Shop.Carts where k = 1", "SELECT v FROM shop.users WHERE k = 1"),
        (
            "table = 'carts'",
            "DELETE FROM any.carts WHERE k = 1",
            "UPDATE app.data SET v = 'any.carts' WHERE k = 1",
        ),
        ("kind = 'read'", READ, write),
        ("kind = 'write'", write, READ),
        ("kind = 'lwt'", "UPDATE app.data SET v = 1 WHERE k = 1 IF EXISTS", write),
        ("kind = 'batch'", "BEGIN BATCH UPDATE app.data SET v = 1 WHERE k = 1; APPLY BATCH", write),
        ("kind = 'scan'", "SELECT v FROM app.data WHERE token(k) > 0", READ),
        ("kind = 'ddl'", "TRUNCATE app.data", write),
        (
            "allow_filtering = true",
            "SELECT v FROM app.data WHERE v = 1 allow  filtering",
            "SELECT v FROM app.data",
        ),
        (
            "statement = 'SELECT v FROM app.data WHERE k = ?'",
            "select V from app.data where k=77 -- hi",
            "SELECT w FROM app.data WHERE k = 1",
        ),
    ] {
        let (node, proxy) = with_rule(&format!("match.{matcher}\ndeny = true"));
        let mut client = proxy.client("app");
        for (text, expected) in [(denied, true), (allowed, false)] {
            let id = client.prepare(text);
            assert_eq!(
                [Request::query(text), Request::execute(&id)].map(|request| is_denied(&mut client, &request)),
                [expected; 2],
                "{text}"
            );
        }
        assert_eq!(node.executed().len(), 2);
        proxy.await_decisions("app", "refused", "rules.r.deny", 2);
    }
}

#[test]
fn a_rule_for_one_tenant_leaves_the_others_and_its_system_reads_alone() {
    let (_node, proxy) = with_rule("match.tenant = 'etl-*'\ndeny = true");
    let mut client = proxy.client("etl-1");
    assert!(is_denied(&mut client, &Request::read()));
    assert!(!is_denied(&mut client, &Request::query("SELECT * FROM system.local")));
    assert!(!is_denied(&mut proxy.client("web"), &Request::read()));
}

#[test]
fn a_rule_sees_through_use_and_batches() {
    let (_node, proxy) = with_rule("match.table = 'shop.carts'\ndeny = true");
    let (mut client, write) = (proxy.client("app"), "UPDATE carts SET v = 1 WHERE k = 1");
    let batch =
        |last| Message::Batch(vec![Entry::Text("UPDATE users SET v = 1 WHERE k = 1".into()), last]).into();
    for (keyspace, denied) in [("shop", true), ("other", false)] {
        client.ask(&Request::query(&format!("USE {keyspace}"))).expect_result();
        let id = client.prepare(write);
        let in_text =
            Request::query(&format!("BEGIN BATCH DELETE FROM users WHERE k = 1 {write} APPLY BATCH"));
        for request in
            [Request::query(write), batch(Entry::Text(write.into())), batch(Entry::Prepared(id)), in_text]
        {
            assert_eq!(is_denied(&mut client, &request), denied, "{request:?}");
        }
    }
}

#[test]
fn what_the_proxy_cannot_read_does_not_get_past_a_rule() {
    let (node, proxy) = with_rule("match.table = 'shop.carts'\ndeny = true");
    let write = "UPDATE shop.carts SET v = 1 WHERE k = 1";
    let id = Login::user("app").connect(node.address()).prepare(write);
    let mut client = proxy.client("app");
    (0..3).for_each(|_| assert_eq!(client.ask(&Request::execute(&id)).unprepared_id(), id));

    let others: String = (0..64).map(|table| format!("DELETE FROM shop.t{table} WHERE k = 1 ")).collect();
    let refusal =
        client.ask(&Request::query(&format!("BEGIN BATCH {others}{write} APPLY BATCH"))).error(code::INVALID);
    assert!(refusal.ends_with("split the batch)"), "{refusal}");
    assert!(node.executed().is_empty());
}

#[test]
fn a_limit_counts_by_what_per_names() {
    // Each differs from the first in one thing more than the one before it, but for the last.
    let others = [
        ("a", "SELECT v FROM one.t WHERE k = 2"),
        ("a", "SELECT w FROM one.t WHERE k = 1"),
        ("a", "SELECT v FROM one.u WHERE k = 1"),
        ("a", "SELECT v FROM two.t WHERE k = 1"),
        ("b", "SELECT v FROM one.t WHERE k = 1"),
    ];
    for (per, expected) in [
        ("rule", [true, true, true, true, true]),
        ("tenant", [true, true, true, true, false]),
        ("keyspace", [true, true, true, false, true]),
        ("table", [true, true, false, false, true]),
        ("statement", [true, false, false, false, true]),
        ("partition", [false, false, false, false, true]),
    ] {
        let (_node, proxy) = with_rule(&format!("per = '{per}'\n{ONE_AN_HOUR}"));
        assert!(!is_limited(&mut proxy.client("a"), &Request::query("SELECT v FROM one.t WHERE k = 1")));
        assert_eq!(
            others.map(|(user, text)| is_limited(&mut proxy.client(user), &Request::query(text))),
            expected,
            "{per}"
        );
    }
}

#[test]
fn a_partition_is_the_same_in_every_statement_and_its_columns_do_not_run_together() {
    for dialect in [Dialect::V4, Dialect { version: 5, ..Dialect::V4 }] {
        let (_node, proxy) = with_rule(&format!("per = 'partition'\n{ONE_AN_HOUR}"));
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        let read = Request::execute(&client.prepare("SELECT v FROM app.data WHERE k1 = ? AND k2 = ?"));
        let write = Request::execute(&client.prepare("UPDATE app.data SET v = ? WHERE k1 = ? AND k2 = ?"));
        assert!(!is_limited(&mut client, &read.clone().with_values(&[b"ab", b"c"])));
        assert!(is_limited(&mut client, &write.with_values(&[b"value", b"ab", b"c"])));
        assert!(!is_limited(&mut client, &read.with_values(&[b"a", b"bc"])));
    }
}

#[test]
fn a_batch_spends_from_each_of_its_partitions() {
    let (_node, proxy) = with_rule(&format!("per = 'partition'\n{ONE_AN_HOUR}"));
    let mut client = proxy.client("app");
    let id = client.prepare("DELETE FROM app.data WHERE k = ?");
    let batch = |keys: [u8; 2]| Message::Batch(keys.map(|key| Entry::Bound(id.clone(), key)).into()).into();
    assert_eq!(
        [[1, 2], [3, 2], [3, 4]].map(|keys| is_limited(&mut client, &batch(keys))),
        [false, true, false]
    );
}

#[test]
fn a_hot_key_that_waits_holds_up_no_other_key_on_its_connection() {
    let node = Node::start();
    let config = "[defaults]\nmax_wait = '2h'\nmax_queue = 100\n[[rules]]\nname = 'r'\nper = 'partition'\nrate = '1/h'";
    let proxy = Proxy::start(&node, config);
    let mut client = proxy.client("app");
    let read = Request::execute(&client.prepare("SELECT v FROM app.data WHERE k = ?"));
    client.send(0..200, &read.clone().with_values(&[b"hot"]));
    let replies = client.receive_many(150);
    replies[0].expect_result();
    assert!(replies[1..].iter().all(|reply| reply.overloaded() == exceeded("app", "rules.r.max_queue (50)")));
    for key in 0..=255 {
        client.ask(&read.clone().with_values(&[&[key]])).expect_result();
    }
    proxy.await_metric("queue_depth", &[], 50);
}

#[test]
fn a_hot_key_is_still_held_among_more_keys_than_are_remembered() {
    let (_node, proxy) = with_rule("per = 'partition'\nrate = '1/min'\non_limit = 'reject'");
    let mut client = proxy.client("app");
    let read = Request::execute(&client.prepare("SELECT v FROM app.data WHERE k = ?"));
    let hot = read.clone().with_values(&[b"hot"]);
    client.ask(&hot).expect_result();
    for round in 0..80u8 {
        (0..500).for_each(|key: i16| {
            client.send([key], &read.clone().with_values(&[&[&[round], &key.to_be_bytes()[..]].concat()]))
        });
        client.expect_results(0..500);
        assert!(client.ask(&hot).overloaded().contains("rules.r.rate"), "round {round}");
    }
}

#[test]
fn a_rule_holds_scans_to_so_many_at_once_and_lets_reads_pass() {
    let (node, proxy) = with_rule("match.kind = 'scan'\nmax_in_flight = 2");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..5, &Request::query("SELECT v FROM app.data"));
    client.send(5..8, &Request::read());
    node.await_in_flight(5);
    node.resume();
    client.expect_results(0..8);
    assert_eq!(node.executed_streams(), [0, 1, 5, 6, 7, 2, 3, 4]);
    proxy.await_decisions("app", "delayed", "rules.r.max_in_flight", 3);
}

#[test]
fn a_rule_gives_a_priority_within_one_tenant() {
    let node = Node::start();
    let config = "[defaults]\nmax_wait = '1m'\nmax_in_flight = 1\n[[rules]]\nname = 'r'\nmatch.kind = 'scan'\npriority = 'background'";
    let proxy = Proxy::start(&node, config);
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..100, &Request::query("SELECT v FROM app.data"));
    client.send(100..200, &Request::read());
    proxy.await_metric("queue_depth", &[], 199);
    node.resume();
    client.expect_results(0..200);
    let scans = node.executed_streams()[..100].iter().filter(|stream| **stream < 100).count();
    assert!((18..=23).contains(&scans), "{scans}");
}
