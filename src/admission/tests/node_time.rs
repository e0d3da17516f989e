//! What tenants are charged, `max_share`, and runaway statements, before a node that has a queue and several servers.

use std::{collections::VecDeque, time::Duration};

use super::rig::Rig;
use crate::{
    admission::{Activity, Answer, Permit, Signal, Use},
    limit::Trouble,
    moment::Moment,
    policy::{Limit, Request, Scope},
    statement::Digest,
};

/// A statement's digest is the milliseconds that it takes.
fn taking(millis: u64) -> Request {
    Request::new(0, 1, 100, Digest(millis))
}

fn use_of(activity: &Activity, tenant: &str, millis: u64) -> Use {
    activity.uses.iter().find(|(name, _)| &**name == tenant).unwrap().1[&Digest(millis)]
}

struct Node {
    rig: Rig,
    servers: usize,
    running: Vec<(Moment, usize, Permit)>,
    /// What each connection keeps outstanding, and how many of it.
    loads: Vec<(Request, usize)>,
    busy_millis: Vec<u64>,
    /// How the statement with this digest is answered.
    failing: Option<(Digest, Signal)>,
}

impl Node {
    fn new(servers: usize, config: &str, loads: &[(&str, u64, usize)]) -> Self {
        let users: Vec<_> = loads.iter().map(|(user, ..)| *user).collect();
        Self {
            rig: Rig::new(&format!("{config}\nmax_wait = '1h'"), &users),
            servers,
            running: Vec::new(),
            loads: loads.iter().map(|(_, millis, count)| (taking(*millis), *count)).collect(),
            busy_millis: vec![0; loads.len()],
            failing: None,
        }
    }

    fn at_node(&self, client: usize) -> usize {
        let queued = self.rig.in_flight.iter().filter(|(at, _)| *at == client);
        queued.count() + self.running.iter().filter(|(_, at, _)| *at == client).count()
    }

    /// Gives each connection's percentage of the node in that time.
    fn run(&mut self, millis: u64) -> Vec<f64> {
        self.busy_millis.fill(0);
        for _ in 0..millis {
            for (at, (request, count)) in self.loads.clone().into_iter().enumerate() {
                let mut request = request;
                self.rig.clients[at].handle.policy.rules.finish(&mut request);
                let missing = count.saturating_sub(self.at_node(at) + self.rig.clients[at].exchange.queued);
                self.rig.submit(at, vec![request; missing]);
            }
            while self.running.len() < self.servers
                && let Some((at, permit)) = self.rig.in_flight.pop_front()
            {
                self.running.push((self.rig.now + Duration::from_millis(permit.shape.0), at, permit));
            }
            self.running.iter().for_each(|(_, at, _)| self.busy_millis[*at] += 1);
            self.rig.wait(1);
            let done: VecDeque<_> = self.running.extract_if(.., |(end, ..)| *end <= self.rig.now).collect();
            for (_, at, permit) in done {
                let failing = self.failing.filter(|(digest, _)| *digest == permit.statement);
                let signal = failing.map_or(Signal::Result, |(_, signal)| signal);
                self.rig.clients[at].exchange.release(permit, Answer { bytes: 200, signal });
                self.rig.exchange(at);
            }
        }
        self.busy_millis
            .iter()
            .map(|busy| 100.0 * *busy as f64 / (millis * self.servers as u64) as f64)
            .collect()
    }
}

const QUARTER: &str = "[[tenants]]\nname = 'etl'\nmax_share = '25%'";

#[test]
fn max_share_holds_from_the_first_request_whatever_the_statement_and_the_size_of_the_node() {
    for (servers, millis) in
        [(16, 2), (16, 80), (2, 30), (5, 7), (48, 200), (8, 25), (32, 11), (12, 60), (16, 160), (20, 100)]
    {
        let share = Node::new(servers, QUARTER, &[("etl", millis, 256)]).run((75 * millis).max(10_000))[0];
        assert!((22.5..=27.5).contains(&share), "{servers} servers of {millis} ms: {share}");
    }
}

#[test]
fn max_share_holds_behind_a_window_that_keeps_slow_statements_from_being_late() {
    let config = format!("adaptive.min_in_flight = 17\n{QUARTER}");
    let share = Node::new(16, &config, &[("etl", 160, 256)]).run(15_000)[0];
    assert!((22.5..=27.5).contains(&share), "{share}");
}

