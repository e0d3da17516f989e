//! A colocated proxy shows the real ring and addresses, at the proxy's port.

use std::{fs, net::SocketAddr, process::Command};

use rustix::process::{Pid, getpriority_process};

use crate::{discovery::*, support::*};

fn beside(node: &Node, port: u16, more: &str) -> Proxy {
    let listen = SocketAddr::new(node.address().ip(), port);
    Proxy::start(node, &format!("listen = '{listen}'\n{more}\n[cassandra]\ntopology = 'colocated'"))
}

fn at_port(node: &Node, port: u16) -> SocketAddr {
    SocketAddr::new(node.address().ip(), port)
}

#[test]
fn only_ports_change_however_rows_are_asked_for() {
    let ring = Ring::new(3);
    let proxy = beside(&ring[0], 0, "");
    compare_with_direct(&ring, &proxy, |_, rows| {
        replace_address(rows, ring[0].address(), proxy.listen);
    });
    assert_eq!([ring[1].startups(), ring[2].startups()], [[], []]);
}

#[test]
fn rows_and_events_carry_advertise_port() {
    let mut ring = Ring::new(2);
    let proxy = beside(&ring[0], 0, "advertise_port = 19043");
    let mut client = Login::user("app").dialect(Dialect::V5.lz4()).connect(proxy.listen);
    client.register();
    ring.join();
    for change in ["NEW_NODE", "UP", "DOWN", "MOVED_NODE", "REMOVED_NODE"] {
        ring.announce(change, ring[2].address());
        assert_eq!(client.receive().event(), (change.into(), at_port(&ring[2], 19043)));
    }
    assert_eq!(discover(&mut client), [0, 1, 2].map(|number| (number, at_port(&ring[number], 19043))).into());
}

#[test]
fn each_address_shown_leads_to_the_proxy_beside_that_node() {
    let ring = Ring::new(3);
    let first = beside(&ring[0], 0, "");
    let second = beside(&ring[1], first.listen.port(), "");
    let shown = discover(&mut first.client("app"));
    assert_eq!(discover(&mut second.client("app")), shown);
    // Node 2 has no proxy yet, so drivers see it as down.
    assert_eq!(shown.into_values().map(node_behind).collect::<Vec<_>>(), [Some(0), Some(1), None]);
    for proxy in [first, second] {
        proxy.await_decisions("app", "admitted", "none", 1);
    }
}

#[test]
fn no_other_node_stands_in_for_the_proxys_own() {
    let ring = Ring::new(3);
    let proxy = beside(&ring[0], 0, "");
    discover(&mut proxy.client("app"));
    ring[0].stop();
    await_eq("/ready", 503, || proxy.get("/ready").0);
    assert_eq!(node_behind(proxy.listen), None);
    ring[0].restart();
    assert_eq!(node_behind(proxy.listen), Some(0));
}

/// Of the thread that accepts, and of each worker.
fn nicenesses(proxy: &Proxy) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{}/task", proxy.id())).unwrap().map(Result::unwrap);
    threads
        .filter(|thread| {
            thread.file_name() == *proxy.id().to_string()
                || fs::read_to_string(thread.path().join("comm"))
                    .is_ok_and(|name| name.starts_with("worker-"))
        })
        .map(|thread| Pid::from_raw(thread.file_name().to_str().unwrap().parse().unwrap()).unwrap())
        .map(|thread| getpriority_process(Some(thread)).unwrap())
        .collect()
}

#[test]
fn it_goes_ahead_of_the_node_where_it_may_and_a_sidecar_does_not() {
    let granted = |step| {
        let output = Command::new("nice").args(["-n", step, "nice"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse::<i32>().unwrap()
    };
    let own = granted("0");
    let ahead = if own == 0 { granted("-10") } else { own };
    let ring = Ring::new(1);
    for (proxy, expected) in
        [(beside(&ring[0], 0, "threads = 2"), ahead), (Proxy::start(&ring[0], "threads = 2"), own)]
    {
        // Connections go to the threads in turn, so both have started.
        let _clients = ["one", "two"].map(|user| Login::user(user).connect(proxy.listen));
        assert_eq!(nicenesses(&proxy), [expected; 2]);
    }
}
