//! How much one step of a session may read, so that no message keeps the thread's other connections waiting.
//!
//! Many messages are read over several steps. One that is too much by itself waits for a *long step*, which the session's
//! owner runs on another thread.

use crate::protocol::{
    Opcode,
    compression::{Codec, plain_len},
    envelope::Envelope,
};
use crate::statement::Statement;

/// In bytes of values. It is a tenth of a millisecond as a rule, and about one at worst.
const QUANTUM: usize = 256 * 1024;

/// A long step reads on until it has done this much, so that a stream of large messages changes threads less often.
const LONG_QUANTUM: usize = 4 << 20;

/// A byte of what may be CQL counts as so many, since it is read token by token.
const TEXT_WEIGHT: usize = 4;

/// A key that a request counts under is as much work as so many bytes.
const KEY_WEIGHT: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quantum {
    left: usize,
    is_long: bool,
    needs_long_step: bool,
}

impl Quantum {
    pub(super) fn new(is_long: bool) -> Self {
        Self { left: if is_long { LONG_QUANTUM } else { QUANTUM }, is_long, needs_long_step: false }
    }

    pub(super) fn is_long(self) -> bool {
        self.is_long
    }

    pub(super) fn needs_long_step(self) -> bool {
        self.needs_long_step
    }

    /// Whether this step may read the message, which is then counted.
    #[inline]
    pub(super) fn admits(&mut self, envelope: &Envelope, codec: Option<Codec>) -> bool {
        let is_text =
            [Opcode::Query, Opcode::Prepare, Opcode::Batch].into_iter().any(|of| envelope.header.is(of));
        self.admits_effort(plain_len(envelope, codec).saturating_mul(if is_text { TEXT_WEIGHT } else { 1 }))
    }

    /// The same for a message that has been admitted, and whose prepared statement has a text that is read again.
    #[inline]
    pub(super) fn admits_text_of(&mut self, statement: &Statement) -> bool {
        self.spend(statement.kept_text_len() * TEXT_WEIGHT)
    }

    /// The same for a message that is as much work as so many bytes of values.
    #[inline]
    pub(super) fn admits_effort(&mut self, effort: usize) -> bool {
        self.left > 0 && self.spend(effort)
    }

    /// Counts the keys of a request that has been read, which admission will look up.
    pub(super) fn count_keys(&mut self, keys: usize) {
        self.left = self.left.saturating_sub(keys * KEY_WEIGHT);
    }

    #[inline]
    fn spend(&mut self, effort: usize) -> bool {
        self.needs_long_step = effort > QUANTUM && !self.is_long;
        self.left = self.left.saturating_sub(effort);
        !self.needs_long_step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_messages_and_keys_use_it_up() {
        let count = |keys| {
            let mut quantum = Quantum::new(false);
            quantum.count_keys(keys);
            (0..1000).take_while(|_| quantum.admits_effort(4096)).count()
        };
        assert_eq!([0, 512, 65_535].map(count), [64, 32, 0]);
    }
}
