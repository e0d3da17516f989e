//! Items that refer to each other by id, and a way to visit them a few at a time.

use std::{
    marker::PhantomData,
    ops::{Index, IndexMut, Range},
};

use slab::Slab;

/// A slab whose keys have a type of their own. Indexing panics on an id whose item has been removed, so ids
/// that may outlive their items go through [`Self::find`].
#[derive(Debug)]
pub(crate) struct Arena<K, T> {
    items: Slab<T>,
    key: PhantomData<K>,
}

impl<K, T> Default for Arena<K, T> {
    fn default() -> Self {
        Self { items: Slab::new(), key: PhantomData }
    }
}

impl<K: From<usize> + Into<usize>, T> Arena<K, T> {
    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The id that the next item will get.
    pub(crate) fn next_id(&self) -> K {
        self.items.vacant_key().into()
    }

    pub(crate) fn insert(&mut self, item: T) -> K {
        self.items.insert(item).into()
    }

    pub(crate) fn remove(&mut self, id: K) -> T {
        self.items.remove(id.into())
    }

    pub(crate) fn find(&mut self, id: K) -> Option<&mut T> {
        self.items.get_mut(id.into())
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut().map(|(_, item)| item)
    }

    /// The ids of the items in one slice of a sweep.
    pub(crate) fn ids(&self, slice: &mut Slice) -> Vec<K> {
        slice.of(self.items.capacity()).filter(|at| self.items.contains(*at)).map(K::from).collect()
    }
}

#[expect(clippy::indexing_slicing, reason = "ids are made here, and never come from a client")]
impl<K: Into<usize>, T> Index<K> for Arena<K, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: K) -> &T {
        &self.items[id.into()]
    }
}

#[expect(clippy::indexing_slicing, reason = "as for Index")]
impl<K: Into<usize>, T> IndexMut<K> for Arena<K, T> {
    #[inline]
    fn index_mut(&mut self, id: K) -> &mut T {
        &mut self.items[id.into()]
    }
}

/// One step of a sweep over some collections: the same few places of each.
#[derive(Debug, Default)]
pub struct Slice {
    start: usize,
    /// Whether any of the collections goes on past it.
    has_more: bool,
}

impl Slice {
    /// Tens of microseconds of work, which a request can wait for.
    pub const LEN: usize = 256;

    /// Its places in a collection that has `len` of them.
    pub fn of(&mut self, len: usize) -> Range<usize> {
        let end = self.start + Self::LEN;
        self.has_more |= len > end;
        self.start.min(len)..end.min(len)
    }

    pub fn next(self) -> Option<Self> {
        self.has_more.then_some(Self { start: self.start + Self::LEN, has_more: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_visits_every_item_of_the_longest_arena_once_and_few_at_a_time() {
        let (mut short, mut long) = (Arena::<usize, ()>::default(), Arena::<usize, ()>::default());
        short.insert(());
        (0..1000).for_each(|_| _ = long.insert(()));
        long.remove(300);
        let (mut next, mut visited) = (Some(Slice::default()), Vec::new());
        while let Some(mut slice) = next {
            let ids = long.ids(&mut slice);
            assert!(ids.len() <= Slice::LEN && short.ids(&mut slice).len() <= 1);
            visited.extend(ids);
            next = slice.next();
        }
        assert_eq!(visited, (0..1000).filter(|id| *id != 300).collect::<Vec<_>>());
    }
}
