//! Stopping, and handing the port to another process.

use std::{collections::BTreeSet, sync::Arc, thread};

use crate::support::*;

#[test]
fn in_the_grace_time_it_is_not_ready_and_serves_new_sessions() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "shutdown.grace = '1h'");
    await_eq("/ready", 200, || proxy.get("/ready").0);
    proxy.signal("TERM");
    await_eq("/ready", (503, "the proxy is stopping\n".into()), || proxy.get("/ready"));
    proxy.client("app").read();
    assert_eq!(proxy.stop("INT").0.code(), Some(0));
}

#[test]
fn each_connection_closes_once_its_requests_are_answered() {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, "defaults = { max_in_flight = 2, max_wait = '1m' }\nshutdown.drain = '1h'");
    let (mut idle, mut busy) = (proxy.client("app"), proxy.client("app"));
    node.hold();
    busy.send(0..5, &Request::read());
    proxy.await_metric("queue_depth", &[], 3);
    proxy.signal("TERM");
    idle.expect_closed();
    assert!(Login::user("app").try_connect(proxy.listen).is_none());

    let mut next = 5;
    let turned_away = eventually(|| {
        busy.send([next], &Request::read());
        next += 1;
        busy.send([1000], &Request::options());
        Some(busy.receive()).filter(|reply| reply.stream != 1000).ok_or("it still takes requests".into())
    });
    assert!(turned_away.error(code::IS_BOOTSTRAPPING).ends_with("the request was not executed"));
    busy.receive().supported();
    node.resume();
    busy.expect_results(0..turned_away.stream);
    busy.expect_closed();
    assert_eq!(proxy.await_exit().0.code(), Some(0));
    assert_eq!(node.executed().len(), turned_away.stream as usize);
}

#[test]
fn a_node_that_never_answers_does_not_keep_it_past_the_drain_time() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "shutdown.drain = '200ms'");
    let mut client = proxy.client("app");
    node.hold();
    client.send([0], &Request::read());
    node.await_in_flight(1);
    let (status, log) = proxy.stop("TERM");
    assert!(status.success() && log.concat().contains("cutting off the last connections"));
}

#[test]
fn a_new_process_takes_over_the_ports_and_every_answered_write_ran_once() {
    let (node, ip) = (Node::start(), fresh_ip());
    let config = format!(
        "listen = '{ip}:9043'\nadmin.listen = '{ip}:9180'\ncassandra.topology = 'colocated'\nshutdown.drain = '10s'"
    );
    let old = Proxy::start(&node, &config);
    let (code, _, stderr) = run(binary().args(["run", "--config"]).arg(old.file()));
    assert!(code == 1 && stderr.contains("cannot listen on"), "{stderr}");

    // Each writes until the old proxy has closed its connection, and then some more through the new one.
    let writers: Vec<_> = (0..8)
        .map(|writer| {
            let (mut client, listen) = (old.client("app"), old.listen);
            thread::spawn(move || {
                let (mut answered, mut left) = (Vec::new(), usize::MAX);
                for text in (0..).map(|n| format!("UPDATE app.data SET c = c + 1 WHERE k = '{writer}-{n}'")) {
                    match client
                        .sender
                        .try_send([0], &Request::query(&text))
                        .ok()
                        .and_then(|()| client.receiver.next())
                    {
                        Some(reply) if reply.is_result() => answered.push(text),
                        Some(reply) => drop(reply.error(code::IS_BOOTSTRAPPING)),
                        None => (client, left) = (Login::user("app").connect(listen), 50),
                    }
                    left -= 1;
                    if left == 0 {
                        break;
                    }
                }
                answered
            })
        })
        .collect();
    let new = Proxy::in_folder(Arc::clone(&old.folder), &[node.address()], &config, &["--take-over"]);
    assert_eq!(old.stop("USR2").0.code(), Some(0));

    let answered: BTreeSet<_> = writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect();
    let mut executed: Vec<_> = node.executed().into_iter().map(|work| work.request.message).collect();
    executed.sort_by_key(|message| format!("{message:?}"));
    assert!(executed.into_iter().eq(answered.into_iter().map(Message::Query)));
    assert_eq!(new.get("/ready").0, 200);
}
