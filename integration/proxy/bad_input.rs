//! Oversized and broken input costs only the client that sent it.

use crate::{
    exceeded,
    support::{
        wire::{Envelope, MAX_SEGMENT_PAYLOAD, flag, lz4_segment},
        *,
    },
};

const MIB: usize = 1 << 20;

/// Runs `misbehave` while another client has a request in flight, which must be the only one to reach the node.
fn beside_a_bystander(config: &str, misbehave: impl FnOnce(&Proxy)) {
    let node = Node::start();
    let proxy = Proxy::start(&node, config);
    let mut bystander = proxy.client("bystander");
    node.hold();
    bystander.send([1], &Request::read());
    node.await_in_flight(1);
    misbehave(&proxy);
    node.resume();
    bystander.expect_results([1]);
    assert_eq!(node.executed().len(), 1);
    assert_eq!(bystander.read(), 0);
    drop(bystander);
    proxy.await_idle();
}

fn connect(proxy: &Proxy, dialect: Dialect) -> Client {
    Login::user("app").dialect(dialect).connect(proxy.listen)
}

#[track_caller]
fn expect_too_large(reply: &Reply, stream: i16, limit: &str) {
    let text = reply.error(code::INVALID);
    assert!(text.starts_with(&exceeded("app", &format!("global.max_request_size ({limit})"))), "{text}");
    assert_eq!(reply.stream, stream);
}

/// Sends `bytes` after a login, and expects a protocol error on stream 0 and then the end.
#[track_caller]
fn expect_fatal(proxy: &Proxy, dialect: Dialect, bytes: &[u8], words: &str) {
    let mut client = connect(proxy, dialect);
    client.write(bytes);
    let reply = client.receive();
    assert!(reply.error(code::PROTOCOL).contains(words) && reply.stream == 0, "{dialect:?}: {reply:?}");
    client.expect_closed();
}

fn read(dialect: Dialect) -> Envelope {
    Request::read().envelope(dialect, 1)
}

#[test]
fn a_request_of_the_largest_size_passes_and_one_byte_more_does_not() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[global]\nmax_request_size = '1MiB'");
    for dialect in Dialect::ALL {
        let mut client = connect(&proxy, dialect);
        client.send([9], &Request::write_of(MIB + 1, dialect));
        expect_too_large(&client.receive(), 9, "1MiB");
        client.ask(&Request::write_of(MIB, dialect)).expect_result();
    }
    assert_eq!(node.executed().len(), 8);
    proxy.await_decisions("app", "refused", "global.max_request_size", 8);
    proxy.await_log(&[("tenant", "app"), ("limit", "global.max_request_size")]);
}

#[test]
fn a_small_size_limit_holds_too() {
    beside_a_bystander("[global]\nmax_request_size = '1KiB'", |proxy| {
        for dialect in Dialect::ALL {
            let mut client = connect(proxy, dialect);
            expect_too_large(&client.ask(&Request::write_of(1025, dialect)), 32_000, "1KiB");
            client.heartbeat();
        }
    });
}

#[test]
fn two_gigabytes_that_are_only_declared_are_refused_at_the_header() {
    beside_a_bystander("", |proxy| {
        for dialect in [Dialect::V3, Dialect::V4, Dialect::V5, Dialect::V5.lz4()] {
            let mut client = connect(proxy, dialect);
            let start = [read(dialect).header(2_000_000_000), vec![0; 1000]].concat();
            let framing = dialect.framing();
            client.write(&if framing.segments { framing.segment(&start, false) } else { start });
            expect_too_large(&client.receive(), 1, "40MiB");
            assert!(proxy.metrics().get("memory_bytes", &[]).unwrap() < MIB as f64);
        }
    });
}

#[test]
fn a_compressed_body_that_declares_gigabytes_is_refused() {
    beside_a_bystander("", |proxy| {
        let lz4 = [0x7F, 0xFF, 0xFF, 0xFF, 0x10, 0];
        let snappy = [0xFF, 0xFF, 0xFF, 0xFF, 0x0F, 0];
        for (dialect, body) in [(Dialect::V4.lz4(), lz4), (Dialect::V4.snappy(), snappy)] {
            let mut client = connect(proxy, dialect);
            client
                .write(&Envelope { flags: flag::COMPRESSED, body: body.into(), ..read(dialect) }.to_bytes());
            expect_too_large(&client.receive(), 1, "40MiB");
            client.heartbeat();
        }
    });
}

#[test]
fn a_huge_message_before_the_login_ends_the_connection() {
    beside_a_bystander("", |proxy| {
        let mut client = Login::user("app").dial(proxy.listen).unwrap();
        client.write(&Request::from(Message::Startup(vec![])).envelope(Dialect::V4, 0).header(15_000_000));
        client.receive().error(code::PROTOCOL);
        client.expect_closed();
    });
}

