//! What a load sends.

use std::io;

use fastrand::Rng;

use super::{
    Connection,
    wire::{self, Values},
};

/// Enough different requests to reach nearly every row of a table of 10,000.
const POOL: usize = 1 << 16;

/// One prepared statement of a mix.
pub struct Statement {
    /// With its keyspace, so that it has the same id on every connection.
    pub cql: String,
    /// Its share of the requests, relative to the others of the mix.
    pub weight: usize,
    /// Draws the bound values.
    pub values: fn(&mut Rng) -> Values,
    /// Sends it this many times in an unlogged batch, rather than on its own.
    pub batch: Option<usize>,
}

/// Requests that are encoded ahead, so that sending one is a copy.
pub(super) struct Requests(Vec<Vec<u8>>);

impl Requests {
    /// Prepares the mix on every connection, since a gateway may have given each a different node.
    pub(super) fn prepare(mix: &[Statement], connections: &mut [Connection]) -> io::Result<Self> {
        let mut weighted = Vec::new();
        for statement in mix {
            let mut id = Vec::new();
            for connection in &mut *connections {
                id = connection.prepare(&statement.cql)?;
            }
            weighted.extend(std::iter::repeat_n((statement, id), statement.weight));
        }
        let mut rng = Rng::with_seed(0);
        let draw = |_| {
            let (statement, id) = rng.choice(&weighted).expect("a mix has a statement with weight");
            let mut values = || (statement.values)(&mut rng);
            match statement.batch {
                None => wire::execute(id, &values()),
                Some(size) => wire::batch(id, &(0..size).map(|_| values()).collect::<Vec<_>>()),
            }
        };
        Ok(Self((0..POOL).map(draw).collect()))
    }

    /// Endless, from a random place in the pool.
    pub(super) fn cycle(&self) -> impl FnMut(&mut Vec<u8>, u16) + use<'_> {
        let mut next = fastrand::usize(..POOL);
        move |out, stream| {
            next = (next + 1) % POOL;
            wire::put_on_stream(out, &self.0[next], stream);
        }
    }
}
