//! The JSON Schema of the file, and what is read from it: which keys each table takes, and what to say of any other.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde::Deserialize;
use serde_json::Value;

use super::file::File;

/// The Jaro-Winkler similarity that a slip or two keeps, and that different words do not reach.
const SIMILAR: f64 = 0.88;

pub(super) fn generate() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<File>()
}

/// Finishes the schema of a table. Any key may be left out, and no other may be added.
pub(super) fn table(schema: &mut Schema) {
    // Only this list has the keys in the order of their declaration.
    let keys = schema.remove("required").unwrap_or_default();
    schema.insert("x-keys".into(), keys);
    schema.insert("additionalProperties".into(), false.into());
}

/// Marks a key or a table that is read only at the start.
pub(super) fn needs_restart(schema: &mut Schema) {
    schema.insert("x-needs-restart".into(), true.into());
    if let Some(Value::String(description)) = schema.get_mut("description") {
        description.push_str(" A change needs a restart.");
    }
}

/// The schema of a table that takes only these of the keys of `T`.
pub(super) fn keep_keys<T: JsonSchema>(generator: &mut SchemaGenerator, keys: &[&str]) -> Schema {
    let mut schema = T::json_schema(generator);
    schema.insert("required".into(), keys.into());
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|key, _| keys.contains(&key.as_str()));
    }
    schema
}

/// What the schema says about the structure of a key.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Shape {
    /// Empty unless it is a table.
    #[serde(rename = "x-keys")]
    pub keys: Vec<String>,
    properties: BTreeMap<String, Shape>,
    /// The table of which it is a list.
    items: Option<Box<Shape>>,
    /// An example of a table that is usually written in braces.
    #[serde(rename = "x-inline")]
    inline: Option<String>,
    #[serde(rename = "x-needs-restart")]
    needs_restart: bool,
}

pub(super) static TOP: LazyLock<Shape> =
    LazyLock::new(|| Shape::deserialize(generate().as_value()).unwrap_or_default());

impl Shape {
    pub(super) fn has(&self, key: &str) -> bool {
        self.properties.contains_key(key)
    }

    /// For a key that is not declared, the shape of a single value.
    pub(super) fn child(&self, key: &str) -> &Self {
        static SINGLE: LazyLock<Shape> = LazyLock::new(Shape::default);
        self.properties.get(key).unwrap_or(&SINGLE)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.keys.iter().map(|key| (key.as_str(), self.child(key)))
    }

    pub(super) fn is_repeated(&self) -> bool {
        self.items.is_some()
    }

    /// Itself, or the table of which it is a list.
    pub(super) fn table(&self) -> &Self {
        self.items.as_deref().unwrap_or(self)
    }

    /// The paths of the keys below it that need a restart, and then those of such tables.
    pub(super) fn restart_paths(&self) -> Vec<String> {
        let mut keys = Vec::new();
        let mut tables = Vec::new();
        for (key, shape) in self.children() {
            match (shape.needs_restart, shape.keys.is_empty()) {
                (true, true) => keys.push(key.into()),
                (true, false) => tables.push(key.into()),
                (false, _) => keys.extend(shape.restart_paths().iter().map(|path| format!("{key}.{path}"))),
            }
        }
        [keys, tables].concat()
    }

    pub(super) fn how_to_write(&self, path: &str) -> String {
        match &self.inline {
            Some(example) => example.clone(),
            None if self.is_repeated() => format!("[[{path}]], with double brackets, above each entry"),
            None => format!("a heading, [{path}], with keys below it"),
        }
    }

    /// The problem with a key that this table does not take, and the likeliest fix.
    pub(super) fn explain_unknown(&self, key: &str) -> String {
        if key.ends_with("_password") && self.has(&format!("{key}_env")) {
            return format!("no password goes in this file; say where it is, in {key}_file or {key}_env");
        }
        if key == "truststore" && self.has("client_truststore") {
            return "unknown key; did you mean `client_truststore`, which requires clients' certificates?"
                .into();
        }
        let near = closest(key, self.keys.iter().map(String::as_str));
        // A missing plural is likelier than a key from elsewhere.
        let lacks_plural = near.and_then(|near| near.strip_suffix('s')) == Some(key);
        if !lacks_plural && let Some(places) = places_of(key) {
            return format!("this key does not go here; did you mean to put it {places}?");
        }
        if let Some(near) = near {
            return format!("unknown key; did you mean `{near}`?");
        }
        let all_keys = sections().into_iter().flat_map(|(_, shape)| &shape.keys).map(String::as_str);
        if let Some(near) = closest(key, all_keys.filter(|known| known.len() > 3))
            && let Some(places) = places_of(near)
        {
            return format!("unknown key; did you mean `{near}`, {places}?");
        }
        format!("unknown key; remove it, or use one of: {}", self.keys.join(", "))
    }
}

/// The tables in which a misplaced key is looked for, each with where its keys go, as said to the user.
pub(super) fn sections() -> Vec<(String, &'static Shape)> {
    let mut sections = vec![("at the top of the file, above the first [heading]".to_owned(), &*TOP)];
    for (key, shape) in TOP.children() {
        let place = if shape.is_repeated() { format!("under [[{key}]]") } else { format!("under [{key}]") };
        sections.push((place, shape.table()));
    }
    for (outer, table) in TOP.children() {
        for (key, shape) in table.table().children() {
            // An inner table that only repeats the keys of others would make suggestions long.
            if shape.keys.iter().any(|key| sections.iter().all(|(_, other)| !other.has(key))) {
                let place = match shape.inline {
                    Some(_) => format!("in a {}'s {key} = {{ ... }}", outer.trim_end_matches('s')),
                    None => format!("under [{outer}.{key}]"),
                };
                sections.push((place, shape));
            }
        }
    }
    sections
}

fn places_of(key: &str) -> Option<String> {
    let having = sections().into_iter().filter(|(_, shape)| shape.has(key));
    having.map(|(place, _)| place).reduce(|all, place| format!("{all} or {place}"))
}

/// The known word that `typed` is likeliest to be a misspelling of.
pub(super) fn closest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .map(|word| (word, strsim::jaro_winkler(&typed, word)))
        .filter(|(word, score)| *score >= SIMILAR || strsim::damerau_levenshtein(&typed, word) <= 1)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(word, _)| word)
}
