//! Writes the log to standard error.

use tracing::{Level, level_filters::LevelFilter};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer, Registry, filter::Targets, fmt, layer::SubscriberExt, reload, util::SubscriberInitExt,
};

use crate::config::{Log, LogFormat};

/// Lines beyond this many are dropped, so that a reader that stalls cannot stall requests.
const BUFFERED_LINES: usize = 4096;

/// The log is written until this is dropped.
pub struct Logger {
    filter: reload::Handle<Targets, Registry>,
    _writer: WorkerGuard,
}

/// Libraries say nothing below a warning, since what they trace can hold what they send.
fn filter(level: Level) -> Targets {
    let level = LevelFilter::from(level);
    Targets::new().with_default(level.min(LevelFilter::WARN)).with_target(env!("CARGO_CRATE_NAME"), level)
}

impl Logger {
    pub fn start(log: Log) -> Self {
        let (writer, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(std::io::stderr());
        let lines = fmt::layer().with_writer(writer).with_target(false);
        let lines = match log.format {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text => lines.boxed(),
        };
        let (levels, filter) = reload::Layer::new(filter(log.level));
        tracing_subscriber::registry().with(levels).with(lines).init();
        Self { filter, _writer: guard }
    }

    pub fn set_level(&self, level: Level) {
        // This fails only once the log is gone.
        _ = self.filter.reload(filter(level));
    }
}
