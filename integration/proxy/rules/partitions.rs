//! Rules, limits and rankings by partition, and how the proxy learns what a table's partition key is.

use crate::support::*;

const FIVE_EACH: &str =
    "[[rules]]\nname = 'r'\nper = 'partition'\nrate = '1/h'\nburst = 5\non_limit = 'reject'";
const SEVEN: &[u8] = &[0, 0, 0, 7];

/// The statement and its values for the request with this number. Each names partition 7, and varies otherwise.
type Spelling = fn(i32) -> (String, Vec<Vec<u8>>);

fn int(number: i32) -> Vec<u8> {
    number.to_be_bytes().into()
}

const SPELLINGS: [Spelling; 8] = [
    |_| ("SELECT v FROM app.data WHERE k = ?".into(), vec![int(7)]),
    |n| ("SELECT v FROM app.data WHERE k IN (?, ?)".into(), vec![int(7), int(n)]),
    |n| ("SELECT v FROM app.data WHERE k IN ?".into(), vec![[2, 4, 7, 4, n].map(int).concat()]),
    |n| (format!("SELECT v FROM app.data WHERE k IN ({n}, 7)"), vec![]),
    |n| ("INSERT INTO app.data (k, v) VALUES (7, ?)".into(), vec![int(n)]),
    |n| (format!("INSERT INTO app.data (v, k) VALUES ({n}, :key)"), vec![int(7)]),
    |n| (format!("INSERT INTO app.data JSON '{{\"k\": 7, \"v\": {n}}}'"), vec![]),
    |n| {
        (
            format!(
                "BEGIN BATCH DELETE FROM app.data WHERE k IN ({n}) DELETE FROM app.data WHERE k = 7 APPLY BATCH"
            ),
            vec![],
        )
    },
];

fn request(client: &mut Client, (text, values): (String, Vec<Vec<u8>>), is_prepared: bool) -> Request {
    Request {
        values,
        ..if is_prepared { Request::execute(&client.prepare(&text)) } else { Request::query(&text) }
    }
}

/// How many of 40 requests, sent at once, are served.
fn served(client: &mut Client, spelling: Spelling, is_prepared: bool) -> usize {
    let requests: Vec<_> = (100..140).map(|n| request(client, spelling(n), is_prepared)).collect();
    (0..).zip(&requests).for_each(|(stream, request)| client.send([stream], request));
    let (results, refusals): (Vec<_>, Vec<_>) =
        client.receive_many(40).into_iter().partition(Reply::is_result);
    assert!(refusals.iter().all(|reply| reply.overloaded().contains("rules.r.rate")));
    results.len()
}

#[test]
fn a_hot_partition_is_limited_however_it_is_named_from_the_first_request() {
    let node = Node::start();
    let cases = SPELLINGS.into_iter().flat_map(|spelling| [(spelling, false), (spelling, true)]);
    for ((spelling, is_prepared), dialect) in cases.zip(Dialect::ALL.into_iter().cycle()) {
        let proxy = Proxy::start(&node, FIVE_EACH);
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        assert_eq!(served(&mut client, spelling, is_prepared), 5, "{:?} in {dialect:?}", spelling(0));
        assert_eq!(served(&mut client, SPELLINGS[0], true), 0, "{:?} in {dialect:?}", spelling(0));
    }
}

#[test]
fn a_key_that_the_node_makes_up_is_no_hot_partition() {
    let node = Node::start();
    let proxy = Proxy::start(&node, FIVE_EACH);
    let insert: Spelling = |_| ("INSERT INTO app.data (k, v) VALUES (uuid(), ?)".into(), vec![int(1)]);
    assert_eq!(
        [true, false].map(|is_prepared| served(&mut proxy.client("app"), insert, is_prepared)),
        [40; 2]
    );
}

#[test]
fn top_names_the_hot_partition_of_lists_and_a_limit_on_it_meets_every_spelling() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut client = proxy.client("app");
    let hottest = eventually(|| {
        served(&mut client, SPELLINGS[1], true);
        let hottest = proxy.json(&["top", "--keys", "--sort", "requests"])["partitions"][0].clone();
        if hottest["key"] == "7" { Ok(hottest) } else { Err(format!("the hottest is {hottest}")) }
    });
    assert_eq!(hottest["label"], "app.data");

    proxy.command(&["limit", "--partition", hottest["id"].as_str().unwrap(), "--deny"]);
    for (spelling, is_prepared) in
        SPELLINGS.into_iter().flat_map(|spelling| [(spelling, false), (spelling, true)])
    {
        let request = request(&mut client, spelling(1), is_prepared);
        assert!(client.ask(&request).error(code::INVALID).contains("temporary.deny"), "{:?}", spelling(1));
    }
    client.ask(&Request::query("SELECT v FROM app.data WHERE k IN (6, 8)")).expect_result();
    client.ask(&Request::query("SELECT v FROM app.other WHERE k = 7")).expect_result();
}

#[test]
fn a_partition_hidden_among_very_many_is_still_limited() {
    let node = Node::start();
    let proxy = Proxy::start(&node, FIVE_EACH);
    let mut client = proxy.client("app");
    let read = |round: i32| {
        let others = (0..140_000).flat_map(|n| [4, 1000 + round * 140_000 + n]);
        let list: Vec<_> = [140_001].into_iter().chain(others).chain([4, 7]).flat_map(int).collect();
        Request::query("SELECT v FROM app.data WHERE k IN ?").with_values(&[&list])
    };
    client.ask(&read(0)).expect_result();
    assert!(client.ask(&read(1)).overloaded().contains("rules.r.rate"));
    proxy.await_metric("table_overflows_total", &[("table", "keys")], 2);
}

