//! A statement's text with its values taken out, as a number.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::tokens::Token;

/// The same for statements that differ only in values, the length of lists of them, comments, spacing, case,
/// needless quotes, or where their keyspace is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u64);

impl Digest {
    /// FNV-1a, which is the same on every machine and in every run.
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    #[must_use]
    pub fn with(self, bytes: impl IntoIterator<Item = u8>) -> Self {
        Self(
            bytes
                .into_iter()
                .fold(self.0, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
        )
    }

    /// With its length first, so that fields do not run together.
    #[must_use]
    pub fn with_field(self, bytes: &[u8]) -> Self {
        self.with((bytes.len() as u64).to_le_bytes()).with(bytes.iter().copied())
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self::EMPTY.with(bytes.iter().copied())
    }
}

impl FromStr for Digest {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(Self).ok_or(())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(|()| Error::custom("this is not a digest"))
    }
}

/// Users write digests into their rules, so what it makes of a statement must never change.
#[derive(Debug)]
pub(super) struct Digester {
    pub digest: Digest,
    among_values: bool,
}

impl Digester {
    pub(super) fn new() -> Self {
        Self { digest: Digest::EMPTY, among_values: false }
    }

    pub(super) fn add(&mut self, token: Token<'_>) {
        let digest = self.digest;
        self.digest = match token {
            Token::Constant | Token::Marker | Token::Symbol(b',') if self.among_values => return,
            Token::Symbol(b';') => return,
            Token::Constant | Token::Marker => digest.with(*b"?"),
            Token::Word(word) => digest.with(word.iter().map(u8::to_ascii_lowercase)),
            Token::Quoted(name) => digest.with(name.iter().copied()),
            Token::Symbol(symbol) => digest.with([symbol]),
        }
        .with(*b" ");
        self.among_values = matches!(token, Token::Constant | Token::Marker);
    }
}
