//! What a request is: whether limits apply to it, how many statements it holds, and its digest.

mod classify;
pub mod prepared;
pub mod system;
mod tokens;

#[cfg(test)]
mod tests;

pub use classify::{Digest, Role, Statement};
