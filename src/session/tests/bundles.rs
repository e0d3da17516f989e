//! Like requests that wait as one are sent, refused and counted as they would be one by one.

use std::time::Duration;

use super::scripted::{Scripted, streams};
use crate::{protocol::Opcode, session::Phase};

const COUNT: i16 = 300;

/// Sends more than the window holds, in reads of 30. Gives the streams that have reached the node and the client.
fn flood(script: &mut Scripted) -> [Vec<i16>; 2] {
    // A statement that has never been answered fills the window with a few requests.
    script.pair.execute(0, 1, 1);
    script.run();
    script.serve(vec![0]);
    let mut all = [Vec::new(), Vec::new()];
    for first in (0..COUNT).step_by(30) {
        (first..first + 30).for_each(|stream| script.pair.execute(stream, 1, 1));
        all.iter_mut().zip(script.run()).for_each(|(all, sent)| all.extend(streams(&sent)));
    }
    all
}

/// How many requests wait, and in how many bundles.
fn waiting(script: &Scripted) -> (u64, usize) {
    let Phase::Traffic(traffic) = &script.pair.session.phase else { panic!("it has not logged in") };
    (script.pair.session.context.admission.node_reports()[0].queued, traffic.exchange.queued)
}

#[test]
fn they_keep_their_order_and_each_is_sent_once() {
    for version in [4, 5] {
        let mut script = Scripted::new("", version);
        let [sent, _] = flood(&mut script);
        let (requests, bundles) = waiting(&script);
        assert_eq!(requests, COUNT as u64 - sent.len() as u64);
        assert!(bundles < requests as usize * 2 / 3, "{requests} wait in {bundles} bundles");
        assert_eq!(script.serve(sent).0, Vec::from_iter(0..COUNT));
        assert_eq!(waiting(&script), (0, 0));
    }
}

#[test]
fn each_gets_an_error_of_its_own_when_they_have_waited_too_long() {
    let mut script = Scripted::new("defaults.max_wait = '10ms'", 4);
    let [sent, _] = flood(&mut script);
    script.now = script.now + Duration::from_millis(11);
    let [later, errors] = script.run();
    assert!(errors.len() > 200 && errors.iter().all(|error| error.header.is(Opcode::Error)));
    let mut all = [sent, streams(&later), streams(&errors)].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..COUNT));
}

#[test]
fn a_queue_is_filled_to_its_limit_and_no_further() {
    for max in [101, 102, 103] {
        let mut script = Scripted::new(&format!("defaults = {{ on_limit = 'queue', max_queue = {max} }}"), 4);
        let [sent, refused] = flood(&mut script);
        assert_eq!(waiting(&script).0, max);
        assert_eq!(refused, Vec::from_iter(sent.len() as i16 + max as i16..COUNT));
    }
}

#[test]
fn no_more_are_in_flight_than_a_limit_allows_once_the_window_has_grown() {
    let mut script = Scripted::new("defaults.max_in_flight = 61", 4);
    let [sent, _] = flood(&mut script);
    let (order, most) = script.serve(sent);
    assert!(order.len() == COUNT as usize && (58..=61).contains(&most), "{most} were in flight");
}

#[test]
fn those_that_began_to_wait_before_their_statement_was_known_take_no_more_of_the_window() {
    let mut script = Scripted::new("defaults.on_limit = 'reject'", 4);
    (0..COUNT).for_each(|stream| script.pair.execute(stream, 1, 1));
    let [sent, _] = script.run();
    let (order, most) = script.serve(streams(&sent));
    assert!(order.len() == COUNT as usize && most > 32, "{} were served, {most} at once", order.len());
}
