//! The few messages of protocol v4 that a load needs.

use std::io;

use bytes::{Buf, BufMut};

const HEADER: usize = 9;
/// Stream ids that a client may use.
pub const STREAMS: usize = 1 << 15;

pub const ERROR: u8 = 0x00;
const STARTUP: u8 = 0x01;
pub const AUTHENTICATE: u8 = 0x03;
const QUERY: u8 = 0x07;
pub const RESULT: u8 = 0x08;
const PREPARE: u8 = 0x09;
const EXECUTE: u8 = 0x0A;
const BATCH: u8 = 0x0D;
const AUTH_RESPONSE: u8 = 0x0F;

const LOCAL_ONE: u16 = 0x000A;
const WITH_VALUES: u8 = 0x01;
const SKIP_METADATA: u8 = 0x02;
const HAS_WARNINGS: u8 = 0x08;
const UNLOGGED: u8 = 1;
const BY_ID: u8 = 1;

/// The bound values of one statement, serialised.
pub type Values = Vec<Vec<u8>>;

/// A request on stream 0.
fn request(opcode: u8, write_body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut frame = vec![4, 0, 0, 0, opcode, 0, 0, 0, 0];
    write_body(&mut frame);
    let length = (frame.len() - HEADER) as u32;
    frame[5..HEADER].copy_from_slice(&length.to_be_bytes());
    frame
}

/// Appends a request, moved to another stream.
pub fn put_on_stream(out: &mut Vec<u8>, frame: &[u8], stream: u16) {
    let at = out.len();
    out.extend_from_slice(frame);
    out[at + 2..at + 4].copy_from_slice(&stream.to_be_bytes());
}

fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u16(bytes.len() as u16);
    out.put_slice(bytes);
}

fn put_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

fn put_values(out: &mut Vec<u8>, values: &Values) {
    out.put_u16(values.len() as u16);
    values.iter().for_each(|value| put_long(out, value));
}

pub fn startup() -> Vec<u8> {
    request(STARTUP, |body| {
        body.put_u16(2);
        put_short(body, b"CQL_VERSION");
        put_short(body, b"3.0.0");
        // A driver with a long timeout, so that a flood is slowed and not refused.
        put_short(body, b"DRIVER_NAME");
        put_short(body, b"ScyllaDB Rust Driver");
    })
}

pub fn auth_response(user: &str, password: &str) -> Vec<u8> {
    request(AUTH_RESPONSE, |body| put_long(body, format!("\0{user}\0{password}").as_bytes()))
}

pub fn query(cql: &str) -> Vec<u8> {
    request(QUERY, |body| {
        put_long(body, cql.as_bytes());
        body.put_u16(LOCAL_ONE);
        body.put_u8(0);
    })
}

pub fn prepare(cql: &str) -> Vec<u8> {
    request(PREPARE, |body| put_long(body, cql.as_bytes()))
}

pub fn execute(id: &[u8], values: &Values) -> Vec<u8> {
    request(EXECUTE, |body| {
        put_short(body, id);
        body.put_u16(LOCAL_ONE);
        body.put_u8(WITH_VALUES | SKIP_METADATA);
        put_values(body, values);
    })
}

pub fn batch(id: &[u8], rows: &[Values]) -> Vec<u8> {
    request(BATCH, |body| {
        body.put_u8(UNLOGGED);
        body.put_u16(rows.len() as u16);
        for values in rows {
            body.put_u8(BY_ID);
            put_short(body, id);
            put_values(body, values);
        }
        body.put_u16(LOCAL_ONE);
        body.put_u8(0);
    })
}

pub struct Answer<'a> {
    flags: u8,
    pub stream: u16,
    pub opcode: u8,
    body: &'a [u8],
}

impl<'a> Answer<'a> {
    /// Takes the first answer off `bytes`, if all of it is there.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (&[_, flags, s0, s1, opcode, l0, l1, l2, l3], rest) = bytes.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_be_bytes([l0, l1, l2, l3]) as usize)?;
        *bytes = rest;
        Some(Self { flags, stream: u16::from_be_bytes([s0, s1]), opcode, body })
    }

    /// The code or kind, and the string after it, with which both ERROR and a Prepared result start.
    fn code_and_string(&self) -> Option<(u32, &'a [u8])> {
        let mut body = self.body;
        if self.flags & HAS_WARNINGS != 0 {
            for _ in 0..body.try_get_u16().ok()? {
                take_short(&mut body)?;
            }
        }
        Some((body.try_get_u32().ok()?, take_short(&mut body)?))
    }

    pub fn prepared_id(&self) -> Option<&'a [u8]> {
        self.code_and_string().map(|(_, id)| id)
    }

    /// What went wrong, for an answer that is not the one expected.
    pub fn problem(&self) -> String {
        match self.code_and_string() {
            Some((code, text)) if self.opcode == ERROR => {
                format!("error {code:#06x}: {}", String::from_utf8_lossy(text))
            }
            _ => format!("a message with opcode {:#04x}", self.opcode),
        }
    }

    pub fn unasked(&self) -> io::Error {
        io::Error::other(format!("stream {} has no request, but got {}", self.stream, self.problem()))
    }
}

fn take_short<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u16().ok()?;
    bytes.split_off(..usize::from(length))
}
