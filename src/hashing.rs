//! Hashing that clients cannot predict. In unit tests it is fixed, so that a seed replays.

#[cfg(test)]
pub(crate) use foldhash::{fast::FixedState as Quick, quality::FixedState as RandomState};
#[cfg(not(test))]
pub(crate) use foldhash::{fast::RandomState as Quick, quality::RandomState};

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, Quick>;
