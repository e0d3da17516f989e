//! What must hold of each parser for any bytes, beside that it does not panic. The fuzzer and the tests share these.

use std::{net::Ipv4Addr, sync::LazyLock};

use cassandra_protocol::crc::{crc24, crc32};
use cql_throttle::{
    config::Config,
    fleet::spool::format,
    moment::Moment,
    protocol::{
        Framing, Opcode, Version,
        compression::{Codec, plain_body},
        decoder::{Decoder, Frame},
        encoder::Encoder,
        envelope::{Envelope, Header, flag},
        handshake,
        reader::Reader,
        request::{self, Source, Values},
        response::{self, Event, Markers},
        rows::Rows,
    },
    statement::{
        Call, Digest, Key, Locator, Need, Statement,
        schema::{KeyColumn, Schema, TableId, read_key},
    },
    topology::{
        Entrance, Ring,
        rewrite::{Asked, Link},
    },
};

pub type Check = fn(&[u8]);

pub const ALL: [(&str, Check); 7] = [
    ("envelopes", envelopes),
    ("segments", segments),
    ("decompression", decompression),
    ("bodies", bodies),
    ("rows", rows),
    ("cql", cql),
    ("spool", spool),
];

/// The most that is collected or decompressed.
const CAP: usize = 1 << 18;

/// The envelopes in `bytes`, read in pieces of up to `step`, and whether nothing was broken.
fn decode(bytes: &[u8], framing: Framing, step: usize, peeks: bool) -> (Vec<u8>, bool) {
    let (mut decoder, mut found) = (Decoder::default(), Vec::new());
    decoder.set_framing(framing);
    for piece in bytes.chunks(step) {
        decoder.buffer(|_, _| true).unwrap().extend_from_slice(piece);
        decoder.on_read();
        loop {
            if peeks {
                let Ok(len) = decoder.peek_small().map(|all| all.map(|(header, _)| header.size()).sum())
                else {
                    return (found, false);
                };
                found.extend(decoder.take_small(len));
            }
            match decoder.next_frame() {
                Ok(Some(Frame::Whole(Envelope { header, bytes }))) => {
                    assert_eq!(header.size(), bytes.len());
                    found.extend(bytes);
                }
                Ok(Some(Frame::Large(header))) if header.size() <= CAP && header.stream % 2 == 0 => {
                    decoder.collect()
                }
                Ok(Some(Frame::Large(_))) => decoder.stream(),
                Ok(Some(Frame::Piece { bytes, .. })) => found.extend(bytes),
                Ok(None) => break,
                Err(_) => return (found, false),
            }
        }
        assert!(decoder.held() <= 3 * CAP + bytes.len());
    }
    (found, true)
}

fn assert_any_split_reads_alike(bytes: &[u8], framing: Framing, step: u8) -> Vec<u8> {
    let whole = decode(bytes, framing, usize::MAX, false);
    assert_eq!(decode(bytes, framing, usize::from(step) + 1, step % 2 == 1), whole);
    whole.0
}

fn envelopes(bytes: &[u8]) {
    let [step, bytes @ ..] = bytes else { return };
    assert!(bytes.starts_with(&assert_any_split_reads_alike(bytes, Framing::Bare, *step)));
}

/// The input is cut into payloads and given right checksums, which the fuzzer would never find.
fn segments(bytes: &[u8]) {
    let [mode, step, rest @ ..] = bytes else { return };
    let (lz4, mut reader, mut wire) = (mode & 1 == 1, Reader::new(rest), Vec::new());
    while let (Ok(bits), Ok(payload)) = (reader.bits(), reader.string()) {
        let (more, len) = if lz4 { (u64::from(bits & 0x3_FFFF), 5) } else { (u64::from(bits & 1), 3) };
        let header = &(payload.len() as u64 | more << 17).to_le_bytes()[..len];
        wire.extend(
            [header, &crc24(header).to_le_bytes()[..3], payload, &crc32(payload).to_le_bytes()].concat(),
        );
    }
    wire.extend(reader.rest());
    let framing = if lz4 { Framing::Lz4Segments } else { Framing::Segments };
    assert_any_split_reads_alike(&wire, framing, *step);

    let envelope =
        Envelope::new(Header::new(5, 0, Opcode::Query), &rest.repeat(1 + usize::from(mode >> 7) * 40)).bytes;
    let (mut encoder, mut wire) = (Encoder::default(), Vec::new());
    encoder.set_framing(framing);
    encoder.push(&envelope);
    while encoder.backlog() > 0 {
        let before = wire.len();
        wire.extend(encoder.chunk());
        encoder.advance(wire.len() - before);
    }
    assert_eq!(decode(&wire, framing, usize::MAX, false), (envelope.to_vec(), true));
}

fn decompression(bytes: &[u8]) {
    let mut envelope = Envelope::new(Header::new(4, 0, Opcode::Query), bytes);
    envelope.header.flags = flag::COMPRESSED;
    for codec in [Codec::Lz4, Codec::Snappy] {
        assert!(plain_body(&envelope, Some(codec), CAP).map_or(0, |plain| plain.len()) <= CAP);
    }
}

