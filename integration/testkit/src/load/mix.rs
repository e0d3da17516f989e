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
    /// Sends it this many times in an unlogged batch, all with the same first value.
    pub batch: Option<usize>,
}

/// Requests that are encoded ahead, so that sending one is a copy. Each has its statement's place in the mix.
pub(super) struct Requests(Vec<(usize, Vec<u8>)>);

impl Requests {
    /// Prepares the mix on every connection, since a gateway may have given each a different node.
    pub(super) fn prepare(mix: &[Statement], connections: &mut [Connection]) -> io::Result<Self> {
        let mut weighted = Vec::new();
        for (at, statement) in mix.iter().enumerate() {
            let mut id = Vec::new();
            for connection in &mut *connections {
                id = connection.prepare(&statement.cql)?;
            }
            weighted.extend(std::iter::repeat_n((at, id), statement.weight));
        }
        let mut rng = Rng::with_seed(0);
        let draw = |_| {
            let (at, id) = rng.choice(&weighted).expect("a mix has a statement with weight");
            let mut values = || (mix[*at].values)(&mut rng);
            let first = values();
            let Some(size) = mix[*at].batch else { return (*at, wire::execute(id, &first)) };
            let rows = (0..size)
                .map(|_| first.iter().take(1).cloned().chain(values().into_iter().skip(1)).collect());
            (*at, wire::batch(id, &rows.collect::<Vec<_>>()))
        };
        let largest = mix.iter().filter_map(|statement| statement.batch).max().unwrap_or(1);
        Ok(Self((0..POOL / largest).map(draw).collect()))
    }

    /// Endless, from a random place in the pool. Each call gives the statement's place in the mix.
    pub(super) fn cycle(&self) -> impl FnMut(&mut Vec<u8>, u16) -> usize + use<'_> {
        let mut next = fastrand::usize(..self.0.len());
        move |out, stream| {
            next = (next + 1) % self.0.len();
            let (statement, request) = &self.0[next];
            wire::put_on_stream(out, request, stream);
            *statement
        }
    }
}
