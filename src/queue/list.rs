//! A first-in, first-out list that an item can also leave from the middle.

use super::arena::Arena;

/// Finds an item in its list, until that item is removed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Handle(usize);

#[derive(Debug)]
struct Link<T> {
    item: T,
    before: Option<usize>,
    after: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct List<T> {
    links: Arena<usize, Link<T>>,
    first: Option<usize>,
    last: Option<usize>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { links: Arena::default(), first: None, last: None }
    }
}

impl<T: Copy> List<T> {
    pub(crate) fn len(&self) -> usize {
        self.links.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub(crate) fn first(&self) -> Option<T> {
        self.first.map(|at| self.links[at].item)
    }

    pub(crate) fn first_handle(&self) -> Option<Handle> {
        self.first.map(Handle)
    }

    pub(crate) fn last(&self) -> Option<T> {
        self.last.map(|at| self.links[at].item)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        std::iter::successors(self.first, |at| self.links[*at].after).map(|at| self.links[at].item)
    }

    pub(crate) fn push(&mut self, item: T) -> Handle {
        let at = self.links.insert(Link { item, before: self.last, after: None });
        match self.last.replace(at) {
            Some(last) => self.links[last].after = Some(at),
            None => self.first = Some(at),
        }
        Handle(at)
    }

    pub(crate) fn remove(&mut self, Handle(at): Handle) -> T {
        let Link { item, before, after } = self.links.remove(at);
        match before {
            Some(before) => self.links[before].after = after,
            None => self.first = after,
        }
        match after {
            Some(after) => self.links[after].before = before,
            None => self.last = before,
        }
        // Most lists are empty most of the time, and should then hold no memory.
        if self.is_empty() {
            self.links = Arena::default();
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_keep_their_order_whichever_of_them_leave() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut list, mut model) = (List::default(), Vec::new());
        for item in 0..2000 {
            if model.is_empty() || rng.bool() {
                model.push((item, list.push(item)));
            } else {
                let (item, handle) = model.remove(rng.usize(..model.len()));
                assert_eq!(list.remove(handle), item);
            }
            assert!(list.iter().eq(model.iter().map(|(item, _)| *item)));
            assert_eq!((list.last(), list.len()), (model.last().map(|(item, _)| *item), model.len()));
        }
    }
}
