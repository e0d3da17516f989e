//! A client's or a node's end of a socket, which takes and gives bytes in random pieces.

use std::io::IoSlice;

use bytes::BytesMut;
use fastrand::Rng;

use crate::protocol::{
    Framing, Opcode,
    decoder::{Decoder, Frame},
    encoder::Encoder,
    envelope::{Envelope, Header},
};

#[derive(Default)]
pub(super) struct Peer {
    input: Decoder,
    pub output: Encoder,
}

impl Peer {
    pub(super) fn send(&mut self, version: u8, stream: i16, opcode: Opcode, body: &[u8]) {
        self.output.push(&Envelope::new(Header::new(version, stream, opcode), body).bytes);
    }

    pub(super) fn write_some(&mut self, buffer: &mut BytesMut, rng: &mut Rng) -> usize {
        let chunk = self.output.chunk();
        let count = some_of(chunk.len().min(buffer.capacity() - buffer.len()), rng);
        buffer.extend_from_slice(&chunk[..count]);
        self.output.advance(count);
        count
    }

    pub(super) fn read_some(&mut self, from: &mut Encoder, rng: &mut Rng) -> usize {
        let mut chunks = [IoSlice::new(&[]); 3];
        from.chunks(&mut chunks, 100_000);
        let bytes = chunks.iter().map(|chunk| &**chunk).collect::<Vec<_>>().concat();
        let count = some_of(bytes.len(), rng);
        self.input.buffer(|_, _| true).unwrap().extend_from_slice(&bytes[..count]);
        count
    }

    pub(super) fn next(&mut self) -> Option<Envelope> {
        match self.input.next_frame().unwrap()? {
            Frame::Whole(envelope) => Some(envelope),
            _ => {
                self.input.collect();
                self.next()
            }
        }
    }

    pub(super) fn set_framing(&mut self, framing: Framing) {
        self.input.set_framing(framing);
        self.output.set_framing(framing);
    }
}

fn some_of(len: usize, rng: &mut Rng) -> usize {
    if rng.bool() { len } else { rng.usize(..=len) }
}
