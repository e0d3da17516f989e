//! One decision for all the requests of a read: when none comes near a limit, or their tenant's rate is spent.

use super::{Admission, BreakerState, Permit, Turn, meter::Charge};
use crate::{
    policy::{Claims, Limit, OnLimit, Refusal, Scope},
    statement::Digest,
};

/// A demand that no rule has a say in.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub stream: i16,
    pub(super) statements: u32,
    pub bytes: u64,
    pub(super) shape: Digest,
    pub(super) charge: Charge,
}

impl Ask {
    pub fn new(stream: i16, statements: u32, bytes: u64, shape: Digest) -> Self {
        Self { stream, statements, bytes, shape, charge: Charge::NONE }
    }
}

impl Turn<'_> {
    /// Gives each its permit if [`Self::submit`] would have forwarded every one of them. Otherwise it admits none,
    /// and they must be submitted one by one.
    pub fn pass_all(&mut self, asks: &mut [Ask], mut give: impl FnMut(&Ask, Permit)) -> bool {
        let (priority, now) = (self.admission.tenants[self.key.tenant].policy.priority, self.now);
        let id = self.flow(priority);
        let is_calm = self.is_calm();
        let Admission { tenants, nodes, flows, shares, global, tallies, .. } = self.admission;
        let (tenant, node, flow) = (&mut tenants[self.key.tenant], &mut nodes[self.key.node], &mut flows[id]);
        if !(is_calm && flow.is_empty()) {
            return false;
        }

        let (mut total, mut last) = (Charge::NONE, None::<Ask>);
        for ask in asks.iter_mut() {
            ask.charge = match last {
                Some(last) if (last.shape, last.statements) == (ask.shape, ask.statements) => {
                    Charge { bytes: last.charge.bytes - last.bytes + ask.bytes, ..last.charge }
                }
                _ => node.charge_for(tenant.serial, ask.shape, ask.statements, ask.bytes),
            };
            (total, last) = (total.plus(ask.charge), Some(*ask));
        }
        let (Some(last), Ok(count)) = (last, u32::try_from(asks.len())) else { return false };
        tenant.ramp(now);
        if !(tenant.gate.has_room(count, total, now)
            && global.has_room(count, total, now)
            && node.has_room(count, total, now))
        {
            return false;
        }

        for gate in [&mut tenant.gate, &mut *global] {
            gate.meter.want(total.tokens);
            gate.meter.take_many(count, total, now);
        }
        // Each line moves on to the tag of the last request.
        let finish = &mut shares[flow.share].finish[priority];
        *finish = node.line.tag(*finish) + flow.weight.stride(total.cost);
        node.line.serve(*finish - flow.weight.stride(last.charge.cost));
        let finish = global.line.tag(tenant.finish[priority]) + flow.weight.stride(total.tokens.into());
        global.line.serve(finish - flow.weight.stride(last.charge.tokens.into()));
        tenant.finish[priority] = finish;

        node.note_offered(count.into(), (tenant.serial, priority, None), now);
        flow.in_flight += count;
        tenant.counters.bytes_in_flight += total.bytes;
        for sum in [
            &mut tallies[self.side].requests,
            &mut tenant.counters.admitted,
            &mut tenant.counters.in_flight,
            &mut node.in_flight,
            &mut node.requests,
        ] {
            *sum += u64::from(count);
        }
        let before = node.flight().requests;
        node.take_seats(count, total, now);
        for (depth, ask) in (before + 1..).zip(asks) {
            let permit = Permit {
                shape: ask.shape,
                bytes: ask.bytes,
                claims: Claims::new(),
                charge: ask.charge,
                arrived: now,
                sent: now,
                depth,
                flow: id,
                held_back: false,
                passed_line: false,
            };
            give(ask, permit);
        }
        true
    }

    /// The refusal that [`Self::submit`] would have given every one of them for their tenant's rate. With `None`
    /// nothing is decided.
    pub fn refuse_all(&mut self, asks: &[Ask]) -> Option<Refusal> {
        let (tokens, now) = (asks.first()?.statements, self.now);
        let are_alike = asks.iter().all(|ask| ask.statements == tokens);
        if !(are_alike && self.key.on_limit == OnLimit::Reject && self.is_calm()) {
            return None;
        }
        let tenant = &mut self.admission.tenants[self.key.tenant];
        tenant.ramp(now);
        let exceeded = tenant.gate.check(Charge { tokens, ..Charge::NONE }, now).err();
        let exceeded = exceeded.filter(|exceeded| exceeded.limit == Limit::Rate(Scope::Tenant))?;
        asks.iter().for_each(|_| tenant.gate.meter.want(tokens));
        let (count, sender) = (asks.len() as u64, (tenant.serial, tenant.policy.priority, None));
        self.admission.nodes[self.key.node].note_offered(count, sender, now);
        self.note_refusals(exceeded.limit, count);
        Some(exceeded.into())
    }

    /// Whether neither shedding nor a breaker has a say.
    fn is_calm(&self) -> bool {
        let Admission { nodes, routes, edition, .. } = &*self.admission;
        !edition.policy.shedding.enabled
            && nodes[self.key.node].breaker.state() == BreakerState::Closed
            && routes[self.route].breakers.worst_state() == BreakerState::Closed
    }
}

