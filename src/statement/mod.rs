//! What a request is: whether limits apply to it, what it acts on, and its digest.

mod bindings;
mod call;
mod catalog;
mod classify;
mod digest;
mod json;
mod key;
mod lexer;
mod literal;
mod outline;
mod part;
mod partitions;
pub mod prepared;
mod relations;
pub mod schema;
pub mod system;
mod term;
mod tokens;

#[cfg(test)]
mod tests;

pub use self::{
    call::{Call, Piece},
    catalog::{Catalog, Description},
    classify::{Role, Statement},
    digest::Digest,
    key::Key,
    part::{Kind, Part},
    partitions::{Locator, Need, Partition, Reach},
};
