//! Text for a terminal.

use std::time::Duration;

/// What a proxy sent, with nothing that a terminal would act on.
pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Aligned columns. Those that `is_number` says so of are aligned to the right.
pub(super) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    is_number: impl Fn(usize) -> bool,
) -> String {
    let rows: Vec<_> =
        [heading.map(Into::into)].into_iter().chain(rows).map(|row| row.map(|cell| plain(&cell))).collect();
    let mut widths = [0; N];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line = |row: &[String; N]| {
        let cell = |(at, (text, width))| {
            if is_number(at) { format!("{text:>width$}  ") } else { format!("{text:width$}  ") }
        };
        row.iter().zip(widths).enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub(super) fn rate(per_second: f64) -> String {
    format!("{per_second:.*}", usize::from(per_second > 0.0 && per_second < 10.0))
}

pub(super) fn millis(value: Option<f64>) -> String {
    value.map_or("-".into(), |millis| format!("{millis:.*} ms", usize::from(millis < 100.0)))
}

pub(super) fn span(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}