#[cfg(test)]
mod tests {
    use std::{net::Ipv4Addr, task::Waker, time::Duration};

    use super::*;
    use crate::{
        admission::{Answer, Signal, Verdict},
        config::Config,
        control::Profile,
        moment::Moment,
        policy::{Identity, Request},
    };

    /// The refusal, if any, of each request of each read, and the tenant's counts.
    type Record = (Vec<Vec<Option<Refusal>>>, String);

    /// Also gives how many reads were passed as one, and how many refused as one.
    fn play(limits: &str, seed: u64, express: bool) -> (Record, [usize; 2]) {
        let text = format!("cassandra.nodes = 'db'\ndefaults.on_limit = 'reject'\n{limits}");
        let mut admission = Admission::new(Config::parse(&text, "test").unwrap().policy, Profile::SHARED, 1);
        let identity = Identity {
            user: None,
            application: None,
            address: Ipv4Addr::LOCALHOST.into(),
            certificate: vec![],
        };
        let member = admission.join(identity, "node", Default::default(), Waker::noop().clone()).unwrap();
        let (mut rng, mut now, mut held, mut as_one) =
            (fastrand::Rng::with_seed(seed), Moment::START, vec![], [0; 2]);
        let reads = (0..300).map(|_| {
            now = now + Duration::from_micros(rng.u64(..20_000));
            let mut turn = admission.turn(&member, now);
            let answer = Answer { bytes: rng.u64(..300), signal: Signal::Result };
            let mut ended: Vec<_> =
                held.drain(..rng.usize(..=held.len())).map(|permit| (permit, answer)).collect();
            if express {
                turn.release_all(&mut ended);
            }
            ended.into_iter().for_each(|(permit, answer)| turn.release(permit, answer));
            let demands: Vec<_> = (0..rng.u8(1..12))
                .map(|_| Request::new(rng.u32(1..3), rng.u64(..400), Digest(rng.u64(1..3))))
                .collect();
            let mut asks: Vec<_> =
                demands.iter().map(|each| Ask::new(0, each.statements, each.bytes, each.shape)).collect();
            let refusals = if express && turn.pass_all(&mut asks, |_, permit| held.push(permit)) {
                as_one[0] += 1;
                vec![None; asks.len()]
            } else if express && let Some(refusal) = turn.refuse_all(&asks) {
                as_one[1] += 1;
                vec![Some(refusal); asks.len()]
            } else {
                let verdicts = demands.into_iter().map(|demand| turn.submit(0, demand));
                let hold = |verdict| match verdict {
                    Verdict::Forward(permit) => {
                        held.push(permit);
                        None
                    }
                    Verdict::Refuse(refusal) => Some(refusal),
                    other => panic!("{other:?}"),
                };
                verdicts.map(hold).collect()
            };
            turn.end(&mut Vec::new());
            refusals
        });
        let reads = reads.collect();
        ((reads, format!("{:?}", admission.tenant_reports()[0].counters)), as_one)
    }

    #[test]
    fn decides_as_submitting_one_by_one_does() {
        for scope in ["defaults", "global"] {
            for limits in [
                "S.rate = '900/s'\nS.burst = 20",
                "S.rate = '800/s'\nS.strategy = 'sliding-window'",
                "S.max_in_flight = 14",
                "S.max_bytes_in_flight = 5000",
                "S.bandwidth = '180KB/s'",
            ] {
                let limits = limits.replace('S', scope);
                for seed in 0..5 {
                    let ((expected, _), (found, [as_one, _])) =
                        (play(&limits, seed, false), play(&limits, seed, true));
                    assert_eq!(found, expected, "{limits}, seed {seed}");
                    assert!((30..300).contains(&as_one), "{limits}: {as_one} reads passed as one");
                }
            }
        }
    }

    #[test]
    fn refuses_as_submitting_one_by_one_does() {
        for more in [
            "",
            "defaults.strategy = 'sliding-window'",
            "defaults.max_in_flight = 3",
            "defaults.ramp_up = '1s'",
        ] {
            let limits = format!("defaults.rate = '20/s'\n{more}");
            for seed in 0..5 {
                let ((expected, _), (found, [_, as_one])) =
                    (play(&limits, seed, false), play(&limits, seed, true));
                assert_eq!(found, expected, "{limits}, seed {seed}");
                assert!(as_one >= 10, "{limits}: {as_one} reads were refused as one");
            }
        }
    }
}
