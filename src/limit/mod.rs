//! Limiters. Each takes `now` as an argument, and none needs a task to refill it.

mod breaker;
mod budget;
mod gcra;
mod key_checks;
mod keyed;
mod lease;
#[cfg(test)]
mod lease_tests;
mod limiter;
pub mod pool;
mod rate;
mod runaway;
mod share;
mod sliding_window;

pub use self::{
    breaker::{Breaker, BreakerState, Guarded, StatementBreakers},
    budget::Budget,
    gcra::SharedGcra,
    key_checks::KeyChecks,
    keyed::{InUse, KeyState, KeyedLimiter},
    lease::{Lease, LeaseReport, REPORT_PERIOD},
    limiter::{Charge, Limiter, split_off},
    runaway::{Runaways, Trouble},
    share::Price,
};
