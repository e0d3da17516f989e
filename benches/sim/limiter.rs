//! What stands between the tenants of one proxy and the node.

use testkit::virtual_node::{MS, Statement};

/// A request is refused once it has waited this long.
pub const MAX_WAIT: u64 = 500 * MS;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub source: usize,
    pub proxy: usize,
    pub tenant: usize,
    pub statement: Statement,
    pub work: u64,
    pub arrived: u64,
}

pub enum Decision<P> {
    Send(Request, P),
    Refuse(Request),
}

pub trait Limiter {
    /// What a request holds while it is in flight.
    type Permit;

    fn submit(&mut self, request: Request, now: u64, out: &mut Vec<Decision<Self::Permit>>);

    /// `latency` is `None` for a timeout.
    fn answer(
        &mut self,
        tenant: usize,
        permit: Self::Permit,
        latency: Option<u64>,
        now: u64,
        out: &mut Vec<Decision<Self::Permit>>,
    );

    /// Does what is due. Gives the time of the next call, if that has changed.
    fn poll(&mut self, _due: bool, _now: u64, _out: &mut Vec<Decision<Self::Permit>>) -> Option<u64> {
        None
    }
}
