//! The three classes of requests.

use std::ops::{Index, IndexMut};

/// Ordered from the most urgent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Critical,
    #[default]
    Normal,
    Background,
}

impl Priority {
    pub const ALL: ByPriority<Self> = ByPriority([Self::Critical, Self::Normal, Self::Background]);

    pub const fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Normal => "normal",
            Self::Background => "background",
        }
    }

    /// Multiplies a tenant's weight. None is zero, so no class starves.
    pub fn weight(self) -> u64 {
        ByPriority([16, 4, 1])[self]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByPriority<T>(pub [T; 3]);

impl<T> ByPriority<T> {
    pub fn map<U>(self, change: impl FnMut(T) -> U) -> ByPriority<U> {
        ByPriority(self.0.map(change))
    }
}

impl<T> Index<Priority> for ByPriority<T> {
    type Output = T;

    fn index(&self, priority: Priority) -> &T {
        let [critical, normal, background] = &self.0;
        match priority {
            Priority::Critical => critical,
            Priority::Normal => normal,
            Priority::Background => background,
        }
    }
}

impl<T> IndexMut<Priority> for ByPriority<T> {
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        let [critical, normal, background] = &mut self.0;
        match priority {
            Priority::Critical => critical,
            Priority::Normal => normal,
            Priority::Background => background,
        }
    }
}
