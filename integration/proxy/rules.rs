//! `[[rules]]`: what they match, what they count by, and what they do.

mod partitions;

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
        (
            "kind = 'scan'",
            "SELECT v FROM app.data WHERE state = 1",
            "SELECT v FROM app.data WHERE k IN (1, 2)",
        ),
        (
            "kind = 'scan'",
            "SELECT v FROM app.data WHERE state > 0 LIMIT ?",
            "SELECT v FROM app.data WHERE k = ? AND c > ? ALLOW FILTERING",
        ),
        (
            "kind = 'scan'",
            "SELECT v FROM app.pairs WHERE k1 = 'a'",
            "SELECT v FROM app.pairs WHERE k2 = 1 AND k1 = 'a'",
        ),
        (
            "kind = 'read'",
            "SELECT v FROM app.data WHERE k = 1 ALLOW FILTERING",
            "SELECT v FROM app.data WHERE c = 1",
        ),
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
    assert!(node.executed().is_empty());
}

/// The statements as a BATCH, as a batch in one text, and as that text prepared.
fn batches(client: &mut Client, statements: &[String]) -> [Request; 3] {
    let text = format!("BEGIN BATCH {} APPLY BATCH", statements.join("; "));
    let entries = statements.iter().cloned().map(Entry::Text).collect();
    [Message::Batch(entries).into(), Request::query(&text), Request::execute(&client.prepare(&text))]
}

#[test]
fn a_batch_of_any_variety_runs_beside_a_limit_on_another_table() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    proxy.command(&["limit", "--table", "other.unrelated", "--rate", "100/s"]);
    let mut client = proxy.client("app");
    for count in [65, 100, 3000] {
        let inserts: Vec<_> =
            (0..count).map(|n| format!("INSERT INTO app.data (k, c{n}) VALUES (1, 2)")).collect();
        for batch in batches(&mut client, &inserts) {
            client.ask(&batch).expect_result();
        }
    }
    assert_eq!(node.executed().len(), 9);
}

#[test]
fn a_rule_sees_the_last_statement_of_a_varied_batch() {
    let (node, proxy) = with_rule("match.table = 'shop.carts'\ndeny = true");
    let mut client = proxy.client("app");
    let mut deletes: Vec<_> = (0..3000).map(|n| format!("DELETE FROM shop.t{n} WHERE k = 1")).collect();
    deletes.push("DELETE FROM shop.carts WHERE k = 1".into());
    assert_eq!(batches(&mut client, &deletes).map(|batch| is_denied(&mut client, &batch)), [true; 3]);
    assert!(node.executed().is_empty());
}

#[test]
fn a_rule_sees_each_statement_of_a_transaction() {
    let read = "SELECT v FROM shop.carts WHERE k = 1";
    let write = "UPDATE app.data SET v = 1 WHERE k = 1";
    let only_writes = format!("BEGIN TRANSACTION {write}; COMMIT TRANSACTION");
    for (matcher, body) in [
        ("table = 'shop.carts'", format!("{read};")),
        ("table = 'shop.carts'", format!("LET a = ({read}); SELECT a.v; {write};")),
        ("kind = 'read'", format!("LET a = ({read} LIMIT 1); {write};")),
        (&format!("statement = '{read}'"), format!("LET a = ({read}); {write};")),
        ("kind = 'lwt'", format!("LET a = ({read}); IF a IS NULL THEN {write}; END IF")),
    ] {
        let (_node, proxy) = with_rule(&format!("match.{matcher}\ndeny = true"));
        let mut client = proxy.client("app");
        let text = format!("BEGIN TRANSACTION {body} COMMIT TRANSACTION");
        let id = client.prepare(&text);
        let requests = [Request::query(&text), Request::execute(&id), Request::query(&only_writes)];
        assert_eq!(requests.map(|request| is_denied(&mut client, &request)), [true, true, false], "{text}");
    }
}

