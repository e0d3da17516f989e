//! Draws the requests that a load sends to a real node.

use std::io;

use fastrand::Rng;

use crate::{Client, Consistency, Entry, Message, Request};

/// Enough different requests to reach nearly every row of a table of 10,000.
const POOL: usize = 1 << 16;

/// The bound values of one statement, serialised.
pub type Values = Vec<Vec<u8>>;

/// One prepared statement of a mix.
pub struct Statement {
    /// With its keyspace, so that it has the same id on every connection.
    pub cql: String,
    /// Its share of the requests, relative to the others of the mix.
    pub weight: usize,
    pub values: fn(&mut Rng) -> Values,
    /// Sends it this many times in an unlogged batch, all with the same first value.
    pub batch: Option<usize>,
}

impl Statement {
    fn draw(&self, id: &[u8], rng: &mut Rng) -> Request {
        let values = (self.values)(rng);
        let Some(size) = self.batch else {
            return Request { values, skip_metadata: true, ..Request::execute(id) };
        };
        batch(id, (0..size).map(|_| [&values[..1], &(self.values)(rng)[1..]].concat()))
    }
}

/// Runs a prepared statement once for each row.
pub fn batch(id: &[u8], rows: impl Iterator<Item = Values>) -> Request {
    Message::Batch(rows.map(|values| Entry::Bound(id.into(), values)).collect()).into()
}

/// Gives requests, each with its statement's place in the mix. It prepares the mix on every client, since a gateway
/// may have given each a different node.
pub fn prepare(
    mix: &[Statement],
    consistency: Consistency,
    clients: &mut [Client],
) -> io::Result<Vec<(usize, Request)>> {
    let mut weighted = Vec::new();
    for (at, statement) in mix.iter().enumerate() {
        let mut id = Vec::new();
        for client in &mut *clients {
            id = client.call(&Request::prepare(&statement.cql))?.prepared_id();
        }
        weighted.extend(std::iter::repeat_n((at, id), statement.weight));
    }
    let mut rng = Rng::with_seed(0);
    let draw = |_| {
        let (at, id) = rng.choice(&weighted).expect("a mix has a statement with weight");
        (*at, Request { consistency, ..mix[*at].draw(id, &mut rng) })
    };
    let largest = mix.iter().filter_map(|statement| statement.batch).max().unwrap_or(1);
    Ok((0..POOL / largest).map(draw).collect())
}
