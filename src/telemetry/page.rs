//! The metrics of one scrape, and their text.

use indexmap::IndexMap;
use metrics::Key;
use metrics_exporter_prometheus::{
    LabelSet,
    formatting::{write_help_line, write_metric_line, write_type_line},
};

use super::histograms::Series;

type Labels<'a> = &'a [(&'static str, &'a str)];

/// Families of metrics, by name. Every name is written with `cql_throttle_` before it.
#[derive(Debug)]
pub struct Page(IndexMap<&'static str, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: &'static str,
    /// Prometheus rejects a series that is written twice.
    numbers: IndexMap<LabelSet, f64>,
    histograms: Vec<(LabelSet, Series)>,
}

fn label_set(labels: Labels<'_>) -> LabelSet {
    let labels = labels.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
    LabelSet::from_key_and_global(&Key::from_static_name(""), &labels)
}

impl Page {
    pub fn new() -> Self {
        let mut page = Self(IndexMap::new());
        page.gauge("build_info", "1, with the version.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        page
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: &'static str) -> &mut Family {
        self.0.entry(name).or_insert_with(|| Family {
            help,
            kind,
            numbers: IndexMap::new(),
            histograms: Vec::new(),
        })
    }

    /// Adds to the counter.
    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        value: impl Number,
    ) {
        *self.family(name, help, "counter").numbers.entry(label_set(labels)).or_default() += value.to_f64();
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, value: impl Number) {
        self.family(name, help, "gauge").numbers.insert(label_set(labels), value.to_f64());
    }

    pub(super) fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        series: Series,
    ) {
        self.family(name, help, "histogram").histograms.push((label_set(labels), series));
    }

    /// In Prometheus's text format.
    pub fn render(self) -> String {
        let mut text = String::new();
        for (name, family) in self.0 {
            let name = format!("cql_throttle_{name}");
            write_help_line(&mut text, &name, None, None, family.help);
            write_type_line(&mut text, &name, None, None, family.kind);
            let mut line = |suffix, labels: &LabelSet, bound: Option<f64>, value: f64| {
                let bound = bound.map(|bound| ("le", spell(bound)));
                write_metric_line(&mut text, &name, suffix, labels, bound, spell(value), None);
            };
            for (labels, value) in &family.numbers {
                line(None, labels, None, *value);
            }
            for (labels, series) in &family.histograms {
                for (bound, count) in series.buckets() {
                    line(Some("bucket"), labels, Some(bound), count.to_f64());
                }
                line(Some("sum"), labels, None, series.sum);
                line(Some("count"), labels, None, series.count.to_f64());
            }
            text.push('\n');
        }
        text
    }
}

fn spell(number: f64) -> String {
    if number == f64::INFINITY { "+Inf".into() } else { number.to_string() }
}

/// What a metric's value can be made from.
pub trait Number {
    fn to_f64(self) -> f64;
}

impl Number for f64 {
    fn to_f64(self) -> f64 {
        self
    }
}

impl Number for u64 {
    fn to_f64(self) -> f64 {
        self as f64
    }
}

impl Number for bool {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_is_written_once_with_its_type_and_each_series_once() {
        let mut page = Page(IndexMap::new());
        page.counter("paused_seconds_total", "Paused.", &[("tenant", "a\"} inf\n")], 0.25);
        page.gauge("node_window", "Window.", &[], f64::INFINITY);
        page.counter("paused_seconds_total", "Paused.", &[("tenant", "a\"} inf\n")], 1);
        let expected = r#"# HELP cql_throttle_paused_seconds_total Paused.
# TYPE cql_throttle_paused_seconds_total counter
cql_throttle_paused_seconds_total{tenant="a\"} inf\n"} 1.25

# HELP cql_throttle_node_window Window.
# TYPE cql_throttle_node_window gauge
cql_throttle_node_window +Inf

"#;
        assert_eq!(page.render(), expected);
    }

    #[test]
    fn a_histogram_counts_a_sample_in_every_bucket_that_holds_it() {
        let mut series = Series::default();
        series.add(7.0, 2);
        series.add(100.0, 1);
        let mut page = Page(IndexMap::new());
        page.histogram("h", "H.", &[("node", "n")], series);
        let expected = r#"cql_throttle_h_bucket{node="n",le="5"} 0
cql_throttle_h_bucket{node="n",le="10"} 2
cql_throttle_h_bucket{node="n",le="60"} 2
cql_throttle_h_bucket{node="n",le="+Inf"} 3
cql_throttle_h_sum{node="n"} 114
cql_throttle_h_count{node="n"} 3

"#;
        assert!(page.render().ends_with(expected));
    }
}
