//! The quiet tenant's latency over time, drawn in the terminal.

use testkit::rig::{row::Results, timeline::Timeline};

const COLUMNS: usize = 64;
const LINES_PER_POWER: i32 = 4;
const MARGIN: usize = 10;

pub fn draw(results: &Results) -> String {
    let timeline = Timeline::of(results, COLUMNS);
    let top = (timeline.powers.1 - timeline.powers.0) * LINES_PER_POWER;
    let line_of = |height: f64| (height * f64::from(top)).round() as i32;
    let mark = |line: i32, column: usize| {
        let is_here = |latencies: &[f64]| line_of(timeline.height(latencies[column])) == line;
        let time = timeline.middle_of(column);
        match (is_here(&timeline.direct), is_here(&timeline.proxied)) {
            (true, true) => '*',
            (true, false) => 'x',
            (false, true) => 'o',
            _ if timeline.floods.iter().any(|flood| flood.contains(&time)) => '░',
            _ => ' ',
        }
    };
    let mut text =
        format!("The slowest quiet read of each {} ms, in the median round:\n\n", timeline.step.as_millis());
    for line in (0..=top).rev() {
        let label = timeline.ticks().find(|(height, _)| line_of(*height) == line).map(|(_, label)| label);
        let marks: String = (0..COLUMNS).map(|column| mark(line, column)).collect();
        text += &format!("{:>MARGIN$} |{}\n", label.unwrap_or_default(), marks.trim_end());
    }
    let end = format!("{} s", timeline.length.as_secs_f64());
    text += &format!("{:MARGIN$} +{}\n", "", "-".repeat(COLUMNS));
    text += &format!("{:MARGIN$} 0{end:>COLUMNS$}\n", "");
    text + &format!("{:MARGIN$}  x direct    o through the proxy    * both    ░ the flood sends\n", "")
}