#[test]
fn a_table_is_found_however_the_rule_and_the_statement_spell_it() {
    for table in ["shop.carts", "SHOP.Carts", "\"Shop\".\"Carts\"", "shop . carts"] {
        let (_node, proxy) = with_rule(&format!("match.table = '{table}'\ndeny = true"));
        let mut client = proxy.client("app");
        for name in ["SHOP.CARTS", "\"shop\".carts", "\"Shop\".\"Carts\"", "shop/**/.\ncarts"] {
            assert!(
                is_denied(&mut client, &Request::query(&format!("DELETE FROM {name} WHERE k = 1"))),
                "{name}"
            );
        }
    }
}

#[test]
fn a_tenant_is_found_by_its_name_as_written_and_as_shown() {
    let long = "é".repeat(60);
    for (user, written) in [
        ("José", "José"),
        ("José", "Jos%C3%A9"),
        ("José", "Jos?"),
        ("数据组", "数据*"),
        ("etl (50%)", "etl (50%)"),
        (&long, &long),
    ] {
        let (_node, proxy) = with_rule(&format!("match.tenant = '{written}'\ndeny = true"));
        assert!(is_denied(&mut proxy.client(user), &Request::read()), "{written}");
        assert!(!is_denied(&mut proxy.client("Joseph"), &Request::read()), "{written}");

        let node = Node::start();
        let proxy = Proxy::start(&node, "");
        proxy.command(&["limit", "--tenant", written, "--deny"]);
        assert!(proxy.client(user).ask(&Request::read()).error(code::INVALID).contains("temporary.deny"));
    }
}

#[test]
fn a_listed_tenant_gets_its_clients_by_either_spelling_and_labels_keep_their_form() {
    let node = Node::start();
    for (entry, label) in [
        ("name = 'José'", "José"),
        ("name = 'Jos%C3%A9'", "Jos%C3%A9"),
        ("name = 'listed'\nmatch.user = 'José'", "listed"),
        ("name = 'listed'\nmatch.user = 'Jos%C3%A9'", "listed"),
        ("name = 'José'\nmatch.user = 'another'", "(user) Jos%C3%A9"),
        ("name = 'another'", "Jos%C3%A9"),
    ] {
        let proxy = Proxy::start(&node, &format!("[[tenants]]\n{entry}"));
        proxy.client("José").read();
        proxy.await_decisions(label, "admitted", "none", 1);
    }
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
        ("partition", [false, true, false, false, true]),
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
    let batch = |keys: [u8; 2]| {
        Message::Batch(keys.map(|key| Entry::Bound(id.clone(), vec![vec![key]])).into()).into()
    };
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

#[test]
fn a_limit_on_what_no_proxy_has_seen_is_set_and_says_so() {
    let node = Node::start();
    let [busy, idle] = [(); 2].map(|()| Proxy::start(&node, "[[tenants]]\nname = 'listed'"));
    let source = fresh_ip();
    let mut client = Login::user("José").source(source).connect(busy.listen);
    let read = "SELECT v FROM app.data WHERE k = ?";
    let id = client.prepare(read);
    client.ask(&Request::execute(&id).with_values(&[b"key"])).expect_result();
    let partition = busy.json(&["top"])["partitions"][0]["id"].as_str().unwrap().to_owned();
    let limit = |flag: &str, value: &str| {
        let admins = format!("{},{}", busy.admin, idle.admin);
        let (code, stdout, stderr) =
            run(binary().args(["limit", "--admin", &admins, "--rate", "1000/s", flag, value]));
        assert!(code == 0 && stdout.contains("rate 1000/s"), "{stdout}{stderr}");
        stderr
    };
    for (flag, seen, unseen) in [
        ("--tenant", "José", "Jose"),
        ("--tenant", "J*", "listed"),
        ("--address", &source.to_string(), "192.0.2.0/24"),
        ("--table", "APP.d*", "app.date"),
        ("--statement", read, "SELECT w FROM app.data WHERE k = ?"),
        ("--partition", &partition, "0123456789abcdef"),
    ] {
        assert_eq!(limit(flag, seen), "", "{seen}");
        assert!(limit(flag, unseen).starts_with(&format!("warning: {flag} matches nothing")), "{unseen}");
    }
    let outcome = busy.json(&["limit", "--tenant", "José", "--table", "date", "--deny"]);
    assert_eq!(outcome["unseen"], serde_json::json!(["table"]));
}
