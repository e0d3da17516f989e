//! The floods' results as an SVG image: two panels of bars, with a group for each flood.

use testkit::rig::thousands;

use crate::floods::{DIRECT, LIMITER, Row};

const WIDTH: f64 = 880.0;
const TOP: f64 = 44.0;
const BAR: f64 = 18.0;
const GROUP: f64 = 88.0;
/// Where each panel's bars begin, and how long they may be.
const PANELS: [(f64, f64); 2] = [(160.0, 350.0), (600.0, 220.0)];

pub fn draw(rows: &[Row]) -> String {
    let p99 = |outcome: &crate::Outcome| outcome.quiet.latency(0.99).as_secs_f64() * 1e3;
    let all = || {
        rows.iter()
            .flat_map(|row| row.routes.iter().map(move |(_, outcome)| (p99(outcome), row.ratios(outcome).1)))
    };
    let most =
        all().fold([1.0, 100.0], |[latency, kept]: [f64; 2], one| [latency.max(one.0), kept.max(one.1)]);
    let height = TOP + GROUP * rows.len() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='13' fill='#222'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n"
    );
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!("<text x='{x:.0}' y='{y:.0}'{style}>{words}</text>\n")
    };
    for ((x, _), title) in PANELS.into_iter().zip(["The quiet tenant's p99", "What the flood keeps"]) {
        svg += &text(x, 22.0, " font-size='15' font-weight='bold'", title);
    }
    for (group, row) in rows.iter().enumerate() {
        let top = TOP + GROUP * group as f64;
        svg += &text(12.0, top + 6.0, " font-weight='bold'", row.flood.title);
        for (at, (way, outcome)) in row.routes.iter().enumerate() {
            let (y, kept) = (top + 14.0 + (BAR + 2.0) * at as f64, row.ratios(outcome).1);
            let colour = match *way {
                DIRECT => "#8c8c8c",
                LIMITER => "#e69f00",
                _ => "#0072b2",
            };
            svg += &text(PANELS[0].0 - 8.0, y + 14.0, " text-anchor='end'", way);
            let bars =
                [(p99(outcome), format!("{} ms", thousands(p99(outcome)))), (kept, format!("{kept}%"))];
            for (((x, length), most), (value, label)) in PANELS.into_iter().zip(most).zip(bars) {
                let width = length * value / most;
                svg +=
                    &format!("<rect x='{x}' y='{y}' width='{width:.1}' height='{BAR}' fill='{colour}'/>\n");
                svg += &text(x + width + 6.0, y + 14.0, "", &label);
            }
        }
    }
    svg + "</svg>\n"
}
