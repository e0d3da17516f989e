//! What a statement's text says about it.

use super::{
    Digest, Part,
    bindings::Bindings,
    outline::outline,
    part::Parts,
    system::{RingColumn, RingTable, Selection},
    tokens::{Token, Tokens},
};

/// The digest of a batch in one text is made from those of its first different statements, up to this many.
const DIGESTED_PARTS: usize = 64;

/// What the allocator adds to a small allocation, on average.
const ALLOCATION_OVERHEAD: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub role: Role,
    /// How many statements the text holds.
    pub count: u32,
    pub digest: Digest,
    /// Whether it is a batch or a transaction.
    pub is_batch: bool,
    /// The only statement in the text, unless it is a batch.
    pub first: Option<Part>,
    /// Empty unless [`Self::outlined`] has made it.
    pub outline: Box<str>,
    pub(super) bindings: Bindings,
    /// Of a prepared statement whose tables or partitions are found by reading it again.
    pub(super) text: Box<[u8]>,
    /// Of a batch: the one in which a table without its own is looked up.
    pub(super) keyspace: Box<[u8]>,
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
            first: None,
            outline: Box::default(),
            bindings: Bindings::default(),
            text: Box::default(),
            keyspace: Box::default(),
        };
        match tokens.next() {
            None => {}
            Some(verb) if verb.is("use") => statement.role = Role::Use,
            Some(verb) if verb.is("begin") => statement.read_batch(text, keyspace),
            Some(verb) => {
                let part = Part::read(verb, &mut tokens.clone(), keyspace, false);
                if verb.is("select") {
                    statement.role = select_role(&part, tokens);
                }
                statement.digest = part.digest;
                statement.first = Some(part);
            }
        }
        statement
    }

    /// What rules and `limit` know it by. Of a batch, that is its first statement's digest.
    pub fn id(&self) -> Digest {
        self.first.as_ref().map_or(self.digest, |part| part.digest)
    }

    #[must_use]
    pub fn outlined(self, text: &[u8]) -> Self {
        Self { outline: outline(text), ..self }
    }

    /// Keeps what will be needed of the text when the statement is executed by its id.
    #[must_use]
    pub fn prepared(self, text: &[u8]) -> Self {
        let is_read_again = self.is_batch || self.first.as_ref().is_some_and(Part::has_partitions);
        Self { text: if is_read_again { text.into() } else { Box::default() }, ..self.outlined(text) }
    }

    pub fn kept_text_len(&self) -> usize {
        self.text.len()
    }

    /// A copy that is small and holds no value, or `None` if it is so itself.
    pub fn without_text(&self) -> Option<Self> {
        (!self.text.is_empty()).then(|| Self {
            role: self.role.clone(),
            first: self.first.clone(),
            outline: self.outline.clone(),
            bindings: self.bindings.clone(),
            text: Box::default(),
            keyspace: Box::default(),
            ..*self
        })
    }

    /// Bytes of memory held, with its own.
    pub fn held(&self) -> usize {
        let (keyspace, table) =
            self.first.as_ref().map_or((0, 0), |part| (part.keyspace.len(), part.table.len()));
        let selection = if let Role::RingRead(selection) = &self.role { selection.len() } else { 0 };
        let texts = [self.outline.len(), self.text.len(), self.keyspace.len(), keyspace, table];
        let allocations = texts.into_iter().chain([size_of::<Self>(), self.bindings.held(), selection]);
        allocations.filter(|size| *size > 0).map(|size| size + ALLOCATION_OVERHEAD).sum()
    }

    fn read_batch(&mut self, text: &[u8], keyspace: &[u8]) {
        let mut count = 0u32;
        let mut digested = Vec::new();
        for (part, ..) in Parts::new(text, keyspace) {
            count = count.saturating_add(1);
            if digested.len() < DIGESTED_PARTS && !digested.contains(&part.digest) {
                self.digest = self.digest.with(part.digest.0.to_be_bytes());
                digested.push(part.digest);
            }
            self.first.get_or_insert(part);
        }
        self.is_batch = true;
        self.count = count.max(1);
        self.keyspace = keyspace.into();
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
            if last {
                break;
            }
        } else if selector.len() <= 3 {
            selector.push(token);
        }
    }
    columns.into()
}
