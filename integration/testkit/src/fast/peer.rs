//! One end of a connection, for a load and a node that must cost far less than what stands between them.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use cql_throttle::protocol::{
    Framing, Opcode,
    decoder::{Decoder, Frame},
    encoder::Encoder,
    envelope::{Envelope, Header, flag},
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dialect {
    pub v5: bool,
    pub lz4: bool,
}

impl Dialect {
    pub fn version(self) -> u8 {
        4 + u8::from(self.v5)
    }
}

pub fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u16(bytes.len() as u16);
    out.put_slice(bytes);
}

pub fn put_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

pub struct Peer<S> {
    socket: S,
    input: Decoder,
    output: Encoder,
    /// Whether bodies are compressed, as they are before v5.
    packs: bool,
    scratch: BytesMut,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            input: Decoder::default(),
            output: Encoder::default(),
            packs: false,
            scratch: BytesMut::new(),
        }
    }

    pub fn switch_to(&mut self, dialect: Dialect) {
        let framing = match dialect {
            Dialect { v5: false, .. } => Framing::Bare,
            Dialect { lz4: false, .. } => Framing::Segments,
            _ => Framing::Lz4Segments,
        };
        self.input.set_framing(framing);
        self.output.set_framing(framing);
        self.packs = dialect.lz4 && !dialect.v5;
    }

    /// A message to be sent any number of times.
    pub fn encode(&self, version: u8, opcode: Opcode, body: &[u8]) -> Bytes {
        if !self.packs {
            return Envelope::new(Header::new(version, 0, opcode), body).bytes;
        }
        let packed = [&(body.len() as u32).to_be_bytes()[..], &lz4_flex::compress(body)].concat();
        let mut bytes = Envelope::new(Header::new(version, 0, opcode), &packed).bytes.to_vec();
        bytes[1] |= flag::COMPRESSED;
        bytes.into()
    }

    pub fn push(&mut self, message: &[u8], stream: i16) {
        self.scratch.extend_from_slice(message);
        self.scratch[2..4].copy_from_slice(&stream.to_be_bytes());
        self.output.push(&self.scratch.split().freeze());
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while self.output.backlog() > 0 {
            let written = self.socket.write(self.output.chunk()).await?;
            self.output.advance(written);
        }
        self.socket.flush().await
    }

    /// The next message that has been read.
    pub fn take(&mut self) -> Option<Envelope> {
        match self.input.next_frame().unwrap()? {
            Frame::Whole(envelope) => Some(envelope),
            _ => {
                self.input.collect();
                self.take()
            }
        }
    }

    /// The next message. Before it waits for one, it sends what has been pushed.
    pub async fn receive(&mut self) -> io::Result<Envelope> {
        loop {
            if let Some(envelope) = self.take() {
                return Ok(envelope);
            }
            self.flush().await?;
            if self.socket.read_buf(self.input.buffer(|_, _| true).unwrap()).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.input.note_read();
        }
    }
}
