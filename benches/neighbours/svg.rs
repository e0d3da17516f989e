//! What the images have in common.

pub fn begin((width, height): (f64, f64), left: f64, title: &str) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='13' fill='#222'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n"
    ) + &text(left, 24.0, "font-size='16' font-weight='bold'", title)
}

pub fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!("<text x='{x:.0}' y='{y:.0}' {style}>{words}</text>\n")
}
