//! Writes the log to standard error.

use std::io::{self, IsTerminal};

use tracing::{Level, field::Field, level_filters::LevelFilter};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer, Registry, field::MakeExt, filter::Targets, fmt, layer::SubscriberExt, reload,
    util::SubscriberInitExt,
};

use crate::config::{Log, LogFormat};

/// Lines beyond this many are dropped, so that a reader that stalls cannot stall requests.
const BUFFERED_LINES: usize = 4096;

/// The log is written until this is dropped.
pub(crate) struct Logger {
    filter: reload::Handle<Targets, Registry>,
    _writer: WorkerGuard,
}

/// Libraries say nothing below a warning, since what they trace can hold what they send.
fn filter(level: Level) -> Targets {
    let level = LevelFilter::from(level);
    Targets::new().with_default(level.min(LevelFilter::WARN)).with_target(env!("CARGO_CRATE_NAME"), level)
}

/// A value can hold a client's text, which must neither start a line nor control the terminal.
fn write_field(
    out: &mut fmt::format::Writer<'_>,
    field: &Field,
    value: &dyn std::fmt::Debug,
) -> std::fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|c| {
        if c.is_control() { write!(out, "{}", c.escape_default()) } else { out.write_char(c) }
    })
}

impl Logger {
    pub(crate) fn start(log: Log) -> Self {
        let (writer, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(io::stderr());
        let lines = fmt::layer().with_writer(writer).with_target(false);
        let is_text = match log.format {
            LogFormat::Auto => io::stderr().is_terminal(),
            LogFormat::Json => false,
            LogFormat::Text => true,
        };
        let lines = if is_text {
            lines.fmt_fields(fmt::format::debug_fn(write_field).delimited(" ")).boxed()
        } else {
            lines.json().flatten_event(true).boxed()
        };
        let (levels, filter) = reload::Layer::new(filter(log.level));
        tracing_subscriber::registry().with(levels).with(lines).init();
        Self { filter, _writer: guard }
    }

    pub(crate) fn set_level(&self, level: Level) {
        // This fails only once the log is gone.
        _ = self.filter.reload(filter(level));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_in_a_value_are_written_as_text() {
        let span =
            tracing::subscriber::with_default(Registry::default(), || tracing::info_span!("", tenant = 0));
        let mut line = String::new();
        let value = format_args!("é\x1b[2J\nWARN");
        write_field(&mut fmt::format::Writer::new(&mut line), &span.field("tenant").unwrap(), &value)
            .unwrap();
        assert_eq!(line, r"tenant=é\u{1b}[2J\nWARN");
    }
}
