//! What a request is: whether limits apply to it, what it acts on, and its digest.

mod bindings;
mod classify;
mod digest;
mod key;
mod outline;
mod part;
pub mod prepared;
pub mod system;
mod tokens;

#[cfg(test)]
mod tests;

pub use self::{
    classify::{MAX_PARTS, Role, Statement},
    digest::Digest,
    key::Key,
    part::{Kind, Part},
};
