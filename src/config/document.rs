//! A parsed TOML document whose tables and values know where they were written.

use std::{
    borrow::Cow,
    num::NonZeroU64,
    path::{self, Path, PathBuf},
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    ConfigError, Flags,
    keys::{self, Section},
    units, variables,
};

/// Where the settings came from, which decides how an error names its place.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    File {
        name: &'a str,
        text: &'a str,
    },
    /// A policy for many proxies, whose environments it must not read.
    Published {
        name: &'a str,
        text: &'a str,
    },
    Flags,
}

impl Source<'_> {
    /// The line, counted from 1, of the byte at `offset`.
    fn line(self, offset: usize) -> usize {
        match self {
            Self::File { text, .. } | Self::Published { text, .. } => {
                1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
            }
            Self::Flags => 1,
        }
    }

    fn error(self, offset: Option<usize>, path: &str, problem: impl Into<String>) -> ConfigError {
        let place = match (self, offset) {
            (Self::File { name, .. } | Self::Published { name, .. }, Some(offset)) => {
                format!("{name}:{}: {path}", self.line(offset))
            }
            (Self::File { name, .. } | Self::Published { name, .. }, None) => format!("{name}: {path}"),
            (Self::Flags, _) => flag_for(path).to_owned(),
        };
        ConfigError::new(place, problem)
    }

    /// Parses its text, and hands the top table to `read`.
    pub(super) fn read<T>(
        self,
        read: impl FnOnce(&Table<'_>) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        let (Self::File { text, .. } | Self::Published { text, .. }) = self else {
            return read(&Table::top(self, &DeTable::new())?);
        };
        let document = DeTable::parse(text).map_err(|error| self.syntax_error(&error))?;
        read(&Table::top(self, document.get_ref())?)
    }

    /// Quotes the line, since a broken one has no key to name.
    fn syntax_error(self, error: &toml::de::Error) -> ConfigError {
        let offset = error.span().map(|span| span.start);
        let line = match (self, offset) {
            (Self::File { text, .. } | Self::Published { text, .. }, Some(offset)) => {
                text.lines().nth(self.line(offset) - 1)
            }
            _ => None,
        };
        let line = line.unwrap_or_default().trim();
        let mut problem = error.message().to_owned();
        if line.contains(['“', '”', '‘', '’']) {
            problem.push_str("; replace the curly quotes with straight ones (\")");
        } else if line.contains('\u{a0}') {
            problem.push_str("; replace the no-break space with a plain one");
        }
        if !line.is_empty() {
            problem.push_str("\n    ");
            problem.extend(line.chars().take(120).map(|c| if c.is_control() { ' ' } else { c }));
        }
        self.error(offset, "not valid TOML", problem)
    }
}

fn flag_for(path: &str) -> &str {
    match path {
        "listen" => "--listen",
        "cassandra.nodes" => "--node",
        "cassandra.topology" => "--topology",
        "global.rate" => "--rate",
        "admin.listen" => "--admin",
        other => other,
    }
}

/// The document that says what the flags say.
pub(super) fn of_flags(flags: &Flags) -> DeTable<'_> {
    fn nowhere<T>(value: T) -> Spanned<T> {
        Spanned::new(0..0, value)
    }
    fn string(text: &str) -> DeValue<'_> {
        DeValue::String(text.into())
    }
    fn table<'a, const N: usize>(entries: [(&'a str, Option<DeValue<'a>>); N]) -> DeTable<'a> {
        entries.into_iter().filter_map(|(key, value)| Some((nowhere(key.into()), nowhere(value?)))).collect()
    }
    let nodes = (!flags.nodes.is_empty())
        .then(|| DeValue::Array(flags.nodes.iter().map(|node| nowhere(string(node))).collect()));
    let cassandra = table([("nodes", nodes), ("topology", flags.topology.as_deref().map(string))]);
    table([
        ("listen", flags.listen.as_deref().map(string)),
        ("cassandra", Some(DeValue::Table(cassandra))),
        ("global", Some(DeValue::Table(table([("rate", flags.rate.as_deref().map(string))])))),
        ("admin", Some(DeValue::Table(table([("listen", flags.admin.as_deref().map(string))])))),
    ])
}

