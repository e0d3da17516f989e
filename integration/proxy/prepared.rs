//! The proxy learns prepared statements from the answers that pass through it.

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
