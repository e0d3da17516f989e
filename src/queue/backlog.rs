//! Items that wait in one place, whose owners take turns. It also learns how fast it is served.

use std::{collections::BTreeSet, time::Duration};

use super::{
    fair_queue::VirtualTime,
    list::{Handle, List},
};
use crate::{hashing::HashMap, moment::Moment};

/// A measured pace is taken to be this much slower, so that those who are let in do not expire by a hair.
const PACE_MARGIN: f64 = 1.1;

#[derive(Debug)]
struct Owner<T> {
    /// Each with its tokens.
    items: List<(T, u64)>,
    /// The virtual time at which its first item will have had its share.
    due: VirtualTime,
    tokens: u64,
}

/// Where an item stands in a backlog, and since when.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    owner: u64,
    handle: Handle,
    joined: Moment,
    /// How many tokens the backlog had served by then.
    served: u64,
}

impl Position {
    pub(crate) fn joined(self) -> Moment {
        self.joined
    }
}

/// Owners are ordered by when their next item would finish, not start. They are forgotten as soon as they
/// have nothing waiting, and one that sent a scan at a time would otherwise always go first.
#[derive(Debug)]
pub(crate) struct Backlog<T> {
    owners: HashMap<u64, Owner<T>>,
    turns: BTreeSet<(VirtualTime, u64)>,
    now: VirtualTime,
    /// Of the items that wait, and of all that have been served.
    tokens: u64,
    served: u64,
    /// The time that it takes to serve a token. It is known from when an item has expired until the backlog is
    /// empty, so a pause of the node that everybody can sit out refuses nobody.
    pace: Option<Duration>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { owners: HashMap::default(), turns: BTreeSet::new(), now: 0, tokens: 0, served: 0, pace: None }
    }
}

impl<T: Copy> Backlog<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub(crate) fn first(&self) -> Option<T> {
        let (_, owner) = self.turns.first()?;
        self.owners.get(owner)?.items.first().map(|(item, _)| item)
    }

    /// `stride` is how far the item moves its owner's virtual time on.
    pub(crate) fn push(
        &mut self,
        owner: u64,
        item: T,
        tokens: u64,
        stride: VirtualTime,
        now: Moment,
    ) -> Position {
        let entry = self.owners.entry(owner).or_insert_with(|| {
            self.turns.insert((self.now + stride, owner));
            Owner { items: List::default(), due: self.now + stride, tokens: 0 }
        });
        entry.tokens += tokens;
        self.tokens += tokens;
        Position { owner, handle: entry.items.push((item, tokens)), joined: now, served: self.served }
    }

    /// Takes out the item whose turn it is.
    pub(crate) fn pop(&mut self, stride: impl FnOnce(T) -> VirtualTime) -> Option<T> {
        let (due, key) = *self.turns.first()?;
        let (item, tokens) = self.take(key, self.owners.get(&key)?.items.first_handle()?)?;
        self.served += tokens;
        self.now = due;
        if let Some(owner) = self.owners.get_mut(&key)
            && let Some((next, _)) = owner.items.first()
        {
            owner.due += stride(next);
            self.turns.pop_first();
            self.turns.insert((owner.due, key));
        }
        Some(item)
    }

    /// Takes out an item that is to be sent, though it is not its turn.
    pub(crate) fn serve(&mut self, position: Position) {
        self.served += self.take(position.owner, position.handle).map_or(0, |(_, tokens)| tokens);
    }

    /// Takes out an item that will not be sent.
    pub(crate) fn remove(&mut self, position: Position) {
        self.take(position.owner, position.handle);
    }

    fn take(&mut self, key: u64, handle: Handle) -> Option<(T, u64)> {
        let owner = self.owners.get_mut(&key)?;
        let (item, tokens) = owner.items.remove(handle);
        owner.tokens -= tokens;
        self.tokens -= tokens;
        if owner.items.is_empty() {
            self.turns.remove(&(owner.due, key));
            self.owners.remove(&key);
        }
        if self.is_empty() {
            self.pace = None;
            self.owners.shrink_to(1);
        }
        Some((item, tokens))
    }

    /// How many tokens would be served before a new item of this owner, if all owners take equal turns.
    pub(crate) fn tokens_ahead_of(&self, owner: u64) -> u64 {
        let own = self.owners.get(&owner).map_or(0, |owner| owner.tokens);
        own.saturating_mul(self.owners.len() as u64).min(self.tokens)
    }

    /// Learns its pace from an item that has not been served in time.
    pub(crate) fn on_expiry(&mut self, position: Position, now: Moment) {
        let served = (self.served - position.served).max(1);
        self.pace = Some((now - position.joined).mul_f64(PACE_MARGIN / served as f64));
    }

    /// The time that so many tokens take, if its pace is known.
    pub(crate) fn wait_behind(&self, ahead: u64) -> Option<Duration> {
        Some(self.pace?.saturating_mul(ahead.try_into().unwrap_or(u32::MAX)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_with_cheap_items_gets_more_turns_and_one_with_many_gets_no_more() {
        let stride = |item: char| if item == 'c' { 10 } else { 21 };
        let mut backlog = Backlog::default();
        for item in "aaaaaabbcccc".chars() {
            backlog.push(item.into(), item, 1, stride(item), Moment::START);
        }
        assert_eq!(backlog.tokens_ahead_of('b'.into()), 6);
        assert_eq!(std::iter::from_fn(|| backlog.pop(stride)).collect::<String>(), "ccabccabaaaa");
    }

    #[test]
    fn its_pace_is_known_from_an_expiry_until_it_is_empty() {
        let mut backlog = Backlog::default();
        let positions: Vec<_> = (0..11).map(|item| backlog.push(0, item, 1, 1, Moment::START)).collect();
        (0..10).for_each(|_| _ = backlog.pop(|_| 1));
        assert_eq!(backlog.wait_behind(100), None);
        backlog.on_expiry(positions[10], Moment::START + Duration::from_secs(1));
        assert_eq!(backlog.wait_behind(100), Some(Duration::from_secs(11)));
        backlog.remove(positions[10]);
        assert_eq!(backlog.wait_behind(100), None);
    }
}
