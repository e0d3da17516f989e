//! Tokens with what reading values takes: their text, and the position of each marker.

use super::tokens::{Token, Tokens, before};

#[derive(Clone, Copy, Debug)]
pub(super) struct Lexeme<'a> {
    pub token: Token<'a>,
    pub text: &'a [u8],
    /// Of a marker: how many stand before it.
    pub position: Option<usize>,
}

/// Reads a stretch of a statement.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lexer<'a> {
    pub rest: &'a [u8],
    markers: usize,
    braces: usize,
    after_value: bool,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { rest: text, markers: 0, braces: 0, after_value: false }
    }

    /// For the `text` that follows this stretch.
    pub(super) fn followed_by(mut self, text: &'a [u8]) -> Self {
        self.by_ref().for_each(drop);
        Self { rest: text, ..self }
    }

    pub(super) fn next_if(&mut self, fits: impl FnOnce(Token<'a>) -> bool) -> Option<Lexeme<'a>> {
        let mut rest = *self;
        let lexeme = rest.next().filter(|lexeme| fits(lexeme.token))?;
        *self = rest;
        Some(lexeme)
    }

    /// Passes the symbol, if it comes next.
    pub(super) fn skip_symbol(&mut self, symbol: u8) -> bool {
        self.next_if(|token| token == Token::Symbol(symbol)).is_some()
    }

    /// Passes the keyword, if it comes next.
    pub(super) fn skip_keyword(&mut self, keyword: &str) -> bool {
        self.next_if(|token| token.is(keyword)).is_some()
    }

    pub(super) fn is_at_end(mut self) -> bool {
        self.next().is_none()
    }

    /// The lexeme of a stretch that has just one.
    pub(super) fn only(mut self) -> Option<Lexeme<'a>> {
        self.next().filter(|_| self.is_at_end())
    }

    /// Passes, and gives, the stretch up to a closing bracket or a token that `ends` it, outside any brackets
    /// that it opens.
    pub(super) fn until(&mut self, ends: impl Fn(Token<'a>) -> bool) -> Self {
        let start = *self;
        let mut depth = 0usize;
        let closes = |token| matches!(token, Token::Symbol(b')' | b']' | b'}'));
        while let Some(lexeme) = self.next_if(|token| depth > 0 || !(closes(token) || ends(token))) {
            depth += usize::from(matches!(lexeme.token, Token::Symbol(b'(' | b'[' | b'{')));
            depth -= usize::from(closes(lexeme.token));
        }
        Self { rest: before(start.rest, self.rest), ..start }
    }

    /// If a parenthesis opens next, passes it and the one that closes it, and gives what stands between.
    pub(super) fn parenthesized(&mut self) -> Option<Self> {
        let inside = self.skip_symbol(b'(').then(|| self.until(|_| false))?;
        self.next();
        Some(inside)
    }

    /// The stretches between commas.
    pub(super) fn items(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let item = (!self.is_at_end()).then(|| self.until(|token| token == Token::Symbol(b',')))?;
            self.next();
            Some(item)
        })
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Lexeme<'a>;

    fn next(&mut self) -> Option<Lexeme<'a>> {
        let mut tokens = Tokens(self.rest);
        let (mut token, mut text) = tokens.next_spelled()?;
        let mut end = self.rest.len() - tokens.0.len();
        // The colon in a map's `key: value` has passed for a marker, perhaps with a name.
        if self.braces > 0 && self.after_value && text.starts_with(b":") {
            end -= text.len() - 1;
            token = Token::Symbol(b':');
            text = b":";
        }
        self.rest = self.rest.get(end..).unwrap_or_default();
        match token {
            Token::Symbol(b'{') => self.braces += 1,
            Token::Symbol(b'}') => self.braces = self.braces.saturating_sub(1),
            _ => {}
        }
        self.after_value = !matches!(token, Token::Symbol(symbol) if !b")]}".contains(&symbol));
        let position = (token == Token::Marker).then_some(self.markers);
        self.markers += usize::from(position.is_some());
        Some(Lexeme { token, text, position })
    }
}
