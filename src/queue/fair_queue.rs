//! Start-time fair queueing.
//!
//! Each request is tagged with the virtual time at which its owner's earlier requests will have had their
//! share, and the least tag goes first. An idle owner earns no credit and owes no debt. Owners keep their own
//! finish times, since several flows can share one.

use std::collections::BTreeMap;

/// Cost over weight, in fixed point.
pub(crate) type VirtualTime = u128;

/// Holds its inverse too, since dividing for each request takes a tenth of a decision.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Weight {
    value: u64,
    inverse: u64,
}

impl Weight {
    pub(crate) fn new(value: u64) -> Self {
        Self { value, inverse: (1 << 48) / value }
    }

    pub(crate) fn get(self) -> u64 {
        self.value
    }

    /// How far a request of this cost moves its owner's virtual time on.
    pub(crate) fn stride(self, cost: u64) -> VirtualTime {
        VirtualTime::from(cost) * VirtualTime::from(self.inverse)
    }
}

/// Flows `K` that wait for the same thing, with the cause `C` that holds them up.
#[derive(Debug)]
pub(crate) struct FairQueue<K, C> {
    /// Each flow with its weight.
    waiting: BTreeMap<(VirtualTime, K), u64>,
    /// The sum of those weights.
    weight: u64,
    /// The tag of the last request served.
    now: VirtualTime,
    cause: Option<C>,
}

impl<K, C> Default for FairQueue<K, C> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), weight: 0, now: 0, cause: None }
    }
}

impl<K: Copy + Ord, C: Copy> FairQueue<K, C> {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// The tag for the next request of an owner whose earlier ones end at `finish`.
    pub(crate) fn tag(&self, finish: VirtualTime) -> VirtualTime {
        finish.max(self.now)
    }

    /// How much an owner has had beyond its share.
    pub(crate) fn lead(&self, finish: VirtualTime) -> VirtualTime {
        finish.saturating_sub(self.now)
    }

    /// Whether such an owner is owed the next turn, before all who wait.
    pub(crate) fn owes(&self, finish: VirtualTime) -> bool {
        finish <= self.first().map_or(self.now, |(tag, _)| tag)
    }

    /// Serves consecutive requests of one owner, of which the first has `tag`. They take `stride` in all, and
    /// the last of them takes `last`.
    pub(crate) fn serve(
        &mut self,
        tag: VirtualTime,
        finish: &mut VirtualTime,
        stride: VirtualTime,
        last: VirtualTime,
    ) {
        self.now = self.now.max(tag + stride - last);
        *finish = tag.max(*finish) + stride;
    }

    pub(crate) fn insert(&mut self, tag: VirtualTime, flow: K, weight: Weight, cause: C) {
        self.waiting.insert((tag, flow), weight.get());
        self.weight += weight.get();
        self.cause = Some(cause);
    }

    pub(crate) fn remove(&mut self, tag: VirtualTime, flow: K) {
        self.weight -= self.waiting.remove(&(tag, flow)).unwrap_or(0);
    }

    pub(crate) fn first(&self) -> Option<(VirtualTime, K)> {
        self.waiting.keys().next().copied()
    }

    pub(crate) fn flows(&self) -> impl Iterator<Item = K> {
        self.waiting.keys().map(|(_, flow)| *flow)
    }

    /// The weight of all the flows that wait, but for this one, which stands at `tag` if it is among them.
    pub(crate) fn weight_beside(&self, flow: K, tag: Option<VirtualTime>) -> u64 {
        self.weight - tag.and_then(|tag| self.waiting.get(&(tag, flow))).unwrap_or(&0)
    }

    pub(crate) fn set_cause(&mut self, cause: C) {
        self.cause = Some(cause);
    }

    /// What last kept the first flow from passing. `None` if nobody waits.
    #[inline]
    pub(crate) fn cause(&self) -> Option<C> {
        if self.is_empty() { None } else { self.cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many turns each owner gets, of those given as weight and cost, while all of them always wait.
    fn turns(queue: &mut FairQueue<usize, ()>, owners: &[(u64, u64)], count: usize) -> Vec<u32> {
        let (mut finish, mut turns) = (vec![0; owners.len()], vec![0; owners.len()]);
        for (owner, (weight, _)) in owners.iter().enumerate() {
            queue.insert(queue.tag(0), owner, Weight::new(*weight), ());
        }
        for _ in 0..count {
            let (tag, owner) = queue.first().unwrap();
            let (weight, cost) = (Weight::new(owners[owner].0), owners[owner].1);
            queue.remove(tag, owner);
            queue.serve(tag, &mut finish[owner], weight.stride(cost), weight.stride(cost));
            queue.insert(queue.tag(finish[owner]), owner, weight, ());
            turns[owner] += 1;
        }
        while let Some((tag, owner)) = queue.first() {
            queue.remove(tag, owner);
        }
        turns
    }

    #[test]
    fn turns_follow_weight_over_cost() {
        assert_eq!(turns(&mut FairQueue::default(), &[(1, 10), (4, 10), (4, 20)], 700), [100, 400, 200]);
    }

    #[test]
    fn an_owner_that_was_idle_has_earned_no_credit() {
        let mut queue = FairQueue::default();
        turns(&mut queue, &[(1, 10)], 1000);
        assert_eq!(turns(&mut queue, &[(1, 10), (1, 10)], 10), [5, 5]);
    }
}
