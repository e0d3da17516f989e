use bytes::Bytes;
use cassandra_protocol::frame::frame_encoder::{FrameEncoder, Lz4FrameEncoder, UncompressedFrameEncoder};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    Broken, Framing, Opcode, Version,
    compression::{Codec, plain_body},
    decoder::{Decoder, Frame, LARGE},
    encoder::Encoder,
    envelope::{Envelope, HEADER_LEN, Header, flag},
    handshake::{self, Startup},
    reader::Reader,
    request,
    response::Event,
    rows::Rows,
    segment::MAX_PAYLOAD,
};

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn framings() -> impl Strategy<Value = Framing> {
    prop::sample::select(&[Framing::Bare, Framing::Segments, Framing::Lz4Segments][..])
}

/// Mostly small, and otherwise at the sizes where the handling changes.
fn envelopes() -> impl Strategy<Value = Vec<Envelope>> {
    let near = |size: usize| size - 2..size + 3;
    let size = prop_oneof![12 => HEADER_LEN..300, 1 => near(LARGE), 1 => near(MAX_PAYLOAD), 1 => near(2 * MAX_PAYLOAD)];
    let envelope = (size, 0..i16::MAX, 1..=u8::MAX).prop_map(|(size, stream, variety)| {
        let mut rng = fastrand::Rng::with_seed(size as u64);
        let body: Vec<_> = (HEADER_LEN..size).map(|_| rng.u8(..variety)).collect();
        Envelope::new(Header::new(5, stream, Opcode::Query), &body)
    });
    prop::collection::vec(envelope, 1..10)
}

fn cuts() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..12usize, 1..100_000usize], 1..20).prop_map(|mut cuts| {
        cuts.push(5000);
        cuts
    })
}

fn encode(framing: Framing, envelopes: &[Envelope], cuts: &[usize]) -> Vec<u8> {
    let (mut encoder, mut wire, mut cuts) = (Encoder::default(), Vec::new(), cuts.iter().cycle());
    encoder.set_framing(framing);
    let mut write = |encoder: &mut Encoder| {
        let chunk = encoder.chunk();
        let count = chunk.len().min(*cuts.next().unwrap());
        wire.extend(&chunk[..count]);
        encoder.advance(count);
    };
    for envelope in envelopes {
        encoder.push(&envelope.bytes);
        if envelope.header.stream % 2 == 0 {
            write(&mut encoder);
        }
    }
    while encoder.backlog() > 0 {
        write(&mut encoder);
    }
    encoder.trim();
    assert_eq!(encoder.held(), 0);
    wire
}

/// Feeds `wire` in reads of the lengths in `cuts`. Gives the envelopes, and the fault that ended them.
fn decode(framing: Framing, mut wire: &[u8], cuts: &[usize], collect: bool) -> (Vec<Bytes>, Option<Broken>) {
    let (mut decoder, mut found, mut pieces) = (Decoder::default(), Vec::new(), Vec::new());
    decoder.set_framing(framing);
    for cut in cuts.iter().cycle() {
        if wire.is_empty() {
            break;
        }
        let buffer = decoder.buffer(|_, _| true).unwrap();
        let room = buffer.capacity() - buffer.len();
        assert!(room > 0);
        buffer.extend_from_slice(wire.split_off(..room.min(*cut).min(wire.len())).unwrap());
        decoder.on_read();
        loop {
            match decoder.next_frame() {
                Err(broken) => return (found, Some(broken)),
                Ok(None) => break,
                Ok(Some(Frame::Whole(envelope))) => found.push(Bytes::copy_from_slice(&envelope.bytes)),
                Ok(Some(Frame::Large(header))) if collect && header.size() < 1 << 20 => decoder.collect(),
                Ok(Some(Frame::Large(_))) => decoder.stream(),
                Ok(Some(Frame::Piece { bytes, first, last })) => {
                    assert_eq!(first, pieces.is_empty());
                    pieces.extend(bytes);
                    found.extend(last.then(|| std::mem::take(&mut pieces).into()));
                }
            }
        }
    }
    (found, None)
}

