//! What a statement's text says about it.

use super::{
    Digest, Part,
    bindings::Bindings,
    outline::outline,
    part::WRITES,
    system::{RingColumn, RingTable, Selection},
    tokens::{Token, Tokens},
};

/// No table of the ring has this many columns. Past it, columns are found by their names in the answer.
const MAX_SELECTORS: usize = 64;

/// How many different statements of a batch in one text are kept.
pub const MAX_PARTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub role: Role,
    /// How many statements the text holds.
    pub count: u32,
    pub digest: Digest,
    pub is_batch: bool,
    /// One for each digest in the text.
    pub parts: Vec<Part>,
    /// Whether `parts` lacks some, because the text has too many.
    pub is_partial: bool,
    /// Empty unless [`Self::outlined`] has made it.
    pub outline: Box<str>,
    pub(super) bindings: Bindings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// An application's own request, to which limits apply.
    Work,
    Use,
    SchemaRead,
    RingRead(Selection),
}

impl Statement {
    /// Stands in for a prepared statement of which only the id is known.
    pub fn unknown(id: &[u8]) -> Self {
        Self { digest: Digest::of(id), ..Self::classify(b"", None) }
    }

    /// `keyspace` is the one in which a table without its own is looked up.
    pub fn classify(text: &[u8], keyspace: Option<&[u8]>) -> Self {
        let (mut tokens, keyspace) = (Tokens(text), keyspace.unwrap_or_default());
        let mut statement = Self {
            role: Role::Work,
            count: 1,
            digest: Digest::EMPTY,
            is_batch: false,
            parts: Vec::new(),
            is_partial: false,
            outline: Box::default(),
            bindings: Bindings::default(),
        };
        match tokens.next() {
            None => {}
            Some(verb) if verb.is("use") => statement.role = Role::Use,
            Some(verb) if verb.is("begin") => statement.read_batch(tokens, keyspace),
            Some(verb) => {
                let part = Part::read(verb, &mut tokens.clone(), keyspace, false);
                if verb.is("select") {
                    statement.role = select_role(&part, tokens);
                }
                (statement.digest, statement.parts) = (part.digest, vec![part]);
            }
        }
        statement
    }

    #[must_use]
    pub fn outlined(self, text: &[u8]) -> Self {
        Self { outline: outline(text), ..self }
    }

    fn read_batch(&mut self, mut tokens: Tokens<'_>, keyspace: &[u8]) {
        let mut count = 0u32;
        while let Some(verb) = tokens.find(|token| token.is_any(WRITES)) {
            let part = Part::read(verb, &mut tokens, keyspace, true);
            count = count.saturating_add(1);
            if let Some(same) = self.parts.iter_mut().find(|known| known.digest == part.digest) {
                same.count = same.count.saturating_add(1);
            } else if self.parts.len() < MAX_PARTS {
                self.digest = self.digest.with(part.digest.0.to_be_bytes());
                self.parts.push(part);
            } else {
                self.is_partial = true;
            }
        }
        (self.is_batch, self.count) = (true, count.max(1));
    }
}

fn select_role(part: &Part, selectors: Tokens<'_>) -> Role {
    match part.keyspace.as_str() {
        "system_schema" | "system_virtual_schema" => Role::SchemaRead,
        "system" if RingTable::find(|name| name == part.table).is_some() => {
            Role::RingRead(selection(selectors))
        }
        _ => Role::Work,
    }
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
