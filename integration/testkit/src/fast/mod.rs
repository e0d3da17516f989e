//! A node and a connection that cost far less than the proxy between them. They use the proxy's own codec.

mod node;
mod peer;

pub use self::{
    node::{APART, HANG_UP, LARGE_ANSWER, NESTED_TYPE, Node, give_way, prepared},
    peer::{Peer, Socket, encode},
};
