//! A parsed TOML document, and the [`Deserializer`] that hands it to the types in [`super::file`].
//!
//! Every declared key is handed over, written or not, as an [`Item`] that knows its location. So an error can give its
//! line whenever it is found, which TOML's own deserializer cannot do for flattened tables or missing keys.

use std::{fmt, path::Path};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{
        self, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    ConfigError, Result,
    schema::{Shape, TOP},
    variables,
};

/// The flags of `run` that stand in for a file, each after its key.
pub(super) const FLAGS: [(&str, &str); 5] = [
    ("cassandra.nodes", "--node"),
    ("listen", "--listen"),
    ("cassandra.topology", "--topology"),
    ("global.rate", "--rate"),
    ("admin.listen", "--admin"),
];

/// Where a key is, or would go.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Location {
    /// `None` if the settings came from flags.
    file: Option<String>,
    /// For a key that was left out, the line of its table.
    pub line: Option<usize>,
    pub path: String,
}

impl Location {
    pub(super) fn error(&self, problem: impl fmt::Display) -> ConfigError {
        ConfigError::new(self, problem)
    }

    pub(super) fn folder(&self) -> &Path {
        self.file.as_ref().and_then(|file| Path::new(file).parent()).unwrap_or(Path::new(""))
    }

    /// How to give the key this value: as a flag, or as a line of its table.
    pub(super) fn how_to_set(&self, value: &str) -> String {
        match (&self.file, self.path.rsplit_once('.')) {
            (None, _) => format!("{self} {value}"),
            (Some(_), Some((table, key))) => format!("{key} = {value:?} under [{table}]"),
            (Some(_), None) => format!("{} = {value:?}", self.path),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.as_str();
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: {path}"),
            (Some(file), None) => write!(f, "{file}: {path}"),
            (None, _) => {
                f.write_str(FLAGS.iter().find(|(key, _)| *key == path).map_or(path, |found| found.1))
            }
        }
    }
}

/// The value of one key, or one item of its list.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Item {
    pub location: Location,
    /// `None` if the key was left out.
    pub value: Option<Written>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) enum Written {
    Text(String),
    /// Text whose variables have been replaced.
    Expanded(String),
    Number(String),
    Boolean(bool),
    Date(String),
    List(Vec<Item>),
    Table,
}

impl Item {
    pub(super) fn wrong_type(&self, form: &str) -> ConfigError {
        let found = match self.value {
            Some(Written::Text(_) | Written::Expanded(_)) => "text in quotes",
            Some(Written::Number(_)) => "a number",
            Some(Written::Boolean(_)) => "true or false",
            Some(Written::Date(_)) => "a date or time",
            Some(Written::List(_)) => "a list",
            Some(Written::Table) | None => "a table",
        };
        self.location.error(format!("{found} does not fit here; write {form}"))
    }

    /// Hands a single value to `parse` as text, whatever its TOML type, since `parse` knows best what to say about,
    /// for instance, a number that lacks its unit.
    pub(super) fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        use Written::{Boolean, Date, Expanded, Number, Text};
        let parsed = match &self.value {
            Some(Text(text) | Expanded(text) | Number(text) | Date(text)) => parse(text),
            Some(Boolean(flag)) => parse(&flag.to_string()),
            _ => return Err(self.wrong_type("a single value")),
        };
        parsed.map_err(|problem| self.location.error(problem))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    File(&'a str),
    /// A policy for many proxies, whose environments it must not read.
    Published(&'a str),
    Flags,
}

/// It holds only declared keys, and tables where tables belong.
pub(super) struct Document<'a> {
    origin: Origin<'a>,
    /// The offset of each line feed.
    line_ends: Vec<usize>,
    root: DeValue<'a>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(origin: Origin<'a>, text: &'a str) -> Result<Self> {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let mut document = Self { origin, line_ends, root: DeValue::Table(DeTable::new()) };
        let root = DeTable::parse(text).map_err(|error| document.syntax_error(text, &error))?;
        document.root = DeValue::Table(root.into_inner());
        document.top().check()?;
        Ok(document)
    }

