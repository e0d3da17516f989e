//! One statement, alone or in a batch: its kind, and what it acts on.

use super::{
    digest::{Digest, Digester},
    tokens::{Token, Tokens, before},
};

/// Longer than any name that Cassandra accepts.
const MAX_NAME: usize = 256;

const WRITES: &[&str] = &["insert", "update", "delete"];

/// These words are reserved, so in a batch or a transaction each one starts a statement.
const VERBS: &[&str] = &["insert", "update", "delete", "select"];

/// What may stand before a parenthesis in a read whose answer depends only on the data.
const PURE: &[&str] = &[
    "select",
    "where",
    "and",
    "in",
    "token",
    "count",
    "min",
    "max",
    "sum",
    "avg",
    "cast",
    "ttl",
    "writetime",
    "mintimeuuid",
    "maxtimeuuid",
    "tojson",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Read,
    Write,
    /// No part has this kind: it belongs to what holds them.
    Batch,
    Lwt,
    /// A read that is not confined to partitions that it names.
    Scan,
    /// A change of schema, roles or permissions, or `TRUNCATE`.
    Ddl,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub kind: Kind,
    /// Whether it is a `SELECT` that is a read or a scan depending on its table's partition key. `kind` is
    /// then only what the text suggests.
    pub depends_on_key: bool,
    /// Names are as Cassandra stores them, and empty where there is none.
    pub keyspace: String,
    pub table: String,
    pub allow_filtering: bool,
    /// Whether it is a `SELECT` that calls no function whose value may vary, such as `now()` or a user's own.
    pub is_repeatable: bool,
    pub digest: Digest,
}

/// What the name after a keyword is the name of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Object {
    Keyspace,
    Table,
    /// Something else in a keyspace, such as a type.
    Member,
}

/// What the words after the table's name have shown.
#[derive(Debug, Default)]
struct Clauses {
    has_where: bool,
    token_range: bool,
    conditional: bool,
    allow_filtering: bool,
}

impl Clauses {
    fn add(&mut self, token: Token<'_>) {
        self.has_where |= token.is("where");
        self.conditional |= token.is("if");
        self.allow_filtering |= token.is("allow");
        self.token_range |= token.is("token");
    }
}

impl Part {
    /// Reads the statement that starts with `verb`, up to the end or, in a batch, to the next one. `keyspace`
    /// is the one in which a name without its own is looked up.
    pub(super) fn read(verb: Token<'_>, tokens: &mut Tokens<'_>, keyspace: &[u8], in_batch: bool) -> Self {
        let (mut digester, mut clauses, mut names) = (Digester::new(), Clauses::default(), None);
        let mut token = verb;
        let mut depth = 0usize;
        let mut is_repeatable = verb.is("select");
        let mut last_two = [Token::Marker; 2];
        loop {
            is_repeatable &= token != Token::Symbol(b'(') || !may_call_impure(last_two);
            last_two = [last_two[1], token];
            match token {
                Token::Symbol(b'(') => depth += 1,
                Token::Symbol(b')') => depth = depth.saturating_sub(1),
                _ => {}
            }
            digester.add(token);
            if names.is_some() {
                clauses.add(token);
            } else if let Some(object) = object_after(verb, token, tokens) {
                names = Some(read_names(object, tokens, keyspace, &mut digester));
            }
            let ends = |next: &Token<'_>| match next {
                Token::Symbol(b';') => true,
                // A transaction's reads stand in parentheses.
                Token::Symbol(b')') => depth == 0,
                _ => next.is_any(VERBS) || next.is("apply"),
            };
            match tokens.next_if(|next| !(in_batch && ends(next))) {
                Some(next) => token = next,
                None => break,
            }
        }
        let kind = match verb {
            _ if verb.is_any(WRITES) && clauses.conditional => Kind::Lwt,
            _ if verb.is_any(WRITES) => Kind::Write,
            _ if verb.is("select")
                && (!clauses.has_where || clauses.token_range || clauses.allow_filtering) =>
            {
                Kind::Scan
            }
            _ if verb.is_any(&["create", "alter", "drop", "truncate", "grant", "revoke", "add"]) => Kind::Ddl,
            _ => Kind::Read,
        };
        let (keyspace, table) = names.unwrap_or_default();
        Self {
            kind,
            depends_on_key: verb.is("select") && clauses.has_where,
            keyspace,
            table,
            allow_filtering: clauses.allow_filtering,
            is_repeatable,
            digest: digester.digest,
        }
    }

    /// Whether it can name partitions.
    pub(super) fn has_partitions(&self) -> bool {
        !self.table.is_empty() && !matches!((self.kind, self.depends_on_key), (Kind::Ddl | Kind::Scan, false))
    }
}

