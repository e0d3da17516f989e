//! Splits CQL text into tokens where Cassandra's lexer would, without allocating.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A keyword or an identifier, in any case.
    Word(&'a [u8]),
    /// What stands between double quotes.
    Quoted(&'a [u8]),
    Constant,
    /// `?` or `:name`.
    Marker,
    Symbol(u8),
}

impl<'a> Token<'a> {
    /// Whether this is the keyword, given in lower case.
    pub(super) fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub(super) fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    /// Whether this is the identifier, given in lower case.
    pub(super) fn names(&self, name: &str) -> bool {
        self.is(name) || *self == Token::Quoted(name.as_bytes())
    }

    /// The identifier as Cassandra stores it.
    pub(super) fn identifier(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Word(word) if word.iter().any(u8::is_ascii_uppercase) => {
                Some(word.to_ascii_lowercase().into())
            }
            Self::Word(word) => Some(word.into()),
            Self::Quoted(name) => Some(undoubled(name, b'"')),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tokens<'a>(pub &'a [u8]);

impl<'a> Tokens<'a> {
    pub(super) fn next_if(&mut self, fits: impl FnOnce(&Token<'a>) -> bool) -> Option<Token<'a>> {
        let mut rest = self.clone();
        let token = rest.next().filter(fits)?;
        *self = rest;
        Some(token)
    }

    /// The next token, with its text.
    #[inline]
    pub(super) fn next_spelled(&mut self) -> Option<(Token<'a>, &'a [u8])> {
        loop {
            let text = self.0;
            let (len, token) = match text {
                [] => return None,
                [space, ..] if space.is_ascii_whitespace() => (1, None),
                [b'-', b'-', ..] | [b'/', b'/', ..] => {
                    (run(text, |byte| !matches!(byte, b'\n' | b'\r')), None)
                }
                [b'/', b'*', rest @ ..] => (2 + through(rest, b"*/"), None),
                [b'$', b'$', rest @ ..] => (2 + through(rest, b"$$"), Some(Token::Constant)),
                [b'\'', ..] => (quoted(text, b'\''), Some(Token::Constant)),
                [b'"', ..] => {
                    let len = quoted(text, b'"');
                    (len, Some(Token::Quoted(text.get(1..len - 1).unwrap_or_default())))
                }
                [b'?', ..] => (1, Some(Token::Marker)),
                [b':', rest @ ..] => (1 + marker_name(rest), Some(Token::Marker)),
                _ if starts_with_uuid(text) => (UUID.len(), Some(Token::Constant)),
                [b'0', b'x' | b'X', rest @ ..] => {
                    (2 + run(rest, u8::is_ascii_hexdigit), Some(Token::Constant))
                }
                [b'0'..=b'9', ..] => (number(text), Some(Token::Constant)),
                [b'-', b'0'..=b'9', ..] => (1 + number(after(text, 1)), Some(Token::Constant)),
                [letter, ..] if letter.is_ascii_alphabetic() => {
                    let len = run(text, is_in_word);
                    let word = Token::Word(text.get(..len).unwrap_or_default());
                    let constant =
                        ["true", "false", "null", "nan", "infinity"].iter().any(|name| word.is(name));
                    (len, Some(if constant { Token::Constant } else { word }))
                }
                [symbol, ..] => (1, Some(Token::Symbol(*symbol))),
            };
            self.0 = after(text, len);
            if let Some(token) = token {
                return Some((token, text.get(..len).unwrap_or(text)));
            }
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.next_spelled().map(|(token, _)| token)
    }
}

/// What stands between quotes, in which a doubled `quote` stands for one.
pub(super) fn undoubled(text: &[u8], quote: u8) -> Cow<'_, [u8]> {
    if !text.contains(&quote) {
        return text.into();
    }
    let mut is_second = true;
    let is_kept = |byte: &u8| {
        is_second ^= *byte == quote;
        *byte != quote || is_second
    };
    text.iter().copied().filter(is_kept).collect()
}

/// The start of `text`, up to where `rest` begins.
pub(super) fn before<'a>(text: &'a [u8], rest: &[u8]) -> &'a [u8] {
    text.get(..text.len().saturating_sub(rest.len())).unwrap_or_default()
}

const UUID: &[u8] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

fn starts_with_uuid(text: &[u8]) -> bool {
    text.len() >= UUID.len()
        && UUID
            .iter()
            .zip(text)
            .all(|(shape, byte)| if *shape == b'-' { byte == shape } else { byte.is_ascii_hexdigit() })
}

fn after(text: &[u8], len: usize) -> &[u8] {
    text.get(len..).unwrap_or_default()
}

fn run(text: &[u8], fits: impl Fn(&u8) -> bool) -> usize {
    text.iter().position(|byte| !fits(byte)).unwrap_or(text.len())
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// The length of the name after a colon. In a map's `key: value` there may be none, and the colon still
/// passes for a marker, since it stands among values.
fn marker_name(text: &[u8]) -> usize {
    let space = run(text, u8::is_ascii_whitespace);
    match after(text, space) {
        name @ [b'"', ..] => space + quoted(name, b'"'),
        name @ [letter, ..] if letter.is_ascii_alphabetic() && !starts_with_uuid(name) => {
            space + run(name, is_in_word)
        }
        _ => 0,
    }
}

/// The length up to and with `end`, or of all the text.
fn through(text: &[u8], end: &[u8; 2]) -> usize {
    text.windows(2).position(|pair| pair == end).map_or(text.len(), |at| at + 2)
}

/// The length of a quoted token, in which a doubled quote stands for one.
fn quoted(text: &[u8], quote: u8) -> usize {
    let mut len = 0;
    while text.get(len) == Some(&quote) {
        len += 2 + run(after(text, len + 1), |byte| *byte != quote);
    }
    len.min(text.len())
}

/// The length of an integer, float or duration. A keyword may follow with no space, as in `k=1INSERT`.
fn number(text: &[u8]) -> usize {
    const UNITS: [&str; 11] = ["mo", "ms", "us", "µs", "ns", "y", "w", "d", "h", "m", "s"];
    let digits = |at| run(after(text, at), u8::is_ascii_digit);
    let unit = |at| {
        let starts = |unit: &&str| {
            after(text, at).get(..unit.len()).is_some_and(|s| s.eq_ignore_ascii_case(unit.as_bytes()))
        };
        UNITS.into_iter().find(starts).map(str::len)
    };

    let mut duration = 0;
    while let (count @ 1.., Some(unit)) = (digits(duration), unit(duration + digits(duration))) {
        duration += count + unit;
    }
    if duration > 0 {
        return duration;
    }
    let mut len = digits(0);
    if text.get(len) == Some(&b'.') {
        len += 1 + digits(len + 1);
    }
    match after(text, len) {
        [b'e' | b'E', b'0'..=b'9', ..] => len + 1 + digits(len + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => len + 2 + digits(len + 2),
        _ => len,
    }
}
