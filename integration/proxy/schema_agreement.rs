//! A gateway holds the answer to a schema change until the nodes agree, since its drivers cannot wait for that.

use crate::{discovery::*, support::*};

const CREATE: &str = "CREATE TABLE app.new (k int PRIMARY KEY)";
const LONG_TIMEOUT_DRIVER: &str = "Apache Cassandra Node.js Driver";

/// A gateway that uses only node 0, which has a newer schema than its two peers.
fn ahead_of_peers(settings: &str) -> (Ring, Proxy) {
    let ring = Ring::new(3);
    ring[0].configure(|node| node.me.schema = 1);
    let proxy =
        Proxy::start(&ring[0], &format!("{settings}\n[cassandra]\ntopology = 'gateway'\ndiscover = false"));
    (ring, proxy)
}

fn catch_up(ring: &Ring, number: u8) {
    ring[number].configure(|node| node.me.schema = 1);
    ring.gossip();
}

/// Waits until the proxy has twice more asked for the peers' versions, and so has acted on one fresh answer.
#[track_caller]
fn await_asking(node: &Node) {
    let goal = node.peer_reads() + 2;
    await_eq("whether the proxy goes on asking", true, || node.peer_reads() >= goal);
}

#[test]
fn the_answer_waits_for_the_last_node_and_other_requests_do_not() {
    for (dialect, prepared) in Dialect::ALL.into_iter().zip([false, true].into_iter().cycle()) {
        let (ring, proxy) = ahead_of_peers("");
        let mut client = Login::user("app")
            .dialect(dialect)
            .option("DRIVER_NAME", LONG_TIMEOUT_DRIVER)
            .connect(proxy.listen);
        let create =
            if prepared { Request::execute(&client.prepare(CREATE)) } else { Request::query(CREATE) };
        client.send([7, 8], &create);
        catch_up(&ring, 1);
        await_asking(&ring[0]);
        client.read();
        catch_up(&ring, 2);
        client.expect_results([7, 8]);
        client.send([7], &Request::read());
        client.receive().rows();
        drop(client);
        proxy.await_idle();
    }
}

#[test]
fn a_node_that_is_down_is_not_waited_for() {
    let (ring, proxy) = ahead_of_peers("");
    let mut client = Login::user("app").option("DRIVER_NAME", LONG_TIMEOUT_DRIVER).connect(proxy.listen);
    discover(&mut client);
    client.register();
    catch_up(&ring, 1);
    ring.announce("DOWN", ring[2].address());
    let before = ring[0].peer_reads();
    client.ask(&Request::query(CREATE)).expect_result();
    assert_eq!(ring[0].peer_reads(), before + 1);
}

#[test]
fn an_unknown_driver_gets_its_answer_within_2_s_though_the_nodes_never_agree() {
    let (ring, proxy) = ahead_of_peers("");
    Login::unnamed_driver("app").connect(proxy.listen).ask(&Request::query(CREATE)).expect_result();
    // Questions are at least 100 ms apart, however slow the machine is.
    assert!(ring[0].peer_reads() <= 16);
}

#[test]
fn the_java_driver_s_answer_is_held_only_if_its_tenant_may_wait_longer_than_its_default_timeout() {
    let java = Login::user("app").option("DRIVER_NAME", "Apache Cassandra Java Driver");
    let (ring, proxy) = ahead_of_peers("");
    java.connect(proxy.listen).ask(&Request::query(CREATE)).expect_result();
    assert_eq!(ring[0].peer_reads(), 0);

    let (ring, proxy) = ahead_of_peers("defaults.max_wait = '20s'");
    let mut client = java.connect(proxy.listen);
    client.send([7], &Request::query(CREATE));
    await_asking(&ring[0]);
    client.heartbeat();
    [1, 2].into_iter().for_each(|number| catch_up(&ring, number));
    client.expect_results([7]);
}

#[test]
fn the_answer_is_not_lost_with_the_node() {
    let (ring, proxy) = ahead_of_peers("");
    let mut client = Login::user("app").option("DRIVER_NAME", LONG_TIMEOUT_DRIVER).connect(proxy.listen);
    client.send([7], &Request::query(CREATE));
    await_asking(&ring[0]);
    ring[0].stop();
    client.expect_results([7]);
    client.expect_closed();
}

#[test]
fn a_driver_that_sees_the_peers_is_left_to_wait_by_itself() {
    let ring = Ring::new(3);
    ring[0].configure(|node| node.me.schema = 1);
    let proxy = Proxy::start(&ring[0], "");
    let mut client = Login::user("app").option("DRIVER_NAME", LONG_TIMEOUT_DRIVER).connect(proxy.listen);
    client.ask(&Request::query(CREATE)).expect_result();
    assert_eq!(ring[0].peer_reads(), 0);
}