/// One envelope in segments, as cassandra-protocol makes them.
fn oracle_segments(mut oracle: impl FrameEncoder, envelope: &[u8]) -> Vec<u8> {
    if oracle.can_fit(envelope.len()) {
        oracle.add_envelope(envelope.to_vec());
        return oracle.finalize_self_contained().to_vec();
    }
    let (mut wire, mut done) = (Vec::new(), 0);
    while done < envelope.len() {
        let (taken, segment) = oracle.finalize_non_self_contained(&envelope[done..]);
        wire.extend(segment);
        done += taken;
        oracle.reset();
    }
    wire
}

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn any_split_of_a_stream_decodes_alike(
        framing in framings(), envelopes in envelopes(), writes in cuts(), reads in cuts(), collect: bool,
    ) {
        let sent: Vec<_> = envelopes.iter().map(|envelope| envelope.bytes.clone()).collect();
        let wire = encode(framing, &envelopes, &writes);
        prop_assert!(decode(framing, &wire, &reads, collect) == (sent, None));
    }

    #[test]
    fn any_split_of_a_damaged_stream_decodes_alike(
        framing in framings(), envelopes in envelopes(), reads in cuts(), at: prop::sample::Index, bit in 0..8u8,
    ) {
        let mut wire = encode(framing, &envelopes, &[usize::MAX]);
        *at.get_mut(&mut wire) ^= 1u8 << bit;
        let whole = decode(framing, &wire, &[usize::MAX], true);
        prop_assert!(whole.1.is_some() || framing == Framing::Bare);
        prop_assert!(decode(framing, &wire, &reads, false) == whole);
    }

    #[test]
    fn segments_agree_with_the_oracle(
        body in prop::collection::vec(0..4u8, 0..500), repeats in prop_oneof![Just(1), Just(700)], reads in cuts(),
    ) {
        let envelope = Envelope::new(Header::new(5, 1, Opcode::Query), &body.repeat(repeats));
        let plain = oracle_segments(UncompressedFrameEncoder::default(), &envelope.bytes);
        let packed = oracle_segments(Lz4FrameEncoder::default(), &envelope.bytes);
        let expected = (vec![envelope.bytes.clone()], None);
        prop_assert!(decode(Framing::Segments, &plain, &reads, true) == expected);
        prop_assert!(decode(Framing::Lz4Segments, &packed, &reads, true) == expected);
        prop_assert!(repeats > 1 || encode(Framing::Segments, &[envelope], &reads) == plain);
    }
}

proptest! {
    #![proptest_config(config(4000))]

    /// Small bytes make lengths that fit, so that parsers get past their first field.
    #[test]
    fn no_body_makes_a_parser_panic_or_overrun(
        body in prop::collection::vec(prop_oneof![6 => Just(0), 3 => 0..5u8, 1 => any::<u8>()], 0..80), flags: u8,
    ) {
        let mut envelope = Envelope::new(Header::new(4, 0, Opcode::Query), &body);
        envelope.header.flags = flags | flag::COMPRESSED;
        for codec in [Codec::Lz4, Codec::Snappy] {
            prop_assert!(plain_body(&envelope, Some(codec), 100).map_or(0, |plain| plain.len()) <= 100);
        }
        let reader = Reader::new(&body);
        for version in [Version::V4, Version::V5] {
            let parsed = [request::query(reader, version), request::execute(reader, version)];
            for (_, parameters) in parsed.into_iter().flatten() {
                _ = (parameters.keyspace(), parameters.values().count());
                prop_assert!(parameters.body_asking_for_metadata(&body).is_none_or(|copy| copy.len() == body.len()));
            }
            _ = (request::prepare(reader, version), Startup::parse(reader, version));
_ = request::batch(reader, version).map(|(entries, _)| entries.flat_map(|(_, values)| values).count());
_ = super::response::Markers::parse(reader, version);
        }
        _ = (request::payload(&envelope.header, &body, b"k"), Event::parse(&envelope.header, &body));
_ = super::response::warning(&envelope.header, &body);
        _ = (handshake::user_name(reader), handshake::offered_options(reader));
        if let Ok(Some(rows)) = Rows::parse(reader) {
            let mut out = Vec::new();
            prop_assert!(rows.write(&mut out, |_| true).is_err() || out.len() <= body.len());
        }
    }
}

#[test]
fn a_decoder_that_works_in_slices_inflates_a_little_in_each_and_loses_nothing() {
    let envelope = Envelope::new(Header::new(5, 0, Opcode::Query), &vec![0; 4 << 20]);
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    encoder.set_framing(Framing::Lz4Segments);
    decoder.set_framing(Framing::Lz4Segments);
    encoder.push(&envelope.bytes);
    while encoder.backlog() > 0 {
        let chunk = encoder.chunk().to_vec();
        decoder.buffer(|_, _| true).unwrap().extend_from_slice(&chunk);
        encoder.advance(chunk.len());
    }
    decoder.begin_slice();
    assert_eq!(decoder.next_frame(), Ok(Some(Frame::Large(envelope.header))));
    decoder.collect();
    let mut slices = 1;
    let whole = loop {
        if let Some(frame) = decoder.next_frame().unwrap() {
            break frame;
        }
        assert!(decoder.has_more());
        decoder.begin_slice();
        slices += 1;
    };
    assert!(whole == Frame::Whole(envelope) && slices >= 10, "{slices}");
}