    pub(super) fn top(&self) -> Node<'_> {
        Node { document: self, shape: &TOP, path: String::new(), offset: None, value: Some(&self.root) }
    }

    /// The keys of its top table.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.root.as_table().into_iter().flat_map(DeTable::keys).map(|key| key.get_ref().as_ref())
    }

    pub(super) fn allow_only(&self, allowed: &[&str], problem: &str) -> Result<()> {
        let Some(other) = self.keys().find(|key| !allowed.contains(key)) else { return Ok(()) };
        Err(self
            .top()
            .child(other)
            .location()
            .error(format!("{problem}; it may hold only {}", allowed.join(", "))))
    }

    fn location(&self, offset: Option<usize>, path: &str) -> Location {
        let file = match self.origin {
            Origin::File(name) | Origin::Published(name) => Some(name.into()),
            Origin::Flags => None,
        };
        let line = offset.map(|offset| 1 + self.line_ends.partition_point(|end| *end < offset));
        Location { file, line, path: path.into() }
    }

    /// Quotes the line, since a broken one has no key to name.
    fn syntax_error(&self, text: &str, error: &toml::de::Error) -> ConfigError {
        let location = self.location(error.span().map(|span| span.start), "not valid TOML");
        let line = location.line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default().trim();
        let mut problem = error.message().to_owned();
        if line.contains(['“', '”', '‘', '’']) {
            problem.push_str("; replace the curly quotes with straight ones (\")");
        } else if line.contains('\u{a0}') {
            problem.push_str("; replace the no-break space with a plain one");
        } else if line.starts_with("```") {
            problem.push_str("; remove the Markdown fences that were copied with the settings");
        }
        if !line.is_empty() {
            problem.push_str("\n    ");
            problem.extend(line.chars().take(120).map(|c| if c.is_control() { ' ' } else { c }));
        }
        location.error(problem)
    }
}

/// A key of the document, with what is declared about it.
#[derive(Clone)]
pub(super) struct Node<'a> {
    document: &'a Document<'a>,
    shape: &'static Shape,
    path: String,
    offset: Option<usize>,
    value: Option<&'a DeValue<'a>>,
}

impl<'a> Node<'a> {
    pub(super) fn child(&self, key: &str) -> Self {
        let value = self.value.and_then(|table| table.get(key));
        Self {
            document: self.document,
            shape: self.shape.child(key),
            path: if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) },
            offset: value.map(|value| value.span().start).or(self.offset),
            value: value.map(Spanned::get_ref),
        }
    }

    /// The items of its list.
    fn items(&self) -> impl Iterator<Item = Self> {
        self.value.and_then(DeValue::as_array).into_iter().flatten().map(|item| Self {
            shape: self.shape.table(),
            offset: Some(item.span().start),
            value: Some(item.get_ref()),
            ..self.clone()
        })
    }

    fn location(&self) -> Location {
        self.document.location(self.offset, &self.path)
    }

    fn check(&self) -> Result<()> {
        match self.value {
            _ if self.shape.table().keys.is_empty() => Ok(()),
            Some(DeValue::Array(items))
                if self.shape.is_repeated() && items.iter().all(|item| item.get_ref().is_table()) =>
            {
                self.items().try_for_each(|item| item.check())
            }
            Some(DeValue::Table(table)) if !self.shape.is_repeated() => table.keys().try_for_each(|key| {
                let child = self.child(&key.get_ref().escape_debug().to_string());
                if self.shape.has(key.get_ref()) {
                    return child.check();
                }
                let location = self.document.location(Some(key.span().start), &child.path);
                Err(location.error(self.shape.explain_unknown(key.get_ref())))
            }),
            _ => Err(self.item()?.wrong_type(&self.shape.how_to_write(&self.path))),
        }
    }

    fn item(&self) -> Result<Item> {
        let location = self.location();
        let Some(value) = self.value else { return Ok(Item { location, value: None }) };
        let has_environment = matches!(self.document.origin, Origin::File(_));
        let value = match value {
            DeValue::String(text) if has_environment && variables::has_any(text) => {
                Written::Expanded(variables::expand(text).map_err(|problem| location.error(problem))?)
            }
            DeValue::String(text) => Written::Text(text.to_string()),
            DeValue::Integer(number) => {
                let decimal = i128::from_str_radix(number.as_str(), number.radix());
                Written::Number(decimal.map_or(number.as_str().into(), |number| number.to_string()))
            }
            DeValue::Float(number) => Written::Number(number.as_str().into()),
            DeValue::Boolean(flag) => Written::Boolean(*flag),
            DeValue::Datetime(time) => Written::Date(time.to_string()),
            DeValue::Array(_) => {
                Written::List(self.items().map(|item| item.item()).collect::<Result<_, _>>()?)
            }
            DeValue::Table(_) => Written::Table,
        };
        Ok(Item { location, value: Some(value) })
    }
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.shape.is_repeated() {
            return visitor.visit_seq(SeqDeserializer::new(self.items()));
        }
        if self.shape.keys.is_empty() {
            return serde_json::json!(self.item()?).deserialize_any(visitor).map_err(de::Error::custom);
        }
        // A table's own location goes under the empty key, which no declaration has.
        let heading = ("", Self { shape: self.shape.child(""), ..self.clone() });
        let children = self.shape.keys.iter().map(|key| (key.as_str(), self.child(key)));
        visitor.visit_map(MapDeserializer::new(children.chain([heading])))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, ConfigError> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
