//! Containers for things that wait. They know nothing of tenants or limits.

mod arena;
mod backlog;
mod fair_queue;
mod list;
mod timers;

pub(crate) use self::{
    arena::{Arena, Slice},
    backlog::{Backlog, Position},
    fair_queue::{FairQueue, VirtualTime, Weight},
    list::{Handle, List},
    timers::Timers,
};
