//! Says whose place a new connection may take when the proxy is full, so that no host can lock the others out.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use crate::{hashing::HashMap, moment::Moment};

/// A connection that has not logged in after this long gives way to any newcomer.
const SLOW_LOGIN: Duration = Duration::from_secs(2);

/// Names one connection. Ordered by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionKey {
    since: Moment,
    number: u64,
}

/// Every open connection, each with a `T` that can end it.
#[derive(Debug)]
pub struct ConnectionTable<T> {
    numbered: u64,
    open: BTreeMap<(IpAddr, ConnectionKey), T>,
    counts: HashMap<IpAddr, usize>,
    strangers: BTreeMap<ConnectionKey, IpAddr>,
}

impl<T> Default for ConnectionTable<T> {
    fn default() -> Self {
        Self { numbered: 0, open: BTreeMap::new(), counts: HashMap::default(), strangers: BTreeMap::new() }
    }
}

impl<T> ConnectionTable<T> {
    pub fn enter(&mut self, address: IpAddr, handle: T, now: Moment) -> ConnectionKey {
        self.numbered += 1;
        let visit = ConnectionKey { since: now, number: self.numbered };
        self.open.insert((address, visit), handle);
        self.strangers.insert(visit, address);
        *self.counts.entry(address).or_default() += 1;
        visit
    }

    pub fn on_login(&mut self, visit: ConnectionKey) {
        self.strangers.remove(&visit);
    }

    pub fn leave(&mut self, address: IpAddr, visit: ConnectionKey) -> Option<T> {
        let handle = self.open.remove(&(address, visit))?;
        self.strangers.remove(&visit);
        match self.counts.get_mut(&address) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.counts.remove(&address),
        }
        Some(handle)
    }

    /// Takes out a connection that has been slow to log in, or else one of the address with the most, if that has
    /// more than the `newcomer`'s. The newest goes, so that in a storm of logins the oldest still get through.
    pub fn displace(&mut self, newcomer: Option<IpAddr>, now: Moment) -> Option<T> {
        let slow = self
            .strangers
            .range(..ConnectionKey { since: now.earlier_by(SLOW_LOGIN), number: 0 })
            .next_back();
        let (address, visit) = slow.map(|(visit, address)| (*address, *visit)).or_else(|| {
            let own = self.counts.get(&newcomer?)?;
            let (address, _) =
                self.counts.iter().filter(|(_, count)| *count > own).max_by_key(|(_, count)| *count)?;
            let last = ConnectionKey { since: Moment(u64::MAX), number: u64::MAX };
            self.open.range(..=(*address, last)).next_back().map(|(key, _)| *key)
        })?;
        self.leave(address, visit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    fn at(second: u64) -> Moment {
        Moment::START + Duration::from_secs(second)
    }

    fn enter(
        connections: &mut ConnectionTable<&'static str>,
        number: u8,
        second: u64,
        name: &'static str,
    ) -> ConnectionKey {
        connections.enter(host(number), name, at(second))
    }

    #[test]
    fn slow_logins_give_way_first_and_then_the_heaviest_address_down_to_an_even_share() {
        let mut connections = ConnectionTable::default();
        for name in ["a1", "a2", "a3", "a4"] {
            let visit = enter(&mut connections, 1, 10, name);
            connections.on_login(visit);
        }
        for (second, name) in [(11, "silent"), (12, "later"), (19, "fresh")] {
            enter(&mut connections, 2, second, name);
        }
        enter(&mut connections, 3, 20, "newcomer");
        assert_eq!(connections.displace(None, at(12)), None);
        let displaced = std::iter::from_fn(|| connections.displace(Some(host(3)), at(20)));
        assert_eq!(displaced.collect::<Vec<_>>(), ["later", "silent", "a4", "a3", "a2"]);
    }
}
