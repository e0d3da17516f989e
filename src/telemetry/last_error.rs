//! A failure that lasts, for the log and the status.

use std::mem;

use parking_lot::Mutex;

/// The error of the last try, if that failed. Only the first failure and the recovery are logged.
#[derive(Debug, Default)]
pub(crate) struct LastError(Mutex<Option<String>>);

impl LastError {
    pub(crate) fn record(&self, problem: Option<String>, failing: &str, recovered: &str) {
        let before = mem::replace(&mut *self.0.lock(), problem.clone());
        match (before, problem) {
            (None, Some(error)) => tracing::error!(error, "{failing}"),
            (Some(_), None) => tracing::info!("{recovered}"),
            _ => {}
        }
    }

    pub(crate) fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }
}
