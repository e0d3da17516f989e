//! The inside of the `cql-throttle` binary. This crate offers no Rust API: the modules are public only
//! for the binary, the benchmarks and the tests, and change without notice.
//!
//! Each module may use only those that are declared before it. `docs/architecture.md` says what each is for.

#![doc(hidden)]
// Some items are public only because the fleet's are.
#![cfg_attr(feature = "fleet", warn(unreachable_pub))]
#![cfg_attr(
    not(test),
    warn(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::indexing_slicing,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss
    )
)]

mod hashing;

pub mod moment;

mod recent;

mod spread;

#[cfg(test)]
mod wakeup;

pub mod protocol;

pub mod statement;

pub mod topology;

pub mod policy;

mod queue;

pub mod limit;

pub mod control;

pub mod resources;

pub mod admission;

pub mod session;

mod history;

mod liveness;

pub mod tls;

pub mod config;

mod telemetry;

mod state;

mod http;

#[cfg(feature = "fleet")]
pub mod fleet;

mod proxy;

mod admin;

pub mod cli;

#[cfg(test)]
mod layers;
