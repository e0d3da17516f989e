//! The guaranteed share of the requests that keep a driver connected. Beyond it they are load like any other.
//!
//! Each connection has an allowance of its own, so one that loops cannot starve its tenant's other connections. The
//! tenant has one too, so opening new connections gains it little.

use std::time::Duration;

use crate::{limit::SharedGcra, moment::Moment};

/// One connection may prepare 256 statements, or read 64 system tables, at once, and a sixteenth of that each second.
const CONNECTION: Quota = Quota { interval: Duration::from_micros(62_500), burst: 256 };
/// Enough for about a hundred drivers to start together, and for two more each second.
const TENANT: Quota = Quota { interval: Duration::from_millis(5), burst: 8192 };

#[derive(Clone, Copy, Debug)]
struct Quota {
    interval: Duration,
    burst: u32,
}

impl Quota {
    fn try_take(self, limiter: &SharedGcra, tokens: u32, now: Moment) -> bool {
        limiter.try_take(self.interval * tokens, self.interval * self.burst, now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    /// OPTIONS, REGISTER and `USE`. A driver closes the connection if one is refused, and they cost a node nothing.
    Connection,
    Prepare,
    /// A read of the topology or schema tables.
    SystemRead,
}

#[derive(Debug, Default)]
pub(super) struct Allowance {
    connection: SharedGcra,
    statements: SharedGcra,
}

impl Allowance {
    /// Whether the request is within the guaranteed share, in which case it has been charged to that.
    pub(super) fn covers(&self, control: Control, tenant: &SharedGcra, now: Moment) -> bool {
        let tokens = match control {
            Control::Connection => return CONNECTION.try_take(&self.connection, 1, now),
            Control::Prepare => 1,
            Control::SystemRead => 4,
        };
        CONNECTION.try_take(&self.statements, tokens, now) && TENANT.try_take(tenant, tokens, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a thousand requests at one instant are covered.
    fn covered(allowance: &Allowance, control: Control, tenant: &SharedGcra, second: u64) -> usize {
        let now = Moment::START + Duration::from_secs(second);
        (0..1000).filter(|_| allowance.covers(control, tenant, now)).count()
    }

    #[test]
    fn a_loop_gets_a_burst_and_then_a_trickle_and_starves_neither_heartbeats_nor_other_connections() {
        let (looping, tenant) = (Allowance::default(), SharedGcra::default());
        assert_eq!(
            [0, 1, 2].map(|second| covered(&looping, Control::SystemRead, &tenant, second)),
            [64, 4, 4]
        );
        assert_eq!(covered(&looping, Control::Connection, &tenant, 2), 256);
        assert_eq!(covered(&Allowance::default(), Control::Prepare, &tenant, 2), 256);
    }

    #[test]
    fn new_connections_get_no_more_than_their_tenant_has() {
        let tenant = SharedGcra::default();
        let reconnecting = |second| -> usize {
            (0..100).map(|_| covered(&Allowance::default(), Control::SystemRead, &tenant, second)).sum()
        };
        assert_eq!([0, 1].map(reconnecting), [2048, 50]);
    }
}
