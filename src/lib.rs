//! The inside of the `cql-throttle` binary. This crate offers no Rust API: the modules are public only
//! for the binary, the benchmarks and the tests, and change without notice.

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

mod admin;
#[doc(hidden)]
pub mod admission;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod control;
#[cfg(feature = "fleet")]
#[doc(hidden)]
pub mod fleet;
mod hashing;
mod http;
#[doc(hidden)]
pub mod limit;
mod liveness;
#[doc(hidden)]
pub mod moment;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod protocol;
mod proxy;
mod queue;
mod recent;
#[doc(hidden)]
pub mod resources;
#[doc(hidden)]
pub mod session;
mod state;
#[doc(hidden)]
pub mod statement;
mod telemetry;
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod topology;
#[cfg(test)]
mod wakeup;
