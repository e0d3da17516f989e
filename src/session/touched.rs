//! The partitions of a sampled request. One with a single partition needs no allocation.

use std::{collections::HashSet, convert::Infallible};

use smallvec::SmallVec;

use crate::statement::{Call, Digest, Key, Locator, Need, Part};

/// Of a request with more partitions, this many are picked at random.
const KEPT: usize = 8;

#[derive(Clone, Debug)]
pub struct Touched {
    /// The statement of a batch that names it.
    pub part: Option<Box<Part>>,
    pub key: Key,
}

#[derive(Clone, Debug, Default)]
pub struct Partitions {
    pub kept: SmallVec<[Touched; 1]>,
    /// How many the request has.
    pub count: usize,
}

/// Gathers them from the statements of one request.
#[derive(Debug, Default)]
pub(super) struct Gathering {
    first: Option<Digest>,
    others: HashSet<Digest>,
}

impl Gathering {
    fn is_new(&mut self, id: Digest) -> bool {
        let is_first = self.first.is_none();
        let first = *self.first.get_or_insert(id);
        is_first || (id != first && self.others.insert(id))
    }

    pub(super) fn add(
        &mut self,
        call: Call<'_>,
        locator: &mut Locator<'_>,
        Partitions { kept, count }: &mut Partitions,
        rng: &mut fastrand::Rng,
    ) {
        let in_batch = call.in_batch || call.statement.is_batch;
        let Ok(()) = call.try_for_each_piece::<Infallible>(|piece| {
            locator.locate(piece, Need::Sample, |partition| {
                if !self.is_new(partition.id) {
                    return;
                }
                *count += 1;
                let touched =
                    || Touched { part: in_batch.then(|| piece.part.clone().into()), key: partition.key() };
                if kept.len() < KEPT {
                    kept.push(touched());
                } else if let Some(place) = kept.get_mut(rng.usize(..*count)) {
                    *place = touched();
                }
            });
            Ok(())
        });
    }
}
