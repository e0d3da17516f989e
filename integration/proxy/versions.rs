//! Each client ends up with the version and options that work through the proxy.

use std::{collections::BTreeMap, io::Read, net::SocketAddr};

use crate::{
    ONE_AN_HOUR, spent,
    support::{wire::opcode, *},
};

/// All that the proxy sends, up to the end of the connection, in answer to `opener`.
fn answer_to(proxy: &Proxy, opener: &[u8]) -> Vec<u8> {
    let mut client = Login::user("app").dial(proxy.listen).unwrap();
    client.write(opener);
    let mut answer = Vec::new();
    client.receiver.0.source.read_to_end(&mut answer).unwrap();
    answer
}

/// The length and body of the error with which Cassandra refuses a version.
fn refusal(version: u8) -> Vec<u8> {
    let text = format!(
        "Invalid or unsupported protocol version ({version}); supported versions are (3/v3, 4/v4, 5/v5)"
    );
    let len = text.len() as u8;
    [&[0, 0, 0, len + 6, 0, 0, 0, 0x0A, 0, len], text.as_bytes()].concat()
}

#[test]
fn an_unknown_version_always_gets_the_error_before_the_close() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for version in [0x42, 0x41, 6] {
        let dialect = Dialect { version, ..Dialect::V4 };
        let startup = Request::from(Message::Startup(vec![("CQL_VERSION".into(), "3.0.0".into())]));
        let expected = [&[0x85, 0, 0, 0, opcode::ERROR], &refusal(version)[..]].concat();
        for request in [Request::options(), startup].iter().cycle().take(100) {
            assert_eq!(answer_to(&proxy, &request.envelope(dialect, 7).to_bytes()), expected);
        }
    }
    assert_eq!(node.startups(), []);
}

#[test]
fn an_old_version_gets_the_error_with_its_own_short_header() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for version in [1, 2].into_iter().cycle().take(100) {
        let expected = [&[0x80 | version, 0, 0, opcode::ERROR], &refusal(version)[..]].concat();
        assert_eq!(answer_to(&proxy, &[version, 0, 7, opcode::OPTIONS, 0, 0, 0, 0]), expected);
    }
}

#[test]
fn clients_of_every_version_and_compression_work_side_by_side() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let direct = Dialect::ALL.map(|dialect| Login::user("app").dialect(dialect).connect(node.address()));
    let proxied = Dialect::ALL.map(|dialect| Login::user("app").dialect(dialect).connect(proxy.listen));
    for (mut direct, mut proxied) in direct.into_iter().zip(proxied) {
        for request in [Request::read(), Request::prepare(READ), Request::batch(2)] {
            assert_eq!(proxied.ask(&request).expect_result(), &direct.ask(&request));
        }
    }
    let startups = node.startups();
    assert_eq!(startups[..8], startups[8..]);
}

/// The answers to the two ways in which drivers open a v5 connection.
fn v5_openings(address: SocketAddr) -> [Reply; 2] {
    let dial = || Login::user("app").dialect(Dialect::V5).dial(address).unwrap();
    let mut asks_first = dial();
    asks_first.send([3], &Request::options());
    [asks_first.receiver.next().unwrap(), dial().startup().unwrap()]
}

#[test]
fn a_node_without_v5_makes_the_client_step_down_as_it_would_directly() {
    for (product, version, text) in [
        (Product::Scylla, 4, "Invalid or unsupported protocol version: 5"),
        (Product::Cassandra3, 5, "Beta version of the protocol used (5/v5-beta), but USE_BETA flag is unset"),
    ] {
        let node = Node::start();
        node.configure(|node| node.product = product);
        let proxy = Proxy::start(&node, "");
        let replies = v5_openings(proxy.listen);
        assert_eq!(replies, v5_openings(node.address()));
        for reply in replies {
            assert_eq!((reply.version, reply.stream, reply.error(code::PROTOCOL)), (version, 0, text.into()));
        }
        assert_eq!(proxy.client("app").read(), 0);
    }
}

#[test]
fn the_beta_v5_of_cassandra_3_works_without_segments() {
    let node = Node::start();
    node.configure(|node| node.product = Product::Cassandra3);
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    let beta = Dialect { beta: true, ..Dialect::V5 };
    for (user, dialect) in [("plain", beta), ("packed", beta.lz4())] {
        let mut client = Login::user(user).dialect(dialect).connect(proxy.listen);
        assert_eq!(client.read(), 0);
        assert_eq!(client.ask(&Request::read()).overloaded(), spent(user));
    }
}

fn options(pairs: &[(&str, &str)]) -> BTreeMap<String, Vec<String>> {
    pairs.iter().map(|(key, values)| (key.to_string(), values.split(' ').map(Into::into).collect())).collect()
}

#[test]
fn options_that_lead_around_the_proxy_or_change_layouts_are_hidden() {
    let node = Node::start();
    node.configure(|node| {
        node.supported = options(&[
            ("CQL_VERSION", "3.3.1"),
            ("COMPRESSION", "lz4 zstd snappy"),
            ("PROTOCOL_VERSIONS", "3/v3 4/v4 5/v5 6/v6-beta"),
            ("SCYLLA_LWT_ADD_METADATA_MARK", "LWT_OPTIMIZATION_META_BIT_MASK=2147483648"),
            ("SCYLLA_SHARD_AWARE_PORT", "19042"),
            ("SCYLLA_SHARD_AWARE_PORT_SSL", "19142"),
            ("SCYLLA_USE_METADATA_ID", ""),
            ("TABLETS_ROUTING_V2_EXPERIMENTAL", ""),
            ("SOME_LATER_EXTENSION", "1"),
        ]);
    });
    let proxy = Proxy::start(&node, "");
    let expected = options(&[
        ("CQL_VERSION", "3.3.1"),
        ("COMPRESSION", "lz4 snappy"),
        ("PROTOCOL_VERSIONS", "3/v3 4/v4 5/v5"),
        ("SCYLLA_LWT_ADD_METADATA_MARK", "LWT_OPTIMIZATION_META_BIT_MASK=2147483648"),
    ]);
    for dialect in Dialect::ALL {
        let login = Login::user("app").dialect(dialect);
        for mut client in [login.dial(proxy.listen).unwrap(), login.connect(proxy.listen)] {
            assert_eq!(client.ask(&Request::options()).supported(), expected, "{dialect:?}");
        }
    }
}

#[test]
fn a_startup_that_the_proxy_could_not_follow_never_reaches_the_node() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for login in [
        Login::user("app").option("SCYLLA_USE_METADATA_ID", ""),
        Login::user("app").option("COMPRESSION", "zstd"),
        Login::user("app").dialect(Dialect::V5).option("COMPRESSION", "snappy"),
    ] {
        login.dial(proxy.listen).unwrap().startup().unwrap().error(code::PROTOCOL);
    }
    assert_eq!(node.startups(), []);
}
