//! Paces logins. Checking a password takes a node about 0.1 s of CPU, so a reconnection storm could take all
//! that it has. Addresses take turns, and one host's storm does not keep the others out.

use std::{
    collections::{BTreeMap, VecDeque},
    net::IpAddr,
    sync::Arc,
    task::Waker,
};

use parking_lot::Mutex;

use crate::hashing::HashMap;

/// The logins at one node, and those that wait for it.
#[derive(Debug, Default)]
struct Desk {
    in_flight: u64,
    /// By number. A login that is not here has had its turn.
    waiting: HashMap<IpAddr, BTreeMap<u64, Waker>>,
    turns: VecDeque<IpAddr>,
}

impl Desk {
    fn has_room(&self, max: Option<u64>) -> bool {
        max.is_none_or(|max| self.in_flight < max)
    }

    /// Lets as many go as there is room for.
    fn serve(&mut self, max: Option<u64>) {
        while self.has_room(max)
            && let Some(address) = self.turns.pop_front()
        {
            let Some(logins) = self.waiting.get_mut(&address) else { continue };
            if let Some((_, waker)) = logins.pop_first() {
                self.in_flight += 1;
                waker.wake();
            }
            if logins.is_empty() {
                self.waiting.remove(&address);
            } else {
                self.turns.push_back(address);
            }
        }
    }
}

#[derive(Debug, Default)]
struct Desks {
    by_node: HashMap<String, Desk>,
    numbered: u64,
    max_in_flight: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Logins {
    desks: Arc<Mutex<Desks>>,
}

/// One login's place, given up when it is dropped.
#[derive(Debug)]
pub struct Place {
    desks: Arc<Mutex<Desks>>,
    node: String,
    address: IpAddr,
    number: u64,
}

impl Logins {
    pub fn set_max_in_flight(&self, max: Option<u64>) {
        let mut desks = self.desks.lock();
        desks.max_in_flight = max;
        desks.by_node.values_mut().for_each(|desk| desk.serve(max));
    }

    /// If the login has to wait, `waker` is woken when it may go.
    pub fn enter(&self, node: &str, address: IpAddr, waker: &Waker) -> Place {
        let mut desks = self.desks.lock();
        desks.numbered += 1;
        let (number, max) = (desks.numbered, desks.max_in_flight);
        let desk = desks.by_node.entry(node.to_owned()).or_default();
        if desk.has_room(max) {
            desk.in_flight += 1;
        } else {
            let logins = desk.waiting.entry(address).or_insert_with(|| {
                desk.turns.push_back(address);
                BTreeMap::new()
            });
            logins.insert(number, waker.clone());
        }
        Place { desks: Arc::clone(&self.desks), node: node.to_owned(), address, number }
    }

    pub fn waiting_for(&self, node: &str) -> usize {
        self.desks.lock().by_node.get(node).map_or(0, |desk| desk.waiting.values().map(BTreeMap::len).sum())
    }
}

impl Place {
    pub fn may_go(&self) -> bool {
        let desks = self.desks.lock();
        let logins = desks.by_node.get(&self.node).and_then(|desk| desk.waiting.get(&self.address));
        logins.is_none_or(|logins| !logins.contains_key(&self.number))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut desks = self.desks.lock();
        let max = desks.max_in_flight;
        let Some(desk) = desks.by_node.get_mut(&self.node) else { return };
        match desk
            .waiting
            .get_mut(&self.address)
            .and_then(|logins| logins.remove(&self.number).map(|_| logins.len()))
        {
            Some(0) => {
                desk.waiting.remove(&self.address);
                desk.turns.retain(|address| *address != self.address);
            }
            Some(_) => {}
            None => {
                desk.in_flight -= 1;
                desk.serve(max);
            }
        }
        if desk.in_flight == 0 {
            desks.by_node.remove(&self.node);
        }
    }
}
