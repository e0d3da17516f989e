//! What a statement's text says about it.

use super::{
    system::{RingColumn, RingTable, Selection},
    tokens::{Token, Tokens},
};

/// No table of the ring has this many columns. Past it, columns are found by their names in the answer.
const MAX_SELECTORS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub role: Role,
    /// How many statements the text holds: more than one for a batch.
    pub count: u32,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// An application's own request, to which limits apply.
    Work,
    Use,
    SchemaRead,
    RingRead(Selection),
}

/// The same for statements that differ only in values, comments, spacing, case or needless quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

    fn with_token(self, token: Token<'_>) -> Self {
        match token {
            Token::Word(word) => self.with(word.iter().map(u8::to_ascii_lowercase)),
            Token::Quoted(name) => self.with(name.iter().copied()),
            Token::Value => self.with(*b"?"),
            Token::Symbol(b';') => return self,
            Token::Symbol(symbol) => self.with([symbol]),
        }
        .with(*b" ")
    }
}

impl Statement {
    /// `keyspace` is the one in which a table without its own is looked up.
    pub fn classify(text: &[u8], keyspace: Option<&[u8]>) -> Self {
        let mut tokens = Tokens(text);
        let first = tokens.next();
        let mut digest = first.into_iter().fold(Digest::EMPTY, Digest::with_token);
        let is_batch = first.is_some_and(|first| first.is("begin"));
        let mut count = 0u32;
        for token in tokens.clone() {
            digest = digest.with_token(token);
            // These words are reserved, so each one starts a statement.
            if is_batch && ["insert", "update", "delete"].iter().any(|verb| token.is(verb)) {
                count = count.saturating_add(1);
            }
        }
        let role = match first {
            Some(first) if first.is("use") => Role::Use,
            Some(first) if first.is("select") => select_role(tokens, keyspace).unwrap_or(Role::Work),
            _ => Role::Work,
        };
        Self { role, count: count.max(1), digest }
    }
}

/// The role of a SELECT that reads the ring or the schema.
fn select_role(selectors: Tokens<'_>, keyspace: Option<&[u8]>) -> Option<Role> {
    let mut tokens = selectors.clone();
    tokens.find(|token| token.is("from"))?;
    let first = tokens.next()?;
    let (keyspace, table) = match tokens.next() {
        Some(Token::Symbol(b'.')) => (first, tokens.next()?),
        _ => (Token::Quoted(keyspace?), first),
    };
    if keyspace.names("system_schema") || keyspace.names("system_virtual_schema") {
        return Some(Role::SchemaRead);
    }
    RingTable::find(|name| keyspace.names("system") && table.names(name))?;
    Some(Role::RingRead(selection(selectors)))
}

fn selection(tokens: Tokens<'_>) -> Selection {
    let mut columns = Vec::new();
    let mut selector = Vec::new();
    let mut depth = 0usize;
    for token in tokens.skip_while(|token| token.is("distinct")) {
        match token {
            Token::Symbol(b'(' | b'[' | b'{') => depth += 1,
            Token::Symbol(b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        let last = token.is("from");
        if last || (depth == 0 && token == Token::Symbol(b',')) {
            columns.push(match selector.as_slice() {
                [Token::Symbol(b'*')] => break,
                [column] => RingColumn::find(|name| column.names(name)),
                [column, word, _] if word.is("as") => RingColumn::find(|name| column.names(name)),
                _ => None,
            });
            selector.clear();
            if last || columns.len() == MAX_SELECTORS {
                break;
            }
        } else if selector.len() <= 3 {
            selector.push(token);
        }
    }
    columns.into()
}
