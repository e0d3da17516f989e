//! A session that has logged in and prepared statement 1, and whose client and node do as a test says.

use std::{iter, time::Duration};

use fastrand::Rng;

use super::{context, pair::Pair};
use crate::{
    config::Config,
    moment::Moment,
    protocol::{
        Opcode,
        envelope::{Envelope, RESPONSE},
    },
};

pub(super) struct Scripted {
    pub pair: Pair,
    pub now: Moment,
    version: u8,
    rng: Rng,
}

impl Scripted {
    pub(super) fn new(settings: &str, version: u8) -> Self {
        fastrand::seed(1);
        let mut rng = Rng::with_seed(1);
        let config = Config::parse(&format!("cassandra.nodes = 'db'\n{settings}"), "test").unwrap();
        let (context, now) = (context(config, &mut rng), Moment::START + Duration::from_secs(1));
        let mut pair = Pair::reliable(&context, version, &mut rng, now);
        for prepares in [false, true] {
            prepares.then(|| pair.prepare(0, 1, 0));
            while !pair.is_done() {
                pair.exchange(&mut rng, now);
            }
        }
        Self { pair, now, version, rng }
    }

    /// Takes ordinary steps until only a long one could do more. Gives what the node and the client have been sent.
    pub(super) fn run(&mut self) -> [Vec<Envelope>; 2] {
        let (Pair { session, client, node, .. }, rng) = (&mut self.pair, &mut self.rng);
        let mut sent = [Vec::new(), Vec::new()];
        loop {
            session.context.admission.handle_timeout(self.now, &session.waker);
            session.read_client(|buffer| client.write_some(buffer, rng));
            session.read_node(|buffer| node.write_some(buffer, rng));
            session.step(self.now);
            let counts = [
                node.read_some(&mut session.wires.to_node, rng),
                client.read_some(&mut session.wires.to_client, rng),
            ];
            session.on_written_to_node(counts[0]);
            session.on_written_to_client(counts[1]);
            session.settle();
            sent[0].extend(iter::from_fn(|| node.next()));
            sent[1].extend(iter::from_fn(|| client.next()));
            let backlogs = [&client.output, &node.output, &session.wires.to_node, &session.wires.to_client];
            if session.needs_long_step()
                || !session.has_work() && backlogs.iter().all(|each| each.backlog() == 0)
            {
                return sent;
            }
        }
    }

    /// Answers all that reaches the node. Gives the order of that, and the most that was in flight.
    pub(super) fn serve(&mut self, mut at_node: Vec<i16>) -> (Vec<i16>, usize) {
        let (mut order, mut most) = (Vec::new(), 0);
        while !at_node.is_empty() {
            most = most.max(at_node.len());
            at_node.iter().for_each(|stream| {
                self.pair.node.send(self.version | RESPONSE, *stream, Opcode::Result, &[0, 0, 0, 1])
            });
            self.now = self.now + Duration::from_micros(100);
            let [requests, answers] = self.run();
            assert_eq!(streams(&answers), at_node);
            order.append(&mut at_node);
            at_node = streams(&requests);
        }
        (order, most)
    }
}

pub(super) fn streams(envelopes: &[Envelope]) -> Vec<i16> {
    envelopes.iter().map(|envelope| envelope.header.stream).collect()
}