/// A table that holds only keys that its section takes. One that was left out reads as empty.
pub(super) struct Table<'a> {
    source: Source<'a>,
    section: &'static Section,
    offset: Option<usize>,
    entries: Option<&'a DeTable<'a>>,
}

impl<'a> Table<'a> {
    /// Checks the keys of every section at once, so that a misplaced key is not reported as missing.
    pub(super) fn top(source: Source<'a>, entries: &'a DeTable<'a>) -> Result<Self, ConfigError> {
        let top = Self { source, section: &keys::TOP, offset: None, entries: Some(entries) }.checked()?;
        for section in keys::SECTIONS {
            if [keys::TENANTS.path, keys::RULES.path].contains(&section.path) {
                top.repeated(section)?;
            } else if keys::TOP.has(section.path) {
                top.section(section)?;
            }
        }
        Ok(top)
    }

    fn checked(self) -> Result<Self, ConfigError> {
        let unknown =
            self.entries.into_iter().flat_map(DeTable::keys).filter(|key| !self.section.has(key.get_ref()));
        match unknown.min_by_key(|key| key.span().start) {
            None => Ok(self),
            Some(key) => Err(self.source.error(
                Some(key.span().start),
                &self.section.path_of(&key.get_ref().escape_debug().to_string()),
                self.section.explain_unknown(key.get_ref()),
            )),
        }
    }

    /// Refuses the keys that are not `allowed`.
    pub(super) fn allow_only(&self, allowed: &[&str], problem: &str) -> Result<(), ConfigError> {
        let other = self.section.keys().find(|key| !allowed.contains(key) && self.get(key).is_some());
        other.map_or(Ok(()), |key| {
            Err(self.error(key, format!("{problem}; it may hold only {}", allowed.join(", "))))
        })
    }

    /// Whether its heading is in the file.
    pub(super) fn is_written(&self) -> bool {
        self.entries.is_some()
    }

