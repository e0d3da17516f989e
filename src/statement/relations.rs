//! The values to which a statement confines its columns.

use super::{lexer::Lexer, tokens::Token};

/// What may follow a relation.
const AFTER_RELATION: &[&str] = &["and", "if", "group", "order", "per", "limit", "allow", "using", "bypass"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Given<'a> {
    /// By `=`, or in `VALUES`.
    Term(Lexer<'a>),
    /// What stands in the parentheses of `IN (…)`.
    List(Lexer<'a>),
    /// The marker of `IN ?`.
    BoundList(Lexer<'a>),
    /// The term of `INSERT … JSON`, which gives all columns.
    Json(Lexer<'a>),
}

/// Visits each column that one statement confines to values that it lists.
pub(super) fn read<'a>(mut statement: Lexer<'a>, visit: impl FnMut(Token<'a>, Given<'a>)) {
    if statement.skip_keyword("insert") {
        read_insert(statement, visit);
    } else if statement.any(|lexeme| lexeme.token.is("where")) {
        read_where(statement, visit);
    }
}

fn read_insert<'a>(mut rest: Lexer<'a>, mut visit: impl FnMut(Token<'a>, Given<'a>)) -> Option<()> {
    rest.skip_keyword("into");
    rest.next();
    if rest.skip_symbol(b'.') {
        rest.next();
    }
    if let Some(word) = rest.next_if(|token| token.is("json")) {
        let ends =
            |token: Token<'_>| token == Token::Symbol(b';') || token.is_any(&["default", "if", "using"]);
        visit(word.token, Given::Json(rest.until(ends)));
        return Some(());
    }
    let columns = rest.parenthesized()?;
    rest.skip_keyword("values");
    for (column, term) in columns.items().zip(rest.parenthesized()?.items()) {
        visit(column.only()?.token, Given::Term(term));
    }
    Some(())
}

fn read_where<'a>(mut rest: Lexer<'a>, mut visit: impl FnMut(Token<'a>, Given<'a>)) {
    let ends = |token: Token<'_>| token == Token::Symbol(b';') || token.is_any(AFTER_RELATION);
    loop {
        // A relation may stand in parentheses.
        while rest.skip_symbol(b'(') {}
        let Some(column) = rest.next() else { return };
        if rest.skip_symbol(b'=') {
            visit(column.token, Given::Term(rest.until(ends)));
        } else if rest.skip_keyword("in") {
            let list = rest.parenthesized().map(Given::List);
            visit(column.token, list.unwrap_or_else(|| Given::BoundList(rest.until(ends))));
        }
        // No clause after `WHERE` has `AND`, but for a write's conditions.
        let next = rest.find(|lexeme| lexeme.token.is_any(&["and", "if"]));
        if !next.is_some_and(|lexeme| lexeme.token.is("and")) {
            return;
        }
    }
}
