//! Forwarding a prepared request allocates nothing, once the connection's buffers have their size.

use bytes::BytesMut;

use super::scripted::Scripted;
use crate::protocol::Opcode;

const IN_FLIGHT: i16 = 32;

fn count(limits: &str, version: u8) -> u64 {
    let Scripted { mut pair, now, .. } = Scripted::new(limits, version);
    (0..IN_FLIGHT).for_each(|stream| pair.execute(stream, 1, 1));
    (0..IN_FLIGHT).for_each(|stream| pair.node.send(version | 0x80, stream, Opcode::Result, &[0, 0, 0, 1]));
    let (requests, answers) = (pair.client.output.chunk().to_vec(), pair.node.output.chunk().to_vec());

    let session = &mut pair.session;
    let mut rounds = || {
        for _ in 0..100 {
            session.read_client(|buffer: &mut BytesMut| buffer.extend_from_slice(&requests));
            session.step(now);
            assert_eq!(session.wires.to_node.chunk(), requests);
            session.on_written_to_node(requests.len());
            session.settle();
            session.read_node(|buffer| buffer.extend_from_slice(&answers));
            session.step(now);
            assert_eq!(session.wires.to_client.chunk(), answers);
            session.on_written_to_client(answers.len());
            session.settle();
        }
    };
    (0..3).for_each(|_| rounds());
    allocation_counter::measure(rounds).count_total
}

#[test]
fn a_forwarded_prepared_request_allocates_nothing() {
    let limits = "defaults = { rate = '100000000/s', max_in_flight = 1000 }\nadaptive.min_in_flight = 32\n";
    let rule = "[[rules]]\nname = 'hot'\nper = 'partition'\nrate = '100000000/s'";
    for limits in [limits.into(), format!("{limits}{rule}")] {
        assert_eq!([4, 5].map(|version| count(&limits, version)), [0, 0], "{limits}");
    }
}
