//! The fields of the types in [`super::file`]: keys and tables that know their location.

use std::{
    borrow::Cow,
    fmt::Display,
    ops::{Deref, DerefMut},
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{
    ConfigError, Result,
    document::{Item, Location, Written},
    forms::Form,
    schema,
};

/// A key whose value is written in the form `F`. It is printed if it has a value, written or filled in.
pub(super) struct Key<F: Form> {
    pub location: Location,
    is_written: bool,
    value: Option<F::Value>,
}

impl<F: Form> Key<F> {
    pub(super) fn get(&self) -> Option<F::Value> {
        self.value.clone()
    }

    /// Its value, after filling in `default` if it has none.
    pub(super) fn or(&mut self, default: F::Value) -> F::Value {
        self.value.get_or_insert(default).clone()
    }

    pub(super) fn set(&mut self, value: Option<F::Value>) {
        self.value = value;
    }

    /// Leaves it as if it had not been written.
    pub(super) fn take(&mut self) -> Option<F::Value> {
        self.is_written = false;
        self.value.take()
    }

    pub(super) fn is_written(&self) -> bool {
        self.is_written
    }

    pub(super) fn name(&self) -> &str {
        self.location.path.rsplit('.').next().unwrap_or_default()
    }

    pub(super) fn error(&self, problem: impl Display) -> ConfigError {
        self.location.error(problem)
    }

    /// An error if it was left out.
    pub(super) fn require(&self, problem: impl Display) -> Result<F::Value> {
        self.get().ok_or_else(|| self.error(problem))
    }

    /// An error if it was written.
    pub(super) fn refuse(&self, problem: impl Display) -> Result<()> {
        if self.is_written { Err(self.error(problem)) } else { Ok(()) }
    }
}

impl<'de, F: Form> Deserialize<'de> for Key<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // There is no item for a key that `schema::keep_keys` has taken from its table.
        let item = Option::<Item>::deserialize(deserializer)?.unwrap_or_default();
        let is_written = item.value.is_some();
        let value = is_written.then(|| F::read(&item)).transpose().map_err(de::Error::custom)?;
        Ok(Self { location: item.location, is_written, value })
    }
}

impl<F: Form> Serialize for Key<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.as_ref().map(F::print).serialize(serializer)
    }
}

impl<F: Form> JsonSchema for Key<F> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<F>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        F::schema()
    }
}

/// A table with the keys `T`. It is printed if it was written or any of its keys has a value.
#[derive(Deserialize)]
pub(super) struct Table<T> {
    #[serde(rename = "")]
    heading: Item,
    #[serde(flatten)]
    keys: T,
}

impl<T> Table<T> {
    pub(super) fn location(&self) -> &Location {
        &self.heading.location
    }

    pub(super) fn is_written(&self) -> bool {
        self.heading.value.is_some()
    }

    /// Resolves a table whose presence turns something on.
    pub(super) fn if_written<R>(&mut self, resolve: impl FnOnce(&mut T) -> Result<R>) -> Result<Option<R>> {
        self.is_written().then(|| resolve(&mut self.keys)).transpose()
    }

    pub(super) fn line(&self) -> usize {
        self.location().line.unwrap_or(1)
    }

    /// An error if it was written.
    pub(super) fn refuse(&self, problem: impl Display) -> Result<()> {
        if self.is_written() { Err(self.location().error(problem)) } else { Ok(()) }
    }

    /// Says whether it is printed when none of its keys has a value.
    pub(super) fn set_written(&mut self, is_written: bool) {
        self.heading.value = is_written.then_some(Written::Table);
    }
}

impl<T> Deref for Table<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.keys
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.keys
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let keys = toml::Table::try_from(&self.keys).map_err(ser::Error::custom)?;
        (self.is_written() || !keys.is_empty()).then_some(keys).serialize(serializer)
    }
}

impl<T: JsonSchema> JsonSchema for Table<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut keys = T::json_schema(generator);
        schema::table(&mut keys);
        keys
    }
}