#[test]
fn max_share_holds_beside_a_tenant_that_uses_most_of_the_node_or_all_that_is_left() {
    for others_in_flight in [10, 64] {
        let mut node = Node::new(16, QUARTER, &[("etl", 40, 1), ("web", 4, 0)]);
        node.run(40);
        node.loads[0].1 = 256;
        node.loads[1].1 = others_in_flight;
        let shares = node.run(10_000);
        assert!((22.5..=27.5).contains(&shares[0]) && shares[1] > 55.0, "{shares:?}");
    }
}

#[test]
fn max_share_follows_a_node_that_shrinks() {
    let mut node = Node::new(16, QUARTER, &[("etl", 20, 64)]);
    node.run(5000);
    node.servers = 8;
    node.run(60_000);
    let share = node.run(5000)[0];
    assert!((22.5..=27.5).contains(&share), "{share}");
}

#[test]
fn a_stated_capacity_is_never_probed() {
    let mut node = Node::new(16, &format!("adaptive.node_capacity = 16\n{QUARTER}"), &[("etl", 400, 256)]);
    for _ in 0..5000 {
        node.run(1);
        assert!(node.at_node(0) <= 10);
    }
}

#[test]
fn a_statement_is_charged_its_own_time_and_not_the_queue_of_a_flood() {
    let mut node = Node::new(4, "[defaults]", &[("web", 2, 1), ("etl", 50, 0)]);
    node.run(100);
    node.loads[1].1 = 64;
    node.run(5000);
    let activity = node.rig.admission.take_activity();
    let each = |name: &str, millis| {
        let used = use_of(&activity, name, millis);
        used.node_nanos / used.requests / 1_000_000
    };
    assert_eq!([each("web", 2), each("etl", 50)], [2, 50]);
}

#[test]
fn a_statement_that_has_only_been_seen_behind_a_flood_is_not_charged_for_it_either() {
    let mut node = Node::new(4, "[defaults]", &[("web", 2, 0), ("etl", 50, 64)]);
    node.run(100);
    node.loads[0].1 = 1;
    node.run(5000);
    let used = use_of(&node.rig.admission.take_activity(), "web", 2);
    // It waits 800 ms, and cannot be told from the statements that it waits behind.
    assert!(used.node_nanos / used.requests <= 50_000_000, "{used:?}");
}

#[test]
fn a_runaway_has_one_in_flight_until_it_recovers_and_its_tenants_other_statements_go_on() {
    let cases = [
        (Signal::Tombstones, Trouble::TombstoneWarnings),
        (Signal::ReadFailure, Trouble::ReadFailures),
        (Signal::Timeout, Trouble::Timeouts),
    ];
    for (signal, trouble) in cases {
        let mut node =
            Node::new(16, "breaker.enabled = false\n[defaults]", &[("app", 100, 8), ("app", 2, 8)]);
        node.failing = Some((Digest(100), signal));
        node.run(2000);
        assert_eq!(node.run(1000), [6.25, 50.0]);
        let named: Vec<_> =
            node.rig.admission.runaways().iter().map(|it| (it.statement, it.trouble)).collect();
        assert_eq!(named, [(Digest(100), trouble)]);
        let holds = node.rig.admission.take_activity().holds;
        assert_eq!(Vec::from_iter(holds.iter().map(|hold| hold.2)), [Limit::InFlight(Scope::Runaway)]);
        node.failing = None;
        node.run(2500);
        assert_eq!(node.run(1000), [50.0, 50.0]);
    }
}

#[test]
fn nothing_is_held_as_a_runaway_if_the_whole_node_times_out_or_the_hold_is_off() {
    for (config, signal) in [
        ("breaker.enabled = false", Signal::Timeout),
        ("breaker.hold_runaways = false", Signal::Tombstones),
        ("mode = 'observe'", Signal::Tombstones),
    ] {
        let mut node = Node::new(16, &format!("{config}\n[defaults]"), &[("app", 100, 8)]);
        node.failing = Some((Digest(100), signal));
        assert_eq!(node.run(4000), [50.0], "{config}");
    }
}
