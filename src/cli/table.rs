//! Text for a terminal.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets::NOTHING};

/// What a proxy sent, with nothing that a terminal would act on.
pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Aligned columns. `is_number` picks, by index, those that are aligned to the right.
pub(super) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    is_number: impl Fn(usize) -> bool,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(heading);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if is_number(column.index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

pub(super) fn rate(per_second: f64) -> String {
    format!("{per_second:.*}", usize::from(per_second > 0.0 && per_second < 10.0))
}

pub(super) fn millis(value: Option<f64>) -> String {
    value.map_or("-".into(), |millis| format!("{millis:.*} ms", usize::from(millis < 100.0)))
}

pub(super) fn node_time(seconds: f64) -> String {
    format!("{seconds:.*} s", if seconds < 100.0 { 2 } else { 0 })
}

pub(super) fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(f64::MIN_POSITIVE))
}

pub(super) fn span(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_their_width_on_a_terminal() {
        let rows = [["東京", "5", ""], ["a\x1b", "1000", "down"]].map(|row| row.map(String::from));
        let text = table(["T", "N", ""], rows, |column| column == 1);
        assert_eq!(text, "T        N\n東京     5\na     1000  down\n");
    }
}
