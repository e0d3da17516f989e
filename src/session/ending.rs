//! Why a connection pair ends.

use crate::{
    policy::Limit,
    protocol::{Broken, Malformed},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    #[error("the client closed the connection")]
    ClientLeft,
    #[error("the node closed the connection")]
    NodeLeft,
    #[error(
        "the node closed the connection before its first answer; if it requires TLS, add [cassandra.tls]"
    )]
    NodeLeftAtOnce,
    #[error("the client speaks TLS, and this port is plain text; add [tls], or turn TLS off in the driver")]
    UnexpectedTls,
    #[error("the client speaks plain text, and this port requires TLS; turn TLS on in the driver")]
    ExpectedTls,
    #[error("the TLS handshake with the client failed")]
    TlsHandshake,
    #[error("an address in proxy_protocol_from sent no valid PROXY header")]
    ProxyProtocol,
    #[error("the proxy is stopping")]
    Stopping,
    #[error("the connection was handed to the next process")]
    HandedOver,
    #[error(
        "the node logs clients in by certificate, and would give this one the proxy's role; use password logins, with PasswordAuthenticator or with no certificate under [cassandra.tls], or give each application a sidecar"
    )]
    CertificateLogin,
    #[error("the node did not say whether it logged the client in by the proxy's certificate")]
    CertificateUnchecked,
    #[error("no node accepted the connection")]
    NodeUnreachable,
    #[error("the client must choose another protocol version or other options")]
    Negotiation,
    #[error("the client broke the protocol: {0}")]
    Violation(#[from] Violation),
    #[error("the node broke the protocol: {0}")]
    NodeFault(#[from] NodeFault),
    #[error("the login did not end within timeouts.handshake")]
    HandshakeTimeout,
    #[error("a request did not arrive whole within timeouts.message")]
    MessageTimeout,
    #[error("the node did not answer within timeouts.answer")]
    AnswerTimeout,
    #[error("the client did not read its answers")]
    UnreadAnswers,
    #[error("the proxy was full, and this client had not logged in or its address had the most connections")]
    Displaced,
    #[error("the connection would exceed {0}")]
    Refused(Limit),
}

impl Ending {
    /// Its label in metrics and logs.
    pub fn reason(self) -> &'static str {
        match self {
            Self::ClientLeft => "client_closed",
            Self::NodeLeft | Self::NodeLeftAtOnce => "node_closed",
            Self::UnexpectedTls | Self::ExpectedTls | Self::TlsHandshake => "tls",
            Self::ProxyProtocol => "proxy_protocol",
            Self::Stopping => "stopping",
            Self::HandedOver => "handed_over",
            Self::CertificateLogin | Self::CertificateUnchecked => "certificate_login",
            Self::Displaced => "displaced",
            Self::NodeUnreachable => "node_unreachable",
            Self::Negotiation => "negotiation",
            Self::Violation(_) => "protocol_error",
            Self::NodeFault(_) => "node_protocol_error",
            Self::HandshakeTimeout => "handshake_timeout",
            Self::MessageTimeout => "message_timeout",
            Self::AnswerTimeout => "answer_timeout",
            Self::UnreadAnswers => "unread_answers",
            Self::Refused(_) => "limit",
        }
    }
}

/// What a client sent, after which its connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error(transparent)]
    Broken(#[from] Broken),
    #[error("a request has a negative stream id")]
    NegativeStream,
    #[error("a request has the stream id of one that is not yet answered")]
    StreamInUse,
    #[error("a message has another protocol version than the connection's first")]
    VersionChanged,
    #[error("a message before the login is longer than 64 KiB")]
    LongHandshakeMessage,
    #[error("too many messages before the login")]
    LongHandshake,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeFault {
    #[error(transparent)]
    Broken(#[from] Broken),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("an answer that the proxy must read is too large for its memory")]
    TooLarge,
    #[error("it sent a protocol error that answers no request")]
    Complaint,
}