/// The statements of a batch or a transaction in one text. They are read as they are needed, so that any number
/// of them takes no memory.
pub(super) struct Parts<'a> {
    tokens: Tokens<'a>,
    keyspace: &'a [u8],
    /// Whether the `IF` of a transaction has been passed.
    conditional: bool,
}

impl<'a> Parts<'a> {
    pub(super) fn new(text: &'a [u8], keyspace: &'a [u8]) -> Self {
        Self { tokens: Tokens(text), keyspace, conditional: false }
    }
}

impl<'a> Iterator for Parts<'a> {
    /// With the text between it and the one before, and its own.
    type Item = (Part, &'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let after_last = self.tokens.0;
        loop {
            let start = self.tokens.0;
            let token = self.tokens.next()?;
            self.conditional |= token.is("if");
            if !token.is_any(VERBS) {
                continue;
            }
            let mut part = Part::read(token, &mut self.tokens, self.keyspace, true);
            // A transaction may select from what it has already read.
            if part.kind == Kind::Scan && part.table.is_empty() {
                continue;
            }
            if self.conditional && part.kind == Kind::Write {
                part.kind = Kind::Lwt;
            }
            return Some((part, before(after_last, start), before(start, self.tokens.0)));
        }
    }
}

/// Whether a parenthesis after these two tokens may call a function that is not known to be pure.
fn may_call_impure([before, name]: [Token<'_>; 2]) -> bool {
    match name {
        // With a keyspace before it, any name may be a user's function.
        Token::Word(_) => !name.is_any(PURE) || before == Token::Symbol(b'.'),
        Token::Quoted(_) => true,
        _ => false,
    }
}

fn object_after(verb: Token<'_>, token: Token<'_>, rest: &Tokens<'_>) -> Option<Object> {
    const TABLES: &[&str] = &["table", "columnfamily"];
    let is_table = if verb.is_any(&["select", "delete"]) {
        token.is("from")
    } else if verb.is_any(WRITES) {
        token.is_any(&["into", "update"])
    } else if verb.is("truncate") {
        !rest.clone().next()?.is_any(TABLES)
    } else if !verb.is_any(&["create", "alter", "drop"]) {
        false
    } else if token.is_any(&["keyspace", "schema"]) {
        return Some(Object::Keyspace);
    } else if token.is_any(&["type", "function", "aggregate"]) || (verb.is("drop") && token.is("index")) {
        return Some(Object::Member);
    } else {
        token.is_any(TABLES) || token.is_any(&["view", "on"])
    };
    is_table.then_some(Object::Table)
}

/// The keyspace and the table. The digest gets the keyspace whether or not the text gives it.
fn read_names(
    object: Object,
    tokens: &mut Tokens<'_>,
    keyspace: &[u8],
    digester: &mut Digester,
) -> (String, String) {
    if let Some(condition) = tokens.next_if(|token| token.is("if")) {
        digester.add(condition);
        for word in ["not", "exists"] {
            tokens.next_if(|token| token.is(word)).into_iter().for_each(|token| digester.add(token));
        }
    }
    let nothing = Token::Quoted(&[]);
    let first = tokens.next().unwrap_or(nothing);
    let (keyspace, member) = match tokens.next_if(|token| *token == Token::Symbol(b'.')) {
        Some(_) => (first, tokens.next().unwrap_or(nothing)),
        None if object == Object::Keyspace => (first, nothing),
        None => (Token::Quoted(keyspace), first),
    };
    [keyspace, Token::Symbol(b'.'), member].into_iter().for_each(|token| digester.add(token));
    (name(keyspace), name(if object == Object::Table { member } else { nothing }))
}

fn name(token: Token<'_>) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes.get(..MAX_NAME).unwrap_or(bytes)).into_owned();
    match token {
        Token::Word(word) => text(word).to_ascii_lowercase(),
        Token::Quoted(name) => text(name),
        _ => String::new(),
    }
}