#[test]
fn a_wrong_checksum_ends_the_connection() {
    beside_a_bystander("", |proxy| {
        for dialect in [Dialect::V5, Dialect::V5.lz4()] {
            let sound = dialect.framing().encode([read(dialect)]);
            for (index, part) in [(0, "header"), (5, "header"), (20, "body"), (sound.len() - 1, "body")] {
                let mut bytes = sound.clone();
                bytes[index] ^= 1;
                expect_fatal(proxy, dialect, &bytes, &format!("CRC mismatch in a segment's {part}"));
            }
        }
    });
}

#[test]
fn segments_that_do_not_add_up_end_the_connection() {
    beside_a_bystander("", |proxy| {
        let segment = |payload: &[u8], whole| Dialect::V5.framing().segment(payload, whole);
        let small = read(Dialect::V5).to_bytes();
        let large = Request::write_of(200_000, Dialect::V5).envelope(Dialect::V5, 1).to_bytes();
        let first_piece = segment(&large[..MAX_SEGMENT_PAYLOAD], false);
        for bytes in [
            segment(&small[..small.len() - 1], true),
            segment(&small[..5], false),
            [first_piece.clone(), segment(&small, true)].concat(),
            [first_piece.clone(), first_piece].concat(),
        ] {
            expect_fatal(proxy, Dialect::V5, &bytes, "do not add up");
        }
        let wrong_length = lz4_segment(&lz4_flex::compress(&small), small.len() + 1, true);
        expect_fatal(proxy, Dialect::V5.lz4(), &wrong_length, "does not decompress");
    });
}

#[test]
fn a_broken_header_ends_the_connection() {
    beside_a_bystander("", |proxy| {
        for dialect in Dialect::ALL {
            let framing = dialect.framing();
            let other_version = if dialect.version == 4 { 3 } else { 4 };
            for (envelope, words) in [
                (Envelope { stream: -1, ..read(dialect) }, "stream"),
                (Envelope { version: other_version, ..read(dialect) }, "version"),
                (Envelope { version: dialect.version | 0x80, ..read(dialect) }, "version"),
            ] {
                expect_fatal(proxy, dialect, &framing.encode([envelope]), words);
            }
            let header = read(dialect).header(-1);
            let bytes = if framing.segments { framing.segment(&header, true) } else { header };
            expect_fatal(proxy, dialect, &bytes, "negative length");
        }
    });
}

#[test]
fn a_body_that_cannot_be_read_gets_a_protocol_error_and_is_not_forwarded() {
    beside_a_bystander("", |proxy| {
        let sound = read(Dialect::V4);
        let packed = |body: &[u8]| Envelope { flags: flag::COMPRESSED, body: body.into(), ..sound.clone() };
        for (dialect, envelope) in [
            (Dialect::V4, Envelope { body: sound.body[..10].into(), ..sound.clone() }),
            (Dialect::V4, Envelope { body: vec![], ..sound.clone() }),
            (Dialect::V4, Envelope { opcode: 0x55, ..sound.clone() }),
            (Dialect::V4, Envelope { opcode: wire::opcode::RESULT, ..sound.clone() }),
            (Dialect::V4.lz4(), packed(&[0, 0, 0, 40, 0xFF, 0xFF])),
            (Dialect::V4.snappy(), packed(&[40, 0xFF, 0xFF])),
        ] {
            let mut client = connect(proxy, dialect);
            client.write(&envelope.to_bytes());
            client.receive().error(code::PROTOCOL);
        }
    });
}

#[test]
fn a_stream_id_that_is_in_use_ends_the_connection() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    node.hold();
    for dialect in [Dialect::V4, Dialect::V5] {
        expect_fatal(&proxy, dialect, &dialect.framing().encode([read(dialect), read(dialect)]), "stream");
    }
    node.resume();
    proxy.await_idle();
    assert!(node.executed().len() <= 2);
}

#[test]
fn random_damage_to_requests_never_harms_another_client() {
    let node = Node::start();
    let proxy = Proxy::start(&node, crate::ONE_AN_HOUR);
    let mut bystander = proxy.client("bystander");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut clients: Vec<_> =
        Dialect::ALL.repeat(12).into_iter().map(|dialect| connect(&proxy, dialect)).collect();
    // With the tenant's one request spent, the mock is spared what it could not understand.
    clients[0].read();
    for mut client in clients {
        let dialect = client.sender.dialect;
        let requests = [Request::read(), Request::batch(3), Request::execute(&[7; 16])];
        let envelopes = requests.iter().cycle().zip(0..20).map(|(request, stream)| {
            let mut envelope = request.envelope(dialect, stream);
            let index = rng.usize(..envelope.body.len());
            envelope.body[index] = rng.u8(..);
            envelope.body.truncate(rng.usize(index..index + 100));
            envelope
        });
        client.write(&dialect.framing().encode(envelopes));
        client.receive().expect(wire::opcode::ERROR);
    }
    assert_eq!(bystander.read(), 0);
}
