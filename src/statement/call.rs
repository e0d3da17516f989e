//! A statement with what a request has sent for it.

use super::{Digest, Part, Partition, Statement, lexer::Lexer, part::Parts, term::Bound};
use crate::protocol::request::{Source, Values};

/// A QUERY, an EXECUTE, or one entry of a BATCH.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub statement: &'a Statement,
    pub source: Source<'a>,
    pub values: Values<'a>,
    pub in_batch: bool,
}

/// One of the statements in a call's text.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a, 'b> {
    pub call: Call<'a>,
    pub part: &'b Part,
    /// Empty for a prepared statement that has not kept its text.
    pub(super) text: Lexer<'a>,
    pub(super) bound: &'b Bound<'a>,
}

impl<'a> Call<'a> {
    /// As much of the text as is known.
    pub(super) fn text(self) -> &'a [u8] {
        match self.source {
            Source::Text(text) => text,
            Source::Prepared(_) => &self.statement.text,
        }
    }

    pub fn try_for_each_piece<E>(
        self,
        mut visit: impl FnMut(Piece<'a, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { statement, .. } = self;
        let bound = &Bound::new(self.values);
        // The node refuses a batch inside a batch.
        if !statement.is_batch || self.in_batch {
            let text = Lexer::new(self.text());
            return statement
                .first
                .iter()
                .try_for_each(|part| visit(Piece { call: self, part, text, bound }));
        }
        let mut text = Lexer::new(&[]);
        for (part, between, own) in Parts::new(self.text(), &statement.keyspace) {
            // Markers are numbered through the whole batch.
            text = text.followed_by(between).followed_by(own);
            visit(Piece { call: self, part: &part, text, bound })?;
        }
        Ok(())
    }

    /// The id of its partition, if it has one that is known without reading its text. This allocates nothing.
    pub fn bound_partition(self) -> Option<Digest> {
        let columns = self.statement.bound_key(self.values)?;
        Some(Partition::id_of(self.statement.first.as_ref()?, columns.map(|(_, value)| value)))
    }
}
