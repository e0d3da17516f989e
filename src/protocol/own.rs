//! The requests that the proxy makes of its own, on a client's connection.

use bytes::{BufMut, Bytes};

use super::{
    Opcode,
    envelope::{Envelope, Header, flag},
};

const CONSISTENCY_ONE: u16 = 1;

/// A QUERY without values, with the version and stream of `like`.
pub fn query(like: &Header, text: &str) -> Bytes {
    let mut body = with_length(text.as_bytes());
    body.put_u16(CONSISTENCY_ONE);
    // No flags. They take four bytes from v5.
    body.put_bytes(0, if like.protocol() >= 5 { 4 } else { 1 });
    request(like, Opcode::Query, &body)
}

/// A login by password, with the version and stream of `like`.
pub fn password_login(like: &Header, user: &str, password: &str) -> Bytes {
    request(like, Opcode::AuthResponse, &with_length(format!("\0{user}\0{password}").as_bytes()))
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
    [&length.to_be_bytes(), bytes].concat()
}

fn request(like: &Header, opcode: Opcode, body: &[u8]) -> Bytes {
    let mut header = Header::new(like.protocol(), like.stream, opcode);
    header.flags = like.flags & flag::BETA;
    Envelope::new(header, body).bytes
}
