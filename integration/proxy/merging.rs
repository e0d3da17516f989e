//! `coalesce`: reads that are the same, and wait at the same time, share an answer.

use crate::support::*;

/// One request at a time reaches the node, so the next ones wait for as long as the test likes.
const SETTINGS: &str = "[adaptive]\nenabled = false\n[global]\nmax_in_flight = 1\n[defaults]\nmax_wait = '1h'\n\
    [[rules]]\nname = 'hot'\nmatch.table = 'app.*'\ncoalesce = true";

struct Busy {
    node: Node,
    proxy: Proxy,
    _first: Client,
}

/// A node that holds one `request`.
fn busy(request: &Request) -> Busy {
    let node = Node::start();
    let proxy = Proxy::start(&node, SETTINGS);
    let mut first = proxy.client("app");
    node.hold();
    first.send([0], request);
    node.await_in_flight(1);
    Busy { node, proxy, _first: first }
}

/// Returns once the proxy has read the requests.
fn send(client: &mut Client, count: i16, request: &Request) {
    client.send(1..=count, request);
    client.heartbeat();
}

#[test]
fn reads_that_wait_share_one_across_connections_and_compression_but_never_one_that_was_sent() {
    let read = Request::read_of(100_000);
    let Busy { node, proxy, _first } = busy(&read);
    let mut clients = Dialect::ALL.map(|dialect| Login::user("app").dialect(dialect).connect(proxy.listen));
    clients.iter_mut().for_each(|client| send(client, 10, &read));
    node.resume();
    for client in &mut clients {
        let replies = client.receive_many(10);
        assert!(replies.iter().all(|reply| reply.rows().column("v") == replies[0].rows().column("v")));
    }
    // The first, and one for each version.
    assert_eq!(node.executed().len(), 4);
    proxy.await_decisions("app", "merged", "none", 77);
    drop((clients, _first));
    proxy.await_idle();
}

#[test]
fn nothing_is_merged_that_could_get_another_answer() {
    let keyed = |key: &[u8]| Request::query("SELECT v FROM app.data WHERE k = ?").with_values(&[key]);
    let same = keyed(b"a");
    let twice = |request: Request| [request.clone(), request];
    let pairs = [
        [same.clone(), keyed(b"b")],
        [same.clone(), Request { consistency: Consistency::LocalOne, ..same.clone() }],
        [same.clone(), Request { page_size: Some(1), ..same.clone() }],
        [same.clone(), Request { paging_state: Some(vec![0]), ..same.clone() }],
        [same.clone(), Request { skip_metadata: true, ..same.clone() }],
        twice(Request { traced: true, ..same.clone() }),
        twice(Request { custom_payload: vec![("k".into(), vec![1])], ..same.clone() }),
        twice(Request::query("SELECT now() FROM app.data WHERE k = 1")),
        twice(Request::query("SELECT v FROM other.data WHERE k = 1")),
        twice(Request::query("UPDATE app.data SET n = n + 1 WHERE k = 1")),
    ];
    for pair in pairs {
        let Busy { node, proxy, _first } = busy(&Request::read());
        let mut clients = [(); 2].map(|()| proxy.client("app"));
        clients.iter_mut().zip(&pair).for_each(|(client, request)| send(client, 1, request));
        node.resume();
        clients.iter_mut().for_each(|client| client.expect_results([1]));
        assert_eq!(node.executed().len(), 3, "{pair:?}");
    }
}

#[test]
fn roles_of_one_tenant_and_keyspaces_in_use_never_share_an_answer() {
    let node = Node::start();
    let rule = SETTINGS.replace("app.*", "data");
    let proxy = Proxy::start(&node, &format!("identify_by = 'address'\n{rule}"));
    let logins = [("ann", "app"), ("ann", "app"), ("bob", "app"), ("ann", "other"), ("ann", "app")];
    let mut clients = logins.map(|(user, keyspace)| {
        let mut client = proxy.client(user);
        client.ask(&Request::query(&format!("USE {keyspace}"))).expect_result();
        client
    });
    node.hold();
    clients.iter_mut().for_each(|client| send(client, 1, &Request::query("SELECT v FROM data WHERE k = 1")));
    node.resume();
    clients.iter_mut().for_each(|client| client.expect_results([1]));
    let mut executed: Vec<_> =
        node.executed().into_iter().map(|it| [it.user.unwrap(), it.keyspace.unwrap()]).collect();
    executed.sort();
    assert_eq!(executed, [["ann", "app"], ["ann", "app"], ["ann", "other"], ["bob", "app"]]);
}

#[test]
fn a_leader_that_leaves_before_or_after_its_read_is_sent_costs_the_others_nothing() {
    for is_sent in [false, true] {
        let Busy { node, proxy, _first } = busy(&Request::heavy());
        let [mut leader, mut follower] = [(); 2].map(|()| proxy.client("app"));
        send(&mut leader, 1, &Request::read());
        send(&mut follower, 20, &Request::read());
        if is_sent {
            node.release(1);
            await_eq("requests at the node", 2, || node.executed().len());
        }
        leader.reset();
        proxy.await_metric("connections", &[("tenant", "app")], 2);
        follower.heartbeat();
        node.resume();
        follower.expect_results(1..=20);
        assert_eq!(node.executed().len(), 2);
    }
}

#[test]
fn a_client_that_reads_nothing_holds_up_nobody() {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, "[global]\nmax_memory = '16MiB'\n[[rules]]\nname = 'hot'\ncoalesce = true");
    let [mut stalled, mut other] = [(); 2].map(|()| proxy.client("app"));
    let read = Request::read_of(200_000);
    stalled.send(0..200, &read);
    (0..200).for_each(|_| _ = other.ask(&read).expect_result());
}

#[test]
fn followers_of_an_answer_that_is_too_large_to_share_or_of_a_refusal_go_alone() {
    let large = Request::read_of(2 << 20);
    let Busy { node, proxy, _first } = busy(&Request::read());
    let mut client = proxy.client("app");
    send(&mut client, 3, &large);
    node.resume();
    client.expect_results(1..=3);
    assert_eq!(node.executed().len(), 4);

    let proxy =
        Proxy::start(&node, &format!("{}[[rules]]\nname = 'hot'\ncoalesce = true", crate::ONE_AN_HOUR));
    let mut client = proxy.client("app");
    client.read();
    client.send(1..=3, &Request::read());
    client.receive_many(3).iter().for_each(|reply| assert_eq!(reply.overloaded(), crate::spent("app")));
}

#[test]
fn use_does_not_overtake_a_read_that_follows() {
    let Busy { node, proxy, _first } = busy(&Request::heavy());
    let [mut leader, mut follower] = [(); 2].map(|()| proxy.client("app"));
    send(&mut leader, 1, &Request::read());
    follower.send([1], &Request::read());
    follower.send([2], &Request::query("USE other"));
    follower.heartbeat();
    leader.reset();
    proxy.await_metric("connections", &[("tenant", "app")], 2);
    node.resume();
    follower.expect_results([1, 2]);
    assert_eq!(node.executed()[1].keyspace, None);
}

#[test]
fn a_rule_from_a_reload_merges_the_reads_of_a_connection_that_was_open_before() {
    let Busy { node, proxy, _first } = busy(&Request::read());
    proxy.reload(&SETTINGS.replace("coalesce = true", "priority = 'critical'"));
    let mut client = proxy.client("app");
    proxy.reload(SETTINGS);
    send(&mut client, 10, &Request::read_of(100));
    node.resume();
    client.expect_results(1..=10);
    assert_eq!(node.executed().len(), 2);
}
