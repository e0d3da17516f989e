//! Lays out the settings as the manual writes them. Every tenant is in full, so nothing depends on inheritance.

use std::fmt::Write;

use serde::de::Error;
use toml::{Table, Value};

use super::{ConfigError, Result, file::File};

pub(super) fn to_string(file: &File) -> Result<String> {
    let mut text = String::new();
    write_table(&mut text, "", &Table::try_from(file).map_err(ConfigError::custom)?);
    Ok(text)
}

/// `prefix` is the table's path, with a dot after it.
fn write_table(text: &mut String, prefix: &str, table: &Table) {
    let mut below = String::new();
    for (key, value) in table {
        match value {
            // Other inner tables are short, and go in braces.
            Value::Table(inner) if prefix.is_empty() || key == "tls" => {
                _ = writeln!(below, "\n[{prefix}{key}]");
                write_table(&mut below, &format!("{prefix}{key}."), inner);
            }
            Value::Array(entries) if entries.iter().all(Value::is_table) => {
                for entry in entries.iter().filter_map(Value::as_table) {
                    _ = writeln!(below, "\n[[{key}]]");
                    write_table(&mut below, &format!("{key}."), entry);
                }
            }
            _ => _ = writeln!(text, "{key} = {value}"),
        }
    }
    text.push_str(&below);
}