fn bodies(bytes: &[u8]) {
    let [version, flags, body @ ..] = bytes else { return };
    let version = [Version::V3, Version::V4, Version::V5][usize::from(version % 3)];
    let mut header = Header::new(version.into(), 0, Opcode::Query);
    header.flags = *flags;
    let text = b"SELECT v FROM app.data WHERE k IN ? AND c = :c";
    let mut statement = Statement::classify(text, None).prepared(text);
    if let Ok(message) = response::message(&header, body) {
        Markers::parse(message, version).iter().for_each(|markers| statement.bind(markers, Some("k")));
        _ = handshake::offered_options(message);
        let warned = response::with_warning(header, body, "a warning");
        assert!(
            warned
                .iter()
                .all(|warned| response::message(&warned.header, warned.body()).unwrap().rest()
                    == message.rest())
        );
    }
    if let Ok(Event::Node(event)) = Event::parse(&header, body) {
        assert!(Event::parse(&header, &event.body_with(event.address)).is_ok());
    }
    _ = (response::warning(&header, body), request::payload(&header, body, b"k"));
    let Ok(message) = request::message(&header, body) else { return };
    _ = (
        handshake::Startup::parse(message, version),
        handshake::user_name(message),
        request::prepare(message, version),
    );
    for (_, parameters) in
        [request::query(message, version), request::execute(message, version)].into_iter().flatten()
    {
        _ = (parameters.keyspace(), statement.customer(parameters.values()));
        locate(&statement, Source::Prepared(b"id"), parameters.values(), b"int");
        let key =
            Key::new(Digest::EMPTY, parameters.values().map(|(_, value)| (u16::from(flags % 32), value)));
        assert!(!key.reveal().unwrap_or_default().contains(char::is_control));
        assert!(parameters.body_asking_for_metadata(body).is_none_or(|other| other.len() == body.len()));
    }
    if let Ok((entries, parameters)) = request::batch(message, version) {
        assert!(entries.flat_map(|(_, values)| values).count() <= body.len());
        _ = parameters.keyspace();
    }
}

fn rows(bytes: &[u8]) {
    static CONFIGS: LazyLock<[Config; 3]> = LazyLock::new(|| {
        let config = |name| {
            Config::parse(&format!("cassandra = {{ nodes = '10.0.0.1', topology = '{name}' }}"), "fuzz")
        };
        ["sidecar", "colocated", "gateway"].map(|name| config(name).unwrap())
    });
    let [mode, rest @ ..] = bytes else { return };
    _ = Rows::parse(Reader::new(rest)).ok().flatten().and_then(read_key);
    let mut ring = Ring::new(CONFIGS[usize::from(mode % 3)].topology.clone());
    let link = Link::new(ring.routes(Entrance::Listen)[0].key, Ipv4Addr::LOCALHOST.into());
    let (body, skip_metadata) = ([&[0, 0, 0, 2], rest].concat(), mode & 0x80 != 0);
    // The second time, the ring knows the nodes.
    for _ in 0..2 {
        let asked = Asked { selection: &[], skip_metadata };
        if let Ok(Some(rewritten)) =
            ring.rewrite_result(&body, Reader::new(&body), asked, link, Moment::START)
        {
            let rows = Rows::parse(Reader::new(&rewritten[4..])).unwrap();
            assert!(rows.map_or(skip_metadata, |rows| rows.write(&mut Vec::new(), |_| true).is_ok()));
        }
    }
}

/// As if each table had the partition key `k`, of this type.
fn locate(statement: &Statement, source: Source<'_>, values: Values<'_>, ty: &[u8]) {
    let schema = Schema::default();
    let mut locator = Locator::new(&schema, [].into_iter(), 0, Moment::START);
    let Ok(()) = Call { statement, source, values, in_batch: false }.try_for_each_piece(|piece| {
        schema.learn(TableId::of(piece.part), [KeyColumn::new(b"k", ty)].into(), Moment::START);
        locator.locate(piece, Need::Sample, |partition| {
            assert!(!partition.key().reveal().unwrap_or_default().contains(char::is_control));
        });
        Ok::<_, std::convert::Infallible>(())
    });
}

fn cql(text: &[u8]) {
    let statement = Statement::classify(text, Some(b"app")).outlined(text);
    assert!(statement.count >= 1);
    let (_, parameters) = request::query(Reader::new(&[0; 7]), Version::V4).unwrap();
    for ty in ["text", "varint", "decimal", "timestamp", "date", "time", "blob"] {
        locate(&statement, Source::Text(text), parameters.values(), ty.as_bytes());
    }
    let spaced = Statement::classify(&[b" /* a comment */\n", text].concat(), Some(b"app"));
    assert_eq!((spaced.digest, spaced.count), (statement.digest, statement.count));
}

/// Each line is tried as it is and with its right checksum.
fn spool(bytes: &[u8]) {
    let mut text = b"cql-throttle spool 1\n".to_vec();
    for line in bytes.split(|byte| *byte == b'\n') {
        text.extend([line, format!("\n{:08x} ", crc32fast::hash(line)).as_bytes(), line, b"\n"].concat());
    }
    let (counts, _) = format::parse(&text).unwrap();
    assert!(counts.values().all(|count| count.undelivered() <= count.total));
    let twice = [&text, &text[21..]].concat();
    assert_eq!(format::parse(&twice).unwrap().0, counts);
    _ = format::parse(bytes);
}
