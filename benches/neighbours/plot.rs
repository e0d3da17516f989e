//! The quiet tenant's latency over time as an SVG image, with the flood's periods shaded.

use std::time::Duration;

use testkit::rig::{row::Results, timeline::Timeline};

use crate::svg::{begin, text};

const SIZE: (f64, f64) = (880.0, 400.0);
const LEFT: f64 = 88.0;
const RIGHT: f64 = 860.0;
const TOP: f64 = 84.0;
const BOTTOM: f64 = 346.0;
const STEPS: usize = 160;

pub fn draw(results: &Results) -> String {
    let timeline = Timeline::of(results, STEPS);
    let x = |time: Duration| LEFT + (RIGHT - LEFT) * time.div_duration_f64(timeline.length);
    let y = |height: f64| BOTTOM - (BOTTOM - TOP) * height;
    let mut svg = begin(SIZE, LEFT, "A quiet tenant's latency as a flood starts and stops");
    for flood in &timeline.floods {
        let (from, to) = (x(flood.start), x(flood.end));
        svg += &format!(
            "<rect x='{from:.1}' y='{TOP}' width='{:.1}' height='{}' fill='#eee'/>\n",
            to - from,
            BOTTOM - TOP
        );
        svg += &text(from.midpoint(to), TOP - 6.0, "text-anchor='middle' fill='#666'", "flood");
    }
    for (height, label) in timeline.ticks() {
        svg += &format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#ccc'/>\n", y(height));
        svg += &text(LEFT - 8.0, y(height) + 4.0, "text-anchor='end'", &label);
    }
    let seconds = timeline.length.as_secs();
    for second in (0..=seconds).step_by(seconds.div_ceil(16) as usize) {
        svg += &text(
            x(Duration::from_secs(second)),
            BOTTOM + 18.0,
            "text-anchor='middle'",
            &format!("{second} s"),
        );
    }

    let route = &results.proxied[0];
    let (lower, kept) = (results.times_lower(route), results.percent_kept(route));
    let proxied = format!(
        "through cql-throttle: p99 {lower} times lower, and the flood keeps {kept}% of its throughput"
    );
    let lines = [
        (&timeline.direct, "#d55e00", LEFT, "direct"),
        (&timeline.proxied, "#0072b2", LEFT + 100.0, &proxied),
    ];
    for (latencies, colour, key, label) in lines {
        let middles = (0..).map(|step| timeline.middle_of(step));
        let point =
            |(time, latency): (Duration, &f64)| format!("{:.1},{:.1}", x(time), y(timeline.height(*latency)));
        let points = middles.zip(latencies).map(point).collect::<Vec<_>>().join(" ");
        let stroke = format!("fill='none' stroke='{colour}' stroke-width='2' stroke-linejoin='round'");
        svg += &format!("<polyline points='{points}' {stroke}/>\n<path d='M{key} 46h24' {stroke}/>\n");
        svg += &text(key + 30.0, 50.0, "", label);
    }
    let note = format!(
        "{}. Each point is the slowest read of {} ms, in the median round of {}.",
        results.row.title,
        timeline.step.as_millis(),
        route.outcomes.len()
    );
    svg + &text(LEFT, SIZE.1 - 12.0, "fill='#666'", &note) + "</svg>\n"
}
