//! Writes the log to standard error.

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::config::{Log, LogFormat};

/// Lines beyond this many are dropped, so that a reader that stalls cannot stall requests.
const BUFFERED_LINES: usize = 4096;

/// The log is written until the guard is dropped.
pub fn start(log: Log) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(std::io::stderr());
    let builder = tracing_subscriber::fmt().with_writer(writer).with_max_level(log.level).with_target(false);
    match log.format {
        LogFormat::Json => builder.json().flatten_event(true).init(),
        LogFormat::Text => builder.init(),
    }
    guard
}