#[test]
fn keys_past_a_full_table_share_one_limit_for_each_tenant() {
    const PLACES: i16 = 16_384;
    let node = Node::start();
    let rule = "[[rules]]\nname = 'r'\nper = 'partition'\nmax_in_flight = 1";
    let proxy = Proxy::start(&node, &format!("adaptive.enabled = false\ndefaults.max_wait = '1m'\n{rule}"));
    let [mut client, mut other] = ["app", "other"].map(|user| proxy.client(user));
    let read = Request::execute(&client.prepare("SELECT v FROM app.data WHERE k = ?"));
    node.hold();
    for stream in 0..PLACES + 100 {
        client.send([stream], &read.clone().with_values(&[&stream.to_be_bytes()]));
    }
    proxy.await_metric("queue_depth", &[], 99);
    node.await_in_flight(PLACES as usize + 1);
    // Its two keys have no place either, and must not wait for each other.
    other.send([0], &Request::query("SELECT v FROM app.data WHERE k IN (-1, -2)"));
    node.await_in_flight(PLACES as usize + 2);
    proxy.await_metric("table_overflows_total", &[("table", "keys")], 101);
    node.resume();
    client.expect_results(0..PLACES + 100);
    other.expect_results([0]);
}

#[test]
fn customers_past_a_full_table_share_one_limit() {
    const PLACES: i32 = 65_536;
    let node = Node::start();
    let config =
        "[defaults]\nsplit_by = 'payload:who'\neach.rate = '1/h'\non_limit = 'reject'\nmax_wait = '1m'";
    let proxy = Proxy::start(&node, config);
    let mut client = proxy.client("saas");
    let read = Request::execute(&client.prepare("SELECT v FROM app.data WHERE k = ?"));
    // Each customer goes over its limit, so that none can be forgotten.
    let mut ask_twice = |customers: std::ops::Range<i32>| {
        let mut bytes = Vec::new();
        for (stream, customer) in (0..).step_by(2).zip(customers.clone()) {
            let request = Request { custom_payload: vec![("who".into(), int(customer))], ..read.clone() };
            bytes.extend(client.sender.encode([stream, stream + 1], &request));
        }
        client.write(&bytes);
        client.receive_many(2 * customers.len()).iter().filter(|reply| reply.is_result()).count()
    };
    (0..PLACES).step_by(512).for_each(|first| assert_eq!(ask_twice(first..first + 512), 512));
    assert_eq!(ask_twice(PLACES..PLACES + 100), 1);
    proxy.await_metric("table_overflows_total", &[("table", "keys")], 200);
}

#[test]
fn requests_keep_their_order_and_keyspace_while_a_key_is_asked_for() {
    let node = Node::start();
    let proxy = Proxy::start(&node, FIVE_EACH);
    let mut client = proxy.client("app");
    let texts = [
        "USE one",
        "SELECT v FROM a WHERE k = 1",
        "USE two",
        "SELECT v FROM b WHERE k = 1",
        "SELECT v FROM missing WHERE k = 1",
    ];
    // The last has the stream that the proxy takes first for its own queries.
    let streams = [0, 1, 2, 3, i16::MAX];
    let requests = streams
        .into_iter()
        .zip(texts)
        .flat_map(|(stream, text)| client.sender.encode([stream], &Request::query(text)));
    client.write(&requests.collect::<Vec<_>>());
    client.expect_results(streams);
    let executed: Vec<_> =
        node.executed().into_iter().map(|work| (work.stream, work.keyspace.unwrap())).collect();
    assert_eq!(executed, [(1, "one".into()), (3, "two".into()), (i16::MAX, "two".into())]);
    client.heartbeat();
}

#[test]
fn a_request_goes_on_without_a_key_that_is_slow_to_come_and_the_late_answer_reaches_no_client() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("defaults.max_wait = '1m'\n{FIVE_EACH}"));
    let mut client = proxy.client("app");
    let read = Request::query("SELECT v FROM app.slow WHERE k = ?").with_values(&[SEVEN]);
    node.hold();
    client.send([0], &read);
    node.await_in_flight(2);
    client.send([i16::MAX], &read);
    assert!(client.receive().overloaded().ends_with("the request was not executed"));
    node.resume();
    client.expect_results([0]);
    client.send([i16::MAX], &read);
    assert_eq!(client.receive().rows().columns, ["v"]);
    assert_eq!(node.executed_streams(), [i16::MAX, 0, i16::MAX]);
}

#[test]
fn a_key_is_asked_for_once_for_all_tenants_and_again_when_its_table_is_made_anew() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[[rules]]\nname = 'r'\nper = 'partition'\nrate = '1000000/s'");
    let read = "SELECT v FROM app.slow WHERE k = 7";
    for (user, text) in
        [("a", read), ("b", read), ("a", "CREATE TABLE app.slow (k int PRIMARY KEY)"), ("b", read)]
    {
        proxy.client(user).ask(&Request::query(text)).expect_result();
    }
    let is_the_proxys: Vec<_> =
        node.executed_streams().into_iter().map(|stream| stream == i16::MAX).collect();
    assert_eq!(is_the_proxys, [true, false, false, false, true, false]);
}
