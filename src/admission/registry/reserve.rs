//! The part of the global `max_bytes_in_flight` that is kept for tenants with little in flight.
//!
//! The answers of a client that has stopped reading stay in flight until it is disconnected. Such clients can hold the rest
//! of the limit for seconds, and even the first in its fair queue would wait for that long.

use super::limits::LimitSet;
use crate::{
    admission::permit::Permit,
    limit::Budget,
    policy::{Exceeded, Limit, Scope},
};

const PERCENT: u8 = 5;

const LIMIT: Limit = Limit::BytesInFlight(Scope::Global);

#[derive(Debug, Default)]
pub(in crate::admission) struct Reserve {
    max: u64,
    used: u64,
}

impl Reserve {
    /// Takes its part of a limit that has just been set.
    pub(super) fn split_from(&mut self, bytes: &mut Budget) {
        self.max = bytes.keep_back(PERCENT);
    }

    /// Whether a request that has met `cause` may take its bytes from here. With them its tenant would hold `held`,
    /// which must be no more than is then left, so that there is always room for a lighter tenant.
    pub(crate) fn admits(&self, global: &LimitSet, cause: Exceeded, bytes: u64, held: u64) -> bool {
        cause.limit == LIMIT
            && global.waiting.cause().is_none_or(|cause| cause.limit == LIMIT)
            && global.limiter.bytes().excess() == 0
            && self.used + bytes + held <= self.max
    }

    /// How much of the whole limit is used, from 0 to 1.
    pub(super) fn load(&self, mut rest: Budget) -> f64 {
        rest.take(self.used);
        rest.load()
    }

    /// Moves a new permit's bytes here from the rest of the limit, so that they delay none of those who wait for that.
    pub(crate) fn take(&mut self, rest: &mut Budget, permit: &mut Permit) {
        rest.give_back(permit.charge.bytes);
        self.used += permit.charge.bytes;
        permit.is_reserved = true;
    }

    /// Moves them back, to be settled like any others.
    #[inline]
    pub(crate) fn give_back(&mut self, rest: &mut Budget, permit: &Permit) {
        if permit.is_reserved {
            self.used -= permit.charge.bytes;
            rest.take(permit.charge.bytes);
        }
    }
}
