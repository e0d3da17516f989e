//! The value of a term: a marker, a literal or a function's result.

use std::{borrow::Cow, cell::OnceCell};

use super::{
    json,
    lexer::{Lexeme, Lexer},
    literal::{serialize, type_named},
    tokens::{Token, Tokens, undoubled},
};
use crate::{
    hashing::HashMap,
    protocol::{request::Values, rows::type_id},
};

/// In place of a type, for the text of a term that only the node can work out.
pub(super) const SPELLING: u16 = 0xFF;

/// Cassandra takes no longer key, so no more of a spelling is needed.
const MAX_KEY: usize = u16::MAX as usize;

/// How many conversions around a value are followed, which bounds the stack.
const MAX_CONVERSIONS: u8 = 8;

/// Functions that give another result nearly every time. Names are without their underscores.
const EVER_NEW: [&[u8]; 5] = [b"uuid", b"now", b"currenttimeuuid", b"currenttimestamp", b"currenttime"];
/// Functions that make one value of many instants.
const ROUNDING: [&[u8]; 2] = [b"todate", b"floor"];

/// The values sent with a statement, indexed when the first is needed.
#[derive(Debug)]
pub(super) struct Bound<'a> {
    values: Values<'a>,
    index: OnceCell<Index<'a>>,
}

#[derive(Debug, Default)]
struct Index<'a> {
    by_position: Vec<&'a [u8]>,
    by_name: HashMap<&'a [u8], &'a [u8]>,
}

impl<'a> Bound<'a> {
    pub(super) fn new(values: Values<'a>) -> Self {
        Self { values, index: OnceCell::new() }
    }

    /// `None` if it is no marker. `implied` is the name that Cassandra gives it if it is `?`.
    pub(super) fn get(&self, marker: Lexeme<'_>, implied: &[u8]) -> Option<&'a [u8]> {
        let position = marker.position?;
        let index = self.index.get_or_init(|| {
            let mut index = Index::default();
            for (name, value) in self.values {
                match name {
                    Some(name) => _ = index.by_name.insert(name, value),
                    None => index.by_position.push(value),
                }
            }
            index
        });
        let by_name = || {
            let own = marker.text.strip_prefix(b":").and_then(|name| Tokens(name).next()?.identifier());
            index.by_name.get(own.as_deref().unwrap_or(implied))
        };
        Some(index.by_position.get(position).or_else(by_name).copied().unwrap_or_default())
    }
}

/// One value of one column of a partition key.
#[derive(Clone, Debug)]
pub(super) struct Value<'a> {
    pub type_id: u16,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Value<'a> {
    /// `None` if it is new with each request. `column` is the name of the one that it is for.
    pub(super) fn of_term(term: Lexer<'a>, type_id: u16, column: &[u8], bound: &Bound<'a>) -> Option<Self> {
        match evaluate(term, type_id, column, bound, MAX_CONVERSIONS) {
            Some(bytes) => Some(Self { type_id, bytes }),
            None if is_ever_new(term) => None,
            None => Some(Self { type_id: SPELLING, bytes: spelling(term, column, bound).into() }),
        }
    }

    pub(super) fn of_json(value: &str, type_id: u16) -> Self {
        match serialize(type_id, &json::unquoted(value)) {
            Some(bytes) => Self { type_id, bytes: bytes.into() },
            None => Self { type_id: SPELLING, bytes: value.as_bytes().to_vec().into() },
        }
    }
}

fn evaluate<'a>(
    mut term: Lexer<'a>,
    ty: u16,
    column: &[u8],
    bound: &Bound<'a>,
    depth: u8,
) -> Option<Cow<'a, [u8]>> {
    let inner = |term, ty| evaluate(term, ty, column, bound, depth.checked_sub(1)?);
    if let Some(lexeme) = term.only() {
        return match lexeme.token {
            Token::Constant => serialize(ty, str::from_utf8(&unquoted(lexeme.text)).ok()?).map(Cow::Owned),
            _ => bound.get(lexeme, column).map(Cow::Borrowed),
        };
    }
    // A hint of the type, as in `(int) 7`.
    if let Some(hint) = term.parenthesized() {
        type_named(&hint.only()?.token.identifier()?)?;
        return inner(term, ty);
    }
    let function = function_name(term.next()?.token)?;
    let argument = term.parenthesized().filter(|_| term.is_at_end())?;
    if function == b"fromjson" {
        let json = inner(argument, type_id::TEXT)?;
        serialize(ty, &json::unquoted(str::from_utf8(&json).ok()?)).map(Cow::Owned)
    } else if function.starts_with(b"blobas") {
        inner(argument, type_id::BLOB)
    } else {
        inner(argument, type_named(function.strip_suffix(b"asblob")?)?)
    }
}

fn unquoted(constant: &[u8]) -> Cow<'_, [u8]> {
    match constant {
        [b'\'', text @ .., b'\''] => undoubled(text, b'\''),
        [b'$', b'$', text @ .., b'$', b'$'] => text.into(),
        _ => constant.into(),
    }
}

/// Cassandra 5 has each function also under a name with underscores.
fn function_name(token: Token<'_>) -> Option<Vec<u8>> {
    Some(token.identifier()?.iter().copied().filter(|byte| *byte != b'_').collect())
}

fn is_ever_new(term: Lexer<'_>) -> bool {
    let calls = |names: &[&[u8]]| {
        let called = term.zip(term.skip(1)).filter(|(_, next)| next.token == Token::Symbol(b'('));
        called.filter_map(|(name, _)| function_name(name.token)).any(|name| names.contains(&name.as_slice()))
    };
    calls(&EVER_NEW) && !calls(&ROUNDING)
}

/// The same for terms that differ only in case, spacing and comments. Bound values are written out.
fn spelling(term: Lexer<'_>, column: &[u8], bound: &Bound<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    for lexeme in term {
        match bound.get(lexeme, column) {
            Some(value) => {
                text.extend(b"0x");
                let digits = value.iter().take(MAX_KEY).flat_map(|byte| [byte >> 4, byte & 0xF]);
                text.extend(digits.filter_map(|digit| b"0123456789abcdef".get(usize::from(digit))));
            }
            None => text.extend(lexeme.token.identifier().as_deref().unwrap_or(lexeme.text)),
        }
        if text.len() > MAX_KEY {
            break;
        }
    }
    text
}
