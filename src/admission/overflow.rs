//! Keys for which a table of pens has no place share one pen for each tenant, and so one limit.

use super::{Admission, RouteId, tables::Tables};
use crate::{
    moment::Moment,
    policy::{Claims, KeyId},
};

/// How often the proxy has given up precision at one of its bounds, and how near it is to another.
#[derive(Clone, Copy, Debug)]
pub struct Overflow {
    pub unknown_statements: u64,
    pub shared_keys: u64,
    pub prepared_bytes: usize,
}

impl Admission {
    pub fn overflow(&self) -> Overflow {
        Overflow {
            unknown_statements: self.prepared_total.misses(),
            shared_keys: self.tables.overflows,
            prepared_bytes: self.prepared_total.held(),
        }
    }

    /// Moves the claims of a new request for which there is no place to shared pens.
    pub(super) fn place_claims(&mut self, claims: &mut Claims, route: RouteId, now: Moment) {
        let serial = self.tenants[self.routes[route].key.tenant].serial;
        let mut at = 0;
        while at < claims.len() {
            self.tables.place(claims, at, serial, now);
            if claims[at].observed && !self.tables.has_place(claims[at].pen()) {
                claims[at] = claims[at].shared(serial);
            }
            at += 1;
        }
        self.tables.overflows += u64::from(claims.iter().any(|claim| claim.pen().is_shared()));
    }
}

impl Tables {
    fn has_place(&mut self, pen: KeyId) -> bool {
        self.by_number
            .get_mut(&pen.table)
            .is_none_or(|table| !table.pens.is_full() || table.pens.get(pen.key).is_some())
    }

    /// If the claim at `at` has no place, it and the later ones of its table that have no pen become one claim on
    /// the shared pen. That one sorts last, so all requests still enter pens in one order, and none twice.
    pub fn place(&mut self, claims: &mut Claims, at: usize, serial: u64, now: Moment) {
        let KeyId { table, key } = claims[at].pen();
        let Some(pens) = self.by_number.get_mut(&table).map(|table| &mut table.pens) else { return };
        if !pens.is_full() || pens.make_room(key, now) || claims[at].observed {
            return;
        }
        let mut shared = claims[at].shared(serial);
        shared.tokens = 0;
        let mut rest: Vec<_> = claims.drain(at..).collect();
        rest.retain(|claim| {
            let KeyId { table: own, key } = claim.pen();
            let moves =
                own == table && !claim.observed && (claim.pen().is_shared() || pens.get(key).is_none());
            shared.tokens = shared.tokens.saturating_add(if moves { claim.tokens } else { 0 });
            !moves
        });
        rest.insert(rest.partition_point(|claim| claim.pen() < shared.pen()), shared);
        claims.extend(rest);
    }
}
