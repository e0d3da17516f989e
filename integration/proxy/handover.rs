//! An upgrade in place, in which connections stay open and move to the new process.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use tempfile::TempDir;

use crate::{discovery::*, support::*};

fn config(topology: &str, more: &str) -> String {
    let ip = fresh_ip();
    format!(
        "listen = '{ip}:19043'\nadmin.listen = '{ip}:9180'\ncassandra.topology = '{topology}'\nshutdown.drain = '1h'\n{more}"
    )
}

fn successor(old: &Proxy, node: &Node, config: &str) -> Proxy {
    Proxy::in_folder(Arc::clone(&old.folder), &[node.address()], config, &["--take-over"])
}

#[track_caller]
fn upgrade(old: Proxy, node: &Node, config: &str) -> Proxy {
    let new = successor(&old, node, config);
    assert_eq!(old.stop("USR2").0.code(), Some(0));
    new
}

#[test]
fn busy_connections_of_every_dialect_lose_no_request_in_two_upgrades() {
    let (node, config) = (Node::start(), config("gateway", ""));
    let mut proxy = Proxy::start(&node, &config);
    let done = Arc::new(AtomicBool::new(false));
    let writers = Dialect::ALL.map(|dialect| {
        let (mut client, done) =
            (Login::user("app").dialect(dialect).connect(proxy.listen), Arc::clone(&done));
        // Each answer is followed by a new request, so that there never is a quiet moment.
        thread::spawn(move || {
            client.send(0..8, &Request::write_of(200, dialect));
            let mut sent = 8;
            while !done.load(Relaxed) {
                let stream = client.receive().expect_result().stream;
                client
                    .send([stream], &Request::write_of(if sent % 100 == 0 { 70_000 } else { 200 }, dialect));
                sent += 1;
            }
            client.expect_results(0..8);
            sent
        })
    });
    for _ in 0..2 {
        proxy = upgrade(proxy, &node, &config);
        proxy.await_metric("connections", &[("tenant", "app")], Dialect::ALL.len() as u32);
    }
    done.store(true, Relaxed);
    let sent: usize = writers.into_iter().map(|writer| writer.join().unwrap()).sum();
    assert_eq!((node.executed().len(), node.startups().len()), (sent, Dialect::ALL.len()));
    proxy.await_idle();
}

#[test]
fn a_connection_keeps_its_keyspace_its_events_and_its_node() {
    let (ring, config) = (Ring::new(3), config("sidecar", ""));
    let old = Proxy::start(&ring[0], &config);
    let mut control = old.client("app");
    let shown = discover(&mut control);
    control.register();
    let mut pooled = Login::user("app").connect(shown[&2]);
    pooled.ask(&Request::query("USE system")).expect_result();
    let id = pooled.prepare(READ);
    let _new = upgrade(old, &ring[0], &config);

    // Nothing has read the ring through the new process.
    assert_eq!(
        shown.values().map(|address| node_behind(*address)).collect::<Vec<_>>(),
        [Some(0), Some(1), Some(2)]
    );
    assert_eq!(pooled.select("SELECT * FROM local").addresses("rpc_address", "rpc_port"), [shown[&2]]);
    assert_eq!(pooled.ask(&Request::execute(&id)).unprepared_id(), id);
    ring.announce("DOWN", ring[1].address());
    assert_eq!(control.receive().event(), ("DOWN".into(), shown[&1]));
}

#[test]
fn a_slow_request_keeps_its_connection_in_the_old_process_which_serves_it_meanwhile() {
    let (node, config) = (Node::start(), config("colocated", ""));
    let old = Proxy::start(&node, &config);
    let mut client = old.client("app");
    node.hold();
    client.send([0], &Request::read());
    node.await_in_flight(1);
    let new = successor(&old, &node, &config);
    old.signal("USR2");
    old.await_log(&[("message", "draining")]);
    client.heartbeat();
    client.heartbeat();
    node.resume();
    client.expect_results([0]);
    assert_eq!(old.await_exit().0.code(), Some(0));
    client.read();
    new.await_decisions("app", "admitted", "none", 1);
}

#[test]
fn a_process_that_requires_tls_gets_the_ring_and_no_plain_connection() {
    let (ring, config) = (Ring::new(2), config("sidecar", ""));
    let (authority, folder) = (Authority::new("ca"), Arc::new(TempDir::new().unwrap()));
    authority.write(folder.path(), "proxy", &["proxy", "proxy"]);
    fs::write(folder.path().join("ca.pem"), authority.pem()).unwrap();
    let old = Proxy::in_folder(folder, &[ring[0].address()], &config, &[]);
    let mut client = old.client("app");
    let shown = discover(&mut client);
    let _new = successor(
        &old,
        &ring[0],
        &format!("{config}\n[tls]\ncert_file = 'proxy.pem'\nkey_file = 'proxy.key'"),
    );
    old.signal("USR2");
    client.expect_closed();
    drop(client);
    assert!(old.await_exit().1.concat().contains("it uses TLS"));
    assert_eq!(node_behind(Tunnel::for_client(shown[&1], &authority, None).address), Some(1));
}

#[test]
fn a_process_before_another_node_gets_no_connection() {
    let (ring, config) = (Ring::new(2), config("colocated", ""));
    let old = Proxy::start(&ring[0], &config);
    let mut client = old.client("app");
    let new = successor(&old, &ring[1], &config);
    old.signal("USR2");
    client.expect_closed();
    drop(client);
    assert!(old.await_exit().1.concat().contains("it has other nodes"));
    assert_eq!(new.client("app").read(), 1);
}
