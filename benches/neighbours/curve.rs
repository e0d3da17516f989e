//! How latency trades against throughput for fixed windows, and where the adaptive one sits, as an SVG image.

use testkit::rig::{rounds::Rounds, row::Results};

use crate::svg::{begin, text};

const COLUMNS: usize = 3;
const PANEL: (f64, f64) = (290.0, 250.0);
const PLOT: (f64, f64) = (220.0, 170.0);
const LEFT: f64 = 52.0;
const TOP: f64 = 90.0;

/// The ends of the axes. That of latency is logarithmic, from 1.
const PERCENT: (f64, f64) = (20.0, 110.0);
const MOST_TIMES: f64 = 100.0;

pub fn draw(rows: &[Results]) -> String {
    let rows: Vec<_> = rows.iter().filter(|results| !results.row.fixed_windows.is_empty()).collect();
    let size = (PANEL.0 * COLUMNS as f64, TOP + PANEL.1 * rows.len().div_ceil(COLUMNS) as f64 - 40.0);
    let mut svg = begin(size, LEFT, "How many times lower the quiet p99 is, against what the flood keeps");
    svg += &text(
        LEFT,
        46.0,
        "fill='#666'",
        "Grey: fixed windows, with their sizes. Blue: the default. Green: the target.",
    );
    for (at, results) in rows.into_iter().enumerate() {
        let (x, y) = (LEFT + PANEL.0 * (at % COLUMNS) as f64, TOP + PANEL.1 * (at / COLUMNS) as f64);
        svg += &format!("<g transform='translate({x} {y})'>\n{}</g>\n", panel(results));
    }
    svg + "</svg>\n"
}

fn panel(results: &Results) -> String {
    let (row, (width, height)) = (results.row, PLOT);
    let x = |percent: f64| width * ((percent - PERCENT.0) / (PERCENT.1 - PERCENT.0)).clamp(0.0, 1.0);
    let y = |times: f64| height * (1.0 - times.log(MOST_TIMES).clamp(0.0, 1.0));
    let place = |route: &Rounds| (x(results.percent_kept(route)), y(results.times_lower(route)));

    let mut svg = text(-30.0, -14.0, "font-size='12'", row.title);
    let (left, bottom) = (x(row.percent_kept), y(row.times_lower));
    svg += &format!("<path d='M{left:.1} 0H{width}V{bottom:.1}H{left:.1}Z' fill='#dff2e8'/>\n");
    for times in [1.0, 3.0, 10.0, 30.0, 100.0] {
        svg += &format!("<path d='M0 {:.1}H{width}' stroke='#ccc'/>\n", y(times));
        svg += &text(-6.0, y(times) + 4.0, "text-anchor='end'", &times.to_string());
    }
    for percent in [25.0, 50.0, 75.0, 100.0] {
        svg += &text(x(percent), height + 18.0, "text-anchor='middle'", &format!("{percent}%"));
    }
    let fixed = results.proxied[results.proxied.len() - row.fixed_windows.len()..].iter().map(place);
    let points: Vec<_> = fixed.clone().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    svg += &format!("<polyline points='{}' fill='none' stroke='#777'/>\n", points.join(" "));
    for ((x, y), size) in fixed.zip(row.fixed_windows) {
        svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='#777'/>\n");
        svg += &text(x - 5.0, y + 13.0, "text-anchor='end' font-size='11' fill='#666'", &size.to_string());
    }
    let (x, y) = place(&results.proxied[0]);
    svg + &format!("<circle cx='{x:.1}' cy='{y:.1}' r='5' fill='#0072b2'/>\n")
}
