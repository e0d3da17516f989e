//! A build of the proxy with its settings: the one that is judged, or one to compare with it.

use std::{
    io,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;
use toml::{Table, Value};

use super::proxy::Proxy;
use crate::process::chosen_binary;

#[derive(Clone)]
pub struct Variant {
    pub name: String,
    /// Whether a target that it misses fails the benchmark.
    pub is_judged: bool,
    binary: PathBuf,
    settings: Table,
}

impl Variant {
    /// `built` is the binary that Cargo built, and each of `settings` is TOML.
    pub fn judged(built: &str, settings: &[String]) -> io::Result<Self> {
        let binary = chosen_binary(built);
        let mut variant = Self { name: "proxy".to_owned(), is_judged: true, binary, settings: Table::new() };
        for text in settings {
            overlay(&mut variant.settings, parse(text)?);
        }
        Ok(variant)
    }

    pub fn with_settings(&self, text: &str) -> io::Result<Self> {
        let mut other = Self { name: text.replace('\n', "; "), is_judged: false, ..self.clone() };
        overlay(&mut other.settings, parse(text)?);
        Ok(other)
    }

    pub fn with_fixed_window(&self, size: u32) -> io::Result<Self> {
        let fixed =
            self.with_settings(&format!("adaptive.enabled = false\ndefaults.max_in_flight = {size}"))?;
        Ok(Self { name: format!("fixed at {size}"), ..fixed })
    }

    pub fn with_binary(&self, binary: &Path) -> Self {
        Self { name: binary.display().to_string(), is_judged: false, binary: binary.into(), ..self.clone() }
    }

    /// `needed` is the TOML that the benchmark's row depends on, and so overrides the variant's own.
    pub fn start(&self, node: &str, needed: &str, cancel: &CancellationToken) -> io::Result<Proxy> {
        let mut settings = self.settings.clone();
        overlay(&mut settings, parse(needed)?);
        Proxy::start(&self.binary, node, settings, cancel)
    }
}

pub fn topology(name: &str) -> String {
    format!("cassandra.topology = '{name}'")
}

fn parse(text: &str) -> io::Result<Table> {
    text.parse().map_err(|error| io::Error::other(format!("the proxy's settings are no TOML: {error}")))
}

fn overlay(below: &mut Table, above: Table) {
    for (key, value) in above {
        match (below.get_mut(&key), value) {
            (Some(Value::Table(below)), Value::Table(above)) => overlay(below, above),
            (_, value) => _ = below.insert(key, value),
        }
    }
}
