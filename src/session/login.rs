//! A connection from its first byte until the node has accepted its login.
//!
//! Messages go to the node one at a time, because each answer can change how the next is framed.

use bytes::Bytes;

use super::{
    Intake,
    certificate::{CertificateCheck, Shown},
    ending::{Ending, NodeFault, Violation},
    wires::Wires,
};
use crate::protocol::{
    Opcode, Version,
    compression::plain_body,
    decoder::{Frame, LARGE},
    envelope::{Envelope, RESPONSE, flag},
    handshake::{self, Startup},
    request, response,
};
use crate::resources::logins::Place;

/// Kerberos, the longest exchange in use, takes about six.
const MAX_MESSAGES: u32 = 32;

/// The first byte that a TLS client sends. No protocol version has this number.
pub const TLS_HANDSHAKE: u8 = 0x16;

/// What the node is to answer.
#[derive(Debug)]
enum Asked {
    Options,
    Startup(Startup),
    Token { user: Option<String>, may_act_as_another: bool },
}

/// What a client has said of itself, once the node has accepted it.
#[derive(Debug)]
pub(super) struct Accepted {
    pub startup: Startup,
    pub user: Option<String>,
    /// Whose permissions it has, if that is certain. It is empty on a node that has no logins.
    pub role: Option<String>,
    /// READY or AUTH_SUCCESS, which the client gets only if its tenant has room for it.
    pub answer: Envelope,
}

#[derive(Debug, Default)]
pub(super) struct Login {
    messages: u32,
    asked: Option<Asked>,
    answered: bool,
    /// Once the node has answered it with AUTHENTICATE.
    startup: Option<Startup>,
    /// Its place among the node's logins while a token is under way, and the token until it is sent.
    turn: Option<(Place, Option<Bytes>)>,
    certificate: CertificateCheck,
}

impl Login {
    pub(super) fn new(shown: Shown) -> Self {
        Self { certificate: CertificateCheck::new(shown), ..Self::default() }
    }

    pub(super) fn awaits_first_answer(&self) -> bool {
        self.asked.is_some() && !self.answered
    }

    /// Whether the node is checking a password, which it goes on with even if the client leaves.
    pub(super) fn is_being_checked(&self) -> bool {
        matches!(self.turn, Some((_, None)))
    }

    /// `enter` gives a place among the node's logins.
    pub(super) fn take_requests(
        &mut self,
        wires: &mut Wires,
        enter: impl Fn() -> Place,
    ) -> Result<Intake, Ending> {
        if let (0, Some(byte)) = (self.messages, wires.from_client.peek()) {
            wires.version = match byte {
                3 => Version::V3,
                4 => Version::V4,
                5 => Version::V5,
                TLS_HANDSHAKE => return Err(Ending::UnexpectedTls),
                _ => {
                    wires.answer(&response::unsupported_version(byte & !RESPONSE));
                    return Err(Ending::Negotiation);
                }
            };
        }
        while self.asked.is_none() {
            let envelope = match wires.next_request()? {
                None => return Ok(Intake::Hungry),
                Some(Frame::Whole(envelope)) => envelope,
                Some(_) => return Err(Violation::LongHandshakeMessage.into()),
            };
            self.messages += 1;
            if self.messages > MAX_MESSAGES {
                return Err(Violation::LongHandshake.into());
            }
            match self.read(&envelope, wires) {
                Ok(Asked::Token { user, may_act_as_another }) => {
                    self.turn = Some((enter(), Some(self.certificate.token(&envelope, user.is_some()))));
                    self.asked = Some(Asked::Token { user, may_act_as_another });
                }
                Ok(asked) => {
                    self.asked = Some(asked);
                    wires.to_node.push(&envelope.bytes);
                }
                Err(problem) => wires.protocol_error(envelope.header.stream, problem),
            }
        }
        if let Some((place, token)) = &mut self.turn
            && let Some(token) = token.take_if(|_| place.may_go())
        {
            wires.to_node.push(&token);
        }
        // With nothing buffered, reading on is how a hang-up is noticed.
        Ok(if wires.from_client.is_partway() { Intake::Blocked } else { Intake::Hungry })
    }

    fn read(&self, envelope: &Envelope, wires: &Wires) -> Result<Asked, String> {
        let body = plain_body(envelope, wires.codec, LARGE).map_err(|_| "the body does not decompress")?;
        let message = request::message(&envelope.header, &body).map_err(|error| error.to_string())?;
        match (envelope.header.opcode(), &self.startup) {
            (Some(Opcode::Options), _) => Ok(Asked::Options),
            (Some(Opcode::Startup), None) => {
                Startup::parse(message, wires.version).map(Asked::Startup).map_err(|error| error.to_string())
            }
            (Some(Opcode::AuthResponse), Some(_)) => Ok(Asked::Token {
                user: handshake::user_name(message),
                may_act_as_another: handshake::may_act_as_another(message),
            }),
            (_, None) => Err("unexpected message, expecting STARTUP or OPTIONS".into()),
            (_, Some(_)) => Err("unexpected message, expecting AUTH_RESPONSE".into()),
        }
    }

    pub(super) fn take_answers(&mut self, wires: &mut Wires) -> Result<Option<Accepted>, Ending> {
        while let Some(frame) = wires.from_node.next_frame().map_err(NodeFault::from)? {
            let Frame::Whole(answer) = frame else { return Err(NodeFault::TooLarge.into()) };
            let codec = if let Some(Asked::Startup(startup)) = &self.asked { startup.codec } else { None };
            let Some(answer) = self.certificate.take_answer(answer, codec, wires)? else { continue };
            self.turn = None;
            self.answered = true;
            // A node that refuses the version answers on stream 0, so streams are not compared.
            match (self.asked.take(), answer.header.opcode()) {
                (Some(Asked::Options), _) => wires.answer_options(&answer, LARGE)?,
                (Some(Asked::Startup(startup)), Some(Opcode::Ready)) => {
                    return Ok(Some(Accepted { startup, user: None, role: Some(String::new()), answer }));
                }
                (Some(Asked::Startup(startup)), Some(Opcode::Authenticate)) => {
                    start(&startup, &answer, wires);
                    self.startup = Some(startup);
                }
                (Some(Asked::Startup(_)), _) if wires.version == Version::V5 => {
                    // Whether the node now expects segments depends on how far it got.
                    wires.answer(&answer.bytes);
                    return Err(Ending::Negotiation);
                }
                (Some(Asked::Token { user, may_act_as_another }), Some(Opcode::AuthSuccess)) => {
                    let startup = self.startup.take().unwrap_or_default();
                    let user = user.filter(|_| self.certificate.proves_user());
                    let role = user.clone().filter(|_| !may_act_as_another);
                    return Ok(Some(Accepted { startup, user, role, answer }));
                }
                (Some(_), _) | (None, Some(Opcode::Error)) => wires.answer(&answer.bytes),
                (None, _) => {}
            }
        }
        Ok(None)
    }
}

impl Accepted {
    pub(super) fn tell_client(&self, wires: &mut Wires) {
        if self.answer.header.opcode() == Some(Opcode::Ready) {
            start(&self.startup, &self.answer, wires);
        } else {
            wires.answer(&self.answer.bytes);
        }
    }
}

/// Passes on the answer that accepts STARTUP, after which its options hold.
fn start(startup: &Startup, answer: &Envelope, wires: &mut Wires) {
    wires.answer(&answer.bytes);
    wires.codec = startup.codec;
    // The beta v5 of Cassandra 3.11 has no segments.
    if wires.version == Version::V5 && !answer.header.has(flag::BETA) {
        wires.use_segments();
    }
}
