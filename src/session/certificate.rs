//! Finds out whether a node logs a connection in by the proxy's own certificate.
//!
//! Such a node ignores the client's token. It would give every client the role of that certificate, and the user
//! name in the token would be the client's free choice.

use std::mem;

use bytes::Bytes;
use cassandra_protocol::frame::message_error::ErrorType;

use super::{Ending, streams::unpinned, wires::Wires};
use crate::protocol::{
    Framing, Opcode, Version,
    compression::{Codec, plain_body},
    decoder::LARGE,
    envelope::{Envelope, flag},
    own,
    reader::Reader,
    response::{self, code},
};

const PASSWORD_AUTHENTICATOR: &[u8] = b"org.apache.cassandra.auth.PasswordAuthenticator";
/// Both classes that start so use the certificate whenever there is one.
const CERTIFICATE_AUTHENTICATORS: &[u8] = b"org.apache.cassandra.auth.MutualTls";

/// Whose certificate the proxy shows to the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shown {
    #[default]
    Nothing,
    /// A sidecar serves one application, and has its certificate.
    Applications,
    /// One that all clients share.
    Proxys,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Starting,
    /// The node said READY, which it does both without logins and after a login by certificate. It has been asked
    /// something that only a role may ask, and this is the READY.
    AskedRoles(Envelope),
    /// The authenticator is a class that the proxy does not know.
    Unknown,
    /// It has been sent a made-up password in place of this token.
    SentDecoy(Bytes),
    /// It has been sent a token that is no password. Such exchanges go on with a challenge.
    SentOther,
    ByCertificate,
    ByToken,
}

#[derive(Debug, Default)]
pub(super) struct CertificateCheck {
    shown: Shown,
    state: State,
}

impl CertificateCheck {
    pub(super) fn new(shown: Shown) -> Self {
        Self { shown, state: State::Starting }
    }

    /// Whether a login that succeeds proves the user name in its token.
    pub(super) fn proves_user(&self) -> bool {
        !matches!(self.state, State::ByCertificate)
    }

    /// What the node is to get for the client's token.
    pub(super) fn token(&mut self, token: &Envelope, is_password: bool) -> Bytes {
        match self.state {
            State::Unknown if is_password => {
                self.state = State::SentDecoy(unpinned(&token.bytes));
                let password = format!("{:032x}", fastrand::u128(..));
                return own::password_login(&token.header, "cql-throttle-certificate-check", &password);
            }
            State::Unknown => self.state = State::SentOther,
            _ => {}
        }
        unpinned(&token.bytes)
    }

    /// The answer with which the login goes on, or `None` if the node has been asked something more. `codec` is the
    /// one that an unanswered STARTUP asks for.
    pub(super) fn take_answer(
        &mut self,
        answer: Envelope,
        codec: Option<Codec>,
        wires: &mut Wires,
    ) -> Result<Option<Envelope>, Ending> {
        if self.shown == Shown::Nothing {
            return Ok(Some(answer));
        }
        let body = plain_body(&answer, codec.or(wires.codec), LARGE).unwrap_or_default();
        let mut message = response::message(&answer.header, &body).unwrap_or(Reader::new(&[]));
        self.state = match (mem::take(&mut self.state), answer.header.opcode()) {
            (State::Starting, Some(Opcode::Ready)) if self.shown == Shown::Proxys => {
                ask_roles(&answer, codec, wires);
                self.state = State::AskedRoles(Envelope { bytes: unpinned(&answer.bytes), ..answer });
                return Ok(None);
            }
            (State::AskedRoles(_), Some(Opcode::Result)) => State::ByCertificate,
            (State::AskedRoles(ready), Some(Opcode::Error)) if message.bits() == Ok(code::UNAUTHORIZED) => {
                self.state = State::ByToken;
                return Ok(Some(ready));
            }
            // Nothing is known, so the driver has to try again.
            (State::AskedRoles(_), _) => return Err(Ending::CertificateUnchecked),
            (State::Starting, Some(Opcode::Authenticate)) => match message.string() {
                Ok(PASSWORD_AUTHENTICATOR) => State::ByToken,
                Ok(class) if class.starts_with(CERTIFICATE_AUTHENTICATORS) => State::ByCertificate,
                _ => State::Unknown,
            },
            (State::SentDecoy(_) | State::SentOther, Some(Opcode::AuthSuccess)) => State::ByCertificate,
            (State::SentDecoy(token), Some(Opcode::Error)) if message.bits() == Ok(code::BAD_CREDENTIALS) => {
                wires.to_node.push(&token);
                self.state = State::ByToken;
                return Ok(None);
            }
            (State::SentDecoy(_) | State::SentOther, Some(Opcode::AuthChallenge)) => State::ByToken,
            (State::SentDecoy(_) | State::SentOther, _) => State::Unknown,
            (state, _) => state,
        };
        if self.shown == Shown::Proxys && !self.proves_user() {
            let text = format!("cql-throttle: {}", Ending::CertificateLogin);
            wires.error(answer.header.stream, ErrorType::Authentication, text);
            return Err(Ending::CertificateLogin);
        }
        Ok(Some(answer))
    }
}

/// After READY the node uses the options of STARTUP, while the client has not heard it yet.
fn ask_roles(ready: &Envelope, codec: Option<Codec>, wires: &mut Wires) {
    if wires.version == Version::V5 && !ready.header.has(flag::BETA) {
        let framing = if codec.is_some() { Framing::Lz4Segments } else { Framing::Segments };
        wires.to_node.set_framing(framing);
        wires.from_node.set_framing(framing);
    }
    wires.to_node.push(&own::query(&ready.header, "LIST ROLES NORECURSIVE"));
}
