//! What would hold up the thread is left for a long step, and what follows it keeps its place.

use super::scripted::{Scripted, streams};
use crate::protocol::{Opcode, envelope::RESPONSE};

fn statement(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes(), &[0; 6]].concat()
}

fn long_text() -> String {
    format!("BEGIN BATCH {} APPLY BATCH", "DELETE FROM app.t WHERE k = 1;".repeat(10_000))
}

/// Gives the streams that reach the node before the long step, and after it.
fn around_a_long_step(script: &mut Scripted) -> [Vec<i16>; 2] {
    let [before, _] = script.run();
    assert!(script.pair.session.needs_long_step());
    script.pair.session.long_step(script.now);
    let [after, _] = script.run();
    assert!(!script.pair.session.needs_long_step());
    [before, after].map(|sent| streams(&sent))
}

#[test]
fn a_long_request_waits_for_one_between_its_neighbours() {
    for version in [4, 5] {
        let mut script = Scripted::new("", version);
        script.pair.execute(1, 1, 1);
        script.pair.client.send(version, 2, Opcode::Query, &statement(&long_text()));
        script.pair.execute(3, 1, 1);
        assert_eq!(around_a_long_step(&mut script), [vec![1], vec![2, 3]]);
    }
}

#[test]
fn so_does_one_that_has_waited_behind_a_use() {
    let mut script = Scripted::new("", 4);
    script.pair.client.send(4, 1, Opcode::Query, &statement("USE app"));
    script.pair.client.send(4, 2, Opcode::Query, &statement(&long_text()));
    assert_eq!(around_a_long_step(&mut script).concat(), [1]);
    script.pair.node.send(4 | RESPONSE, 1, Opcode::Result, b"\0\0\0\x03\0\x03app");
    assert_eq!(around_a_long_step(&mut script), [vec![], vec![2]]);
}

#[test]
fn so_do_the_short_answer_to_a_long_prepare_and_its_short_executions() {
    let mut script = Scripted::new("[[rules]]\nname = 'all'\nper = 'table'\nrate = '1000000/s'", 4);
    script.pair.client.send(4, 1, Opcode::Prepare, &statement(&long_text()));
    assert_eq!(around_a_long_step(&mut script), [vec![], vec![1]]);
    script.pair.node.send(
        4 | RESPONSE,
        1,
        Opcode::Result,
        &[&[0, 0, 0, 4, 0, 1, b'7'][..], &[0; 12]].concat(),
    );
    assert!(around_a_long_step(&mut script).concat().is_empty());
    script.pair.execute(2, 7, 1);
    assert_eq!(around_a_long_step(&mut script), [vec![], vec![2]]);
}
