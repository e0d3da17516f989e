//! A statement's text with its values taken out, for people to read.

use super::tokens::{Token, Tokens};

/// Enough to know a statement by. Every prepared statement keeps its outline.
const MAX_OUTLINE: usize = 160;

/// It holds no value, no comment and no control character.
pub(super) fn outline(text: &[u8]) -> Box<str> {
    let (mut out, mut among_values, mut glued) = (String::new(), false, true);
    for token in Tokens(text) {
        let shown = |bytes: &[u8]| bytes.get(..MAX_OUTLINE).unwrap_or(bytes).escape_ascii().to_string();
        let word = match token {
            Token::Constant | Token::Marker if among_values => continue,
            Token::Symbol(b',') if among_values => continue,
            Token::Constant | Token::Marker => "?".into(),
            Token::Word(word) => shown(word),
            Token::Quoted(name) => format!("\"{}\"", shown(name)),
            Token::Symbol(symbol) => shown(&[symbol]),
        };
        let is_comparison = token == Token::Symbol(b'=') && out.ends_with(['<', '>', '!']);
        if !(glued || is_comparison || matches!(token, Token::Symbol(b'.' | b',' | b')' | b';'))) {
            out.push(' ');
        }
        out += &word;
        // A password in the wrong quotes, or in none, would pass for a name.
        if out.len() > MAX_OUTLINE || token.is("password") {
            out.truncate(MAX_OUTLINE);
            out += " ...";
            break;
        }
        among_values = matches!(token, Token::Constant | Token::Marker);
        glued = matches!(token, Token::Symbol(b'.' | b'('));
    }
    out.into()
}