    pub(super) fn get(&self, key: &'static str) -> Option<Entry<'a>> {
        let value = self.entries?.get(key)?;
        Some(Entry { source: self.source, section: self.section, key, value })
    }

    /// The `[section]` in this table.
    pub(super) fn section(&self, section: &'static Section) -> Result<Self, ConfigError> {
        match section.path.rsplit('.').next().and_then(|key| self.get(key)) {
            Some(entry) => {
                entry.table(section, &format!("a heading, [{}], with keys below it", section.path))
            }
            None => Ok(Self { source: self.source, section, offset: None, entries: None }),
        }
    }

    /// Each `[[section]]` of the top table.
    pub(super) fn repeated(&self, section: &'static Section) -> Result<Vec<Self>, ConfigError> {
        let Some(entry) = self.get(section.path) else { return Ok(Vec::new()) };
        let form = format!("[[{}]], with double brackets, above each entry", section.path);
        match entry.value.get_ref() {
            DeValue::Array(items) => {
                items.iter().map(|value| Entry { value, ..entry }.table(section, &form)).collect()
            }
            _ => Err(entry.wrong_type(&form)),
        }
    }

    pub(super) fn read<T>(
        &self,
        key: &'static str,
        read: impl FnOnce(Entry<'a>) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        self.get(key).map(read).transpose()
    }

    pub(super) fn text<T>(
        &self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.read(key, |entry| entry.text(parse))
    }

    /// An error at the key's line, or at the table's if the key was left out.
    pub(super) fn error(&self, key: &'static str, problem: impl Into<String>) -> ConfigError {
        match self.get(key) {
            Some(entry) => entry.error(problem),
            None => self.source.error(self.offset, &self.section.path_of(key), problem),
        }
    }

    /// How to give `key` the example value: as a flag, or as a line of this table.
    pub(super) fn how_to_set(&self, key: &str, example: &str) -> String {
        match self.source {
            Source::File { .. } | Source::Published { .. } => {
                format!("{key} = {example:?} {}", self.section.place)
            }
            Source::Flags => format!("{} {example}", flag_for(&self.section.path_of(key))),
        }
    }

    pub(super) fn line(&self) -> usize {
        self.source.line(self.offset.unwrap_or(0))
    }
}

/// The value of one key, or one item of its list.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    source: Source<'a>,
    section: &'static Section,
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub(super) fn error(self, problem: impl Into<String>) -> ConfigError {
        self.source.error(Some(self.value.span().start), &self.section.path_of(self.key), problem)
    }

    fn wrong_type(self, form: &str) -> ConfigError {
        let found = match self.value.get_ref() {
            DeValue::String(_) => "text in quotes",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.error(format!("{found} does not fit here; write {form}"))
    }

    pub(super) fn table(self, section: &'static Section, form: &str) -> Result<Table<'a>, ConfigError> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.wrong_type(form))?;
        Table { source: self.source, section, offset: Some(self.value.span().start), entries: Some(entries) }
            .checked()
    }

    /// Hands a single value to `parse` as text, whatever its TOML type, since `parse` knows best what to
    /// say about, for instance, a number that lacks its unit.
    pub(super) fn text<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, ConfigError> {
        let text: Cow<'_, str> = match self.value.get_ref() {
            DeValue::String(text) => self.expand(text)?,
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => number.to_string().into(),
                Err(_) => number.as_str().into(),
            },
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(flag) => flag.to_string().into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(_) | DeValue::Table(_) => return Err(self.wrong_type("a single value")),
        };
        parse(&text).map_err(|problem| self.error(problem))
    }

    fn expand(self, text: &'a str) -> Result<Cow<'a, str>, ConfigError> {
        if !variables::has_any(text) || !matches!(self.source, Source::File { .. }) {
            return Ok(text.into());
        }
        variables::expand(text).map(Cow::Owned).map_err(|problem| self.error(problem))
    }

    fn has_variable(self) -> bool {
        matches!(self.source, Source::File { .. })
            && self.value.get_ref().as_str().is_some_and(variables::has_any)
    }

    pub(super) fn boolean(self) -> Result<bool, ConfigError> {
        if self.has_variable() {
            let parse = |text: &str| text.trim().to_lowercase().parse();
            return self.text(|text| parse(text).map_err(|_| format!("{text:?} is neither true nor false")));
        }
        self.value.get_ref().as_bool().ok_or_else(|| self.wrong_type("true or false, without quotes"))
    }

    /// A relative path starts at the folder of the file that gives it.
    pub(super) fn path(self) -> Result<PathBuf, ConfigError> {
        let folder = match self.source {
            Source::File { name, .. } => Path::new(name).parent(),
            Source::Published { .. } | Source::Flags => None,
        };
        self.text(|text| match text.trim() {
            "" => Err("the path is empty; write one, or remove the key".into()),
            text => {
                path::absolute(folder.unwrap_or(Path::new("")).join(text)).map_err(|error| error.to_string())
            }
        })
    }

    /// A whole number from 1 to `max`.
    pub(super) fn up_to<T: TryFrom<NonZeroU64>>(self, max: u64) -> Result<T, ConfigError> {
        self.text(|text| {
            let number = units::count(text).ok().filter(|number| number.get() <= max);
            number
                .and_then(|number| number.try_into().ok())
                .ok_or_else(|| format!("{text} does not fit here; write a whole number from 1 to {max}"))
        })
    }

    /// A list with at least one item and none twice. A single value is a list of one, and a variable may
    /// hold several items with commas between them.
    pub(super) fn list<T: PartialEq>(
        self,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, ConfigError> {
        let items = match self.value.get_ref() {
            DeValue::Array(items) => items.as_ref(),
            _ => std::slice::from_ref(self.value),
        };
        if items.is_empty() {
            return Err(self.error("the list is empty; give it at least one item"));
        }
        let mut list = Vec::new();
        for value in items {
            let entry = Self { value, ..self };
            let mut add = |text: &str| match parse(text)? {
                item if list.contains(&item) => Err(format!("{text:?} is listed twice; remove one")),
                item => {
                    list.push(item);
                    Ok(())
                }
            };
            entry.text(|text| match entry.has_variable() {
                true => text.split(',').map(str::trim).try_for_each(add),
                false => add(text),
            })?;
        }
        Ok(list)
    }
}
