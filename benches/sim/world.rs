//! One run: sources send through proxies to a node, on virtual time.

use std::{cmp::Reverse, collections::BinaryHeap, mem, ops::Range, time::Duration};

use fastrand::Rng;
use slab::Slab;
use testkit::virtual_node::{Fault, MS, Node, SECOND, Statement, TIMEOUT, Work};

use super::{
    controls::{Control, Rule},
    limiter::{Decision, Limiter, Request},
    ours::Ours,
    record::Record,
    store::Store,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Poisson arrivals, with this part of the node's capacity.
    Open(f64),
    /// So many in flight at each proxy.
    Closed(usize),
}

#[derive(Clone, Debug)]
pub struct Source {
    pub load: Load,
    pub tenant: usize,
    /// `None` if it goes straight to the node.
    pub proxies: Option<Range<usize>>,
    pub seconds: Range<u64>,
    /// From this second on it sends the mix.
    pub mixed_from: u64,
    /// What it sends before that.
    pub statement: Statement,
}

impl Source {
    /// `None` for the mix.
    fn sends(&self, now: u64) -> Option<Statement> {
        (now < self.mixed_from * SECOND).then_some(self.statement)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub servers: usize,
    pub proxies: usize,
    pub seconds: u64,
    pub sources: Vec<Source>,
    pub weights: [u32; 2],
    pub fault: Option<(Fault, Range<u64>)>,
    pub pauses: bool,
    /// Whether the proxies report to a store.
    pub in_fleet: bool,
    /// How far each proxy's clock may be off, either way.
    pub clock_error: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Answer(u32),
    Arrival(u32),
    /// A source and its proxy.
    Request(u16, u16),
    Alarm(u32),
}

struct World<'a, L: Limiter> {
    plan: &'a Plan,
    rng: Rng,
    work: Work,
    node: Node,
    limiters: Vec<L>,
    alarms: Vec<u64>,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    /// Each with the time at which it was sent.
    in_flight: Slab<(Request, u64, Option<L::Permit>)>,
    decisions: Vec<Decision<L::Permit>>,
    record: Record,
    now: u64,
}

impl Plan {
    /// With our admission, unless there is a rule.
    pub fn run(&self, rule: Option<Rule>, seed: u64) -> Record {
        let mut rng = Rng::with_seed(!seed);
        let wall_clock = 1_800_000_000 * SECOND + rng.u64(..600 * SECOND);
        let store = self.in_fleet.then(Store::default);
        let mut ours = || {
            let clock = wall_clock - self.clock_error + rng.u64(..=2 * self.clock_error);
            Ours::new(&self.weights, Duration::from_nanos(clock), store.clone(), rng.u64(..))
        };
        match rule {
            None => World::new(self, (0..self.proxies).map(|_| ours()).collect(), seed).run(),
            Some(rule) => {
                World::new(self, (0..self.proxies).map(|_| Control::new(rule, &self.weights)).collect(), seed)
                    .run()
            }
        }
    }
}

impl<'a, L: Limiter> World<'a, L> {
    fn new(plan: &'a Plan, limiters: Vec<L>, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let work = Work::new(&mut rng);
        let fault =
            plan.fault.clone().map(|(fault, during)| (fault, during.start * SECOND..during.end * SECOND));
        let node = Node::new(plan.servers, fault, plan.pauses, plan.seconds * SECOND, &mut rng);
        let capacities = (0..plan.seconds).map(|second| node.capacity(second));
        let record = Record::new(capacities, plan.proxies, (work.unloaded(0.5), work.unloaded(0.99)));
        let (events, in_flight, decisions) = Default::default();
        Self {
            plan,
            rng,
            work,
            node,
            limiters,
            alarms: vec![u64::MAX; plan.proxies],
            events,
            in_flight,
            decisions,
            record,
            now: 0,
        }
    }

