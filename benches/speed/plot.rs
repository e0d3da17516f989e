//! The CPU for a request as an SVG image: a group of bars for each workload, as multiples of HAProxy's.

use parking_lot::Mutex;

/// A route's name, its CPU over HAProxy's, and its microseconds.
pub type Bar = (&'static str, f64, f64);

pub static GROUPS: Mutex<Vec<(&'static str, Vec<Bar>)>> = Mutex::new(Vec::new());

pub fn draw() -> String {
    let groups = GROUPS.lock();
    let most = groups.iter().flat_map(|(_, bars)| bars).map(|(_, ratio, _)| *ratio).fold(1.0, f64::max);
    let (mut body, mut y) = (String::new(), 30);
    for (title, bars) in groups.iter() {
        y += 24;
        body += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        y += 8;
        for (name, ratio, micros) in bars {
            let (width, colour) =
                (440.0 * ratio / most, if *name == "cql-throttle" { "#0072b2" } else { "#8c8c8c" });
            let (line, end) = (y + 14, 126.0 + width);
            body += &format!(
                "<text x='112' y='{line}' text-anchor='end'>{name}</text>\
                 <rect x='120' y='{y}' width='{width:.1}' height='18' fill='{colour}'/>\
                 <text x='{end:.0}' y='{line}'>{ratio:.2} ({micros:.2} µs)</text>\n"
            );
            y += 20;
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 {}' font-family='sans-serif' font-size='13' fill='#222'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='12' y='22' font-size='15' font-weight='bold'>CPU for a request, over HAProxy's</text>\n{body}</svg>\n",
        y + 12
    )
}
