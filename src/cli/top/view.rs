//! Draws the rankings, on a terminal or as plain text.

use bytesize::ByteSize;
use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::Stylize,
    text::{Line, Span, Text},
    widgets::{Cell, Row, Table},
};

use super::board::{Board, TREND};
use crate::{
    cli::table::{millis, percent, plain, rate, table},
    telemetry::rankings::{Measure, Ranked},
};

const NUMBERS: [(&str, u16); 5] =
    [("REQ/s", 7), ("REFUSED/s", 9), ("NODE TIME", 9), ("BYTES/s", 10), ("P99", 8)];
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A narrower terminal has no room for sparklines.
const WIDE: u16 = 100;

/// How many rows of each ranking are printed as text.
const PRINTED: usize = 10;

/// The id, the numbers, and what it is. Node time is a share of `all_time`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn cells(row: &Ranked, all_time: f64, keys: bool) -> [String; 7] {
    let tenant = if [&row.id, &row.label].contains(&&row.tenant) {
        String::new()
    } else {
        format!("[{}]", row.tenant)
    };
    let what = [&tenant, &row.label].into_iter().chain(row.key.iter().filter(|_| keys));
    [
        row.id.clone(),
        rate(row.requests),
        rate(row.refused),
        percent(row.node_seconds, all_time),
        ByteSize(row.bytes as u64).to_string(),
        millis(row.p99_ms),
        what.filter(|part| !part.is_empty()).map(String::as_str).collect::<Vec<_>>().join(" "),
    ]
    .map(|cell| plain(&cell))
}

fn all_time(board: &Board) -> f64 {
    board.snapshot.rankings.tenants.iter().map(|row| row.node_seconds).sum()
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to 8")]
fn sparkline(values: &[f64]) -> String {
    let most = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values.iter().filter_map(|value| BARS.get((value / most * 8.0).ceil() as usize)).collect()
}

pub(super) fn as_text(board: &Board) -> String {
    let tables = board.shown().into_iter().map(|(_, title, rows)| {
        let [a, b, c, d, e] = NUMBERS.map(|(name, _)| name);
        let rows = rows.iter().take(PRINTED).map(|row| cells(row, all_time(board), board.keys));
        table([title, a, b, c, d, e, ""], rows, |column| (1..=5).contains(&column))
    });
    let text = tables.collect::<Vec<_>>().join("\n");
    if text.is_empty() && board.snapshot.proxies > 0 { "no requests in the last 5 s\n".into() } else { text }
}

pub(super) fn draw(frame: &mut Frame<'_>, board: &Board) {
    let heights = [Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)];
    let [top, middle, bottom] = frame.area().layout(&Layout::vertical(heights));
    let measure = match board.measure {
        Measure::Time => "node time",
        Measure::Requests => "requests",
        Measure::Bytes => "bytes",
    };
    let about = format!("  proxies: {}  last 5 s, by {measure}", board.snapshot.proxies);
    let silent: Vec<_> =
        board.snapshot.unanswered.iter().map(|one| format!("{} ({})", one.admin, one.error)).collect();
    let silent = if silent.is_empty() {
        Span::default()
    } else {
        format!("no answer from {}", silent.join(", ")).red()
    };
    frame.render_widget(
        Text::from(vec![Line::from(vec!["cql-throttle top".bold(), about.into()]), silent.into()]),
        top,
    );
    frame.render_widget("q quit   s sort   k keys   1-5 one ranking   0 all".dim(), bottom);

    let shown = board.shown();
    if shown.is_empty() && board.snapshot.proxies > 0 {
        frame.render_widget("No requests in the last 5 s.", middle);
    }
    let needs: Vec<_> =
        shown.iter().map(|(.., rows)| u16::try_from(rows.len() + 2).unwrap_or(u16::MAX)).collect();
    // The longest rankings are cut to one length, the greatest at which all fit.
    let fits =
        |most: &u16| needs.iter().map(|need| u32::from(*need.min(most))).sum::<u32>() <= middle.height.into();
    let most = (2..=middle.height).rev().find(fits).unwrap_or(2);
    let areas = Layout::vertical(needs.iter().map(|need| Constraint::Length(most.min(*need)))).split(middle);
    let trend_width = if middle.width < WIDE { 0 } else { u16::try_from(TREND).unwrap_or(0) };
    for ((ranking, title, rows), area) in shown.into_iter().zip(areas.iter()) {
        let right = |text: String| Cell::new(Line::from(text).right_aligned());
        let names = NUMBERS.map(|(name, _)| right(name.into()));
        let heading = Row::new(
            [format!("{} {title}", ranking + 1).into()].into_iter().chain(names).chain(["TREND".into()]),
        );
        let rows = rows.iter().take(usize::from(most) - 2).map(|row| {
            let [id, numbers @ .., what] = cells(row, all_time(board), board.keys);
            let id = if row.refused > 0.0 { id.yellow() } else { id.into() };
            let rest = [sparkline(&board.trend(ranking, row)).cyan().into(), what.into()];
            Row::new([id.into()].into_iter().chain(numbers.map(right)).chain(rest))
        });
        let widths = [16].into_iter().chain(NUMBERS.map(|(_, width)| width)).chain([trend_width]);
        let widths = widths.map(Constraint::Length).chain([Constraint::Fill(1)]);
        frame.render_widget(Table::new(rows, widths).header(heading.reversed()), *area);
    }
}