    fn run(mut self) -> Record {
        for (at, source) in self.plan.sources.iter().enumerate() {
            let start = source.seconds.start * SECOND;
            let Load::Closed(depth) = source.load else {
                self.events.push(Reverse((start, Event::Arrival(at as u32))));
                continue;
            };
            for proxy in source.proxies.clone().unwrap_or(0..1) {
                let start = start + self.rng.u64(..10 * MS);
                self.events
                    .extend((0..depth).map(|_| Reverse((start, Event::Request(at as u16, proxy as u16)))));
            }
        }
        while let Some(Reverse((now, event))) =
            self.events.pop().filter(|event| event.0.0 < self.plan.seconds * SECOND)
        {
            self.now = now;
            match event {
                Event::Answer(slot) => self.answer(slot as usize),
                Event::Arrival(source) => self.arrive(source as usize),
                Event::Request(source, proxy) => self.submit(source.into(), proxy.into()),
                Event::Alarm(proxy) if self.alarms[proxy as usize] == now => self.act(proxy as usize, true),
                Event::Alarm(_) => {}
            }
        }
        self.record
    }

    fn arrive(&mut self, at: usize) {
        let source = &self.plan.sources[at];
        let (Load::Open(load), true) = (source.load, self.now < source.seconds.end * SECOND) else { return };
        let gap = Work::mean(source.sends(self.now)) / (load * self.plan.servers as f64);
        self.events.push(Reverse((
            self.now + (-gap * (1.0 - self.rng.f64()).ln()) as u64,
            Event::Arrival(at as u32),
        )));
        let proxy = self.rng.usize(source.proxies.clone().unwrap_or(0..1));
        self.submit(at, proxy);
    }

    fn submit(&mut self, at: usize, proxy: usize) {
        let source = &self.plan.sources[at];
        if self.now >= source.seconds.end * SECOND {
            return;
        }
        let (statement, work) = self.work.draw(source.sends(self.now), &mut self.rng);
        let request =
            Request { source: at, proxy, tenant: source.tenant, statement, work, arrived: self.now };
        if source.proxies.is_none() {
            return self.send(request, None);
        }
        self.limiters[proxy].submit(request, self.now, &mut self.decisions);
        self.act(proxy, false);
    }

    /// Carries out what a proxy has decided.
    fn act(&mut self, proxy: usize, due: bool) {
        if let Some(next) = self.limiters[proxy].poll(due, self.now, &mut self.decisions)
            && (mem::replace(&mut self.alarms[proxy], next) != next || due)
        {
            self.events.push(Reverse((next, Event::Alarm(proxy as u32))));
        }
        let mut decisions = mem::take(&mut self.decisions);
        for decision in decisions.drain(..) {
            match decision {
                Decision::Send(request, permit) => self.send(request, Some(permit)),
                Decision::Refuse(request) => {
                    self.record.end(&request, true);
                    if let Load::Closed(_) = self.plan.sources[request.source].load {
                        self.events.push(Reverse((
                            self.now + MS,
                            Event::Request(request.source as u16, proxy as u16),
                        )));
                    }
                }
            }
        }
        self.decisions = decisions;
    }

    fn send(&mut self, request: Request, permit: Option<L::Permit>) {
        let answered = self.node.serve(request.work, self.now, &mut self.rng).min(self.now + TIMEOUT);
        let slot = self.in_flight.insert((request, self.now, permit));
        self.events.push(Reverse((answered, Event::Answer(slot as u32))));
    }

    fn answer(&mut self, slot: usize) {
        let (request, sent, permit) = self.in_flight.remove(slot);
        let latency = Some(self.now - sent).filter(|latency| *latency < TIMEOUT);
        if latency.is_some() {
            self.record.answer(&request, sent, permit.is_some(), self.now);
        }
        if let Some(permit) = permit {
            self.record.end(&request, latency.is_none());
            self.limiters[request.proxy].answer(
                request.tenant,
                permit,
                latency,
                self.now,
                &mut self.decisions,
            );
            self.act(request.proxy, false);
        }
        if let Load::Closed(_) = self.plan.sources[request.source].load {
            self.submit(request.source, request.proxy);
        }
    }
}
