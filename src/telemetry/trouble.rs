//! A failure that lasts, for the log and the status.

use std::mem;

use parking_lot::Mutex;

/// Why something fails, if it does. A change is logged once.
#[derive(Debug, Default)]
pub struct Trouble(Mutex<Option<String>>);

impl Trouble {
    pub fn record(&self, problem: Option<String>, failing: &str, mended: &str) {
        let before = mem::replace(&mut *self.0.lock(), problem.clone());
        match (before, problem) {
            (None, Some(error)) => tracing::error!(error, "{failing}"),
            (Some(_), None) => tracing::info!("{mended}"),
            _ => {}
        }
    }

    pub fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }
}
