//! One scrape of `/metrics`.

use std::collections::{BTreeMap, BTreeSet};

pub type Labels<'a> = &'a [(&'a str, &'a str)];

pub struct Metrics(Vec<Sample>);

struct Sample {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

impl Metrics {
    /// Panics on a line that is not a sample of ours, so a label value cannot break out unnoticed.
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self(lines.map(|line| Sample::parse(line).unwrap_or_else(|| panic!("bad sample: {line}"))).collect())
    }

    /// The sum of the series that have these labels; `None` if there is none. `name` lacks the common prefix.
    pub fn get(&self, name: &str, labels: Labels) -> Option<f64> {
        let fits = |sample: &&Sample| {
            sample.name == name
                && labels.iter().all(|(key, value)| sample.labels.get(*key).is_some_and(|seen| seen == value))
        };
        self.0.iter().filter(fits).map(|sample| sample.value).reduce(|a, b| a + b)
    }

    /// The values that `label` takes on the series of `name` that are not zero.
    pub fn label_values(&self, name: &str, label: &str) -> BTreeSet<String> {
        let samples = self.0.iter().filter(|sample| sample.name == name && sample.value != 0.0);
        samples.map(|sample| sample.labels[label].clone()).collect()
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.strip_prefix("cql_throttle_")?.rsplit_once(' ')?;
        let (name, labels) = match series.split_once('{') {
            Some((name, labels)) => (name, labels.strip_suffix("\"}")?.split("\",").collect()),
            None => (series, vec![]),
        };
        let label = |pair: &str| pair.split_once("=\"").map(|(key, value)| (key.into(), value.into()));
        let labels = labels.into_iter().map(label).collect::<Option<_>>()?;
        Some(Self { name: name.into(), labels, value: value.parse().ok()? })
    }
}
