//! The forms in which values are written. Each says how it is read, printed and described to an editor.

use std::{
    fmt::Display,
    marker::PhantomData,
    num::NonZeroU64,
    path::{self, PathBuf},
    time::Duration,
};

use ipnet::IpNet;
use schemars::{Schema, json_schema};
use toml::Value;

use super::{
    Result, addresses,
    document::{Item, Written},
    units::{self, NONE, UNLIMITED},
    variables,
};
use crate::policy::{Rate, Size};

pub(super) trait Form {
    type Value: Clone + PartialEq;

    fn parse(text: &str) -> Result<Self::Value, String>;

    /// What it gives must read back as `value`.
    fn print(value: &Self::Value) -> Value;

    fn read(item: &Item) -> Result<Self::Value> {
        item.parse(Self::parse)
    }

    fn schema() -> Schema;
}

/// `form!(Name => Value, parse)` declares a form, and `form!(Value, parse)` makes a type its own form. The value is
/// printed by `Display`, or by a function after `parse`. `number` before either lets it be written without quotes.
macro_rules! form {
    (number $($rest:tt)*) => { form!(@["string", "integer"] $($rest)*); };
    (@$types:tt $name:ident => $value:ty, $($functions:expr),+) => {
        pub(in crate::config) struct $name;
        form!(@$types impl $name, $value, $($functions),+);
    };
    (@$types:tt impl $form:ty, $value:ty, $parse:expr) => {
        form!(@$types impl $form, $value, $parse, |value| $crate::config::forms::text(value));
    };
    (@$types:tt impl $form:ty, $value:ty, $parse:expr, $print:expr) => {
        impl $crate::config::forms::Form for $form {
            type Value = $value;

            fn parse(text: &str) -> Result<$value, String> {
                let parse: fn(&str) -> Result<$value, String> = $parse;
                parse(text)
            }

            fn print(value: &$value) -> toml::Value {
                let print: fn(&$value) -> toml::Value = $print;
                print(value)
            }

            fn schema() -> schemars::Schema {
                schemars::json_schema!({ "type": $types })
            }
        }
    };
    (@$types:tt $value:ty, $($functions:expr),+) => { form!(@$types impl $value, $value, $($functions),+); };
    ($($rest:tt)*) => { form!(@"string" $($rest)*); };
}
pub(super) use form;

pub(super) fn text(value: impl Display) -> Value {
    variables::escape(&value.to_string()).into()
}

pub(super) fn number<T: Display>(value: &T) -> Value {
    value.to_string().parse().map_or_else(|_| text(value), Value::Integer)
}

pub(super) fn size(bytes: &u64) -> Value {
    text(Size(*bytes))
}

fn duration(span: &Duration) -> Value {
    text(humantime::format_duration(*span))
}

fn percent<T: Display>(value: &T) -> Value {
    text(format!("{value}%"))
}

form!(String, |text| Ok(text.into()));
form!(IpNet, addresses::network);
form!(Rate, units::rate);
form!(Bandwidth => Rate, units::bandwidth, |rate| text(format!("{}/{}", Size(rate.count.get()), rate.per)));
form!(Duration, units::duration, duration);
form!(DurationOrZero => Duration, units::duration_or_zero, duration);
form!(Percent => u8, units::percent, percent);
form!(FinePercent => f64, units::fine_percent, percent);
form!(number NonZeroU64, units::count, number);
form!(number Count => u64, |text| units::count(text).map(NonZeroU64::get), number);
form!(number Bytes => u64, |text| units::size(text).map(NonZeroU64::get), size);

/// Any value can come from the environment, and is then text.
pub(super) fn or_variable(schema: Schema) -> Schema {
    json_schema!({ "anyOf": [schema, { "type": "string", "pattern": "\\$\\{" }] })
}

impl Form for bool {
    type Value = Self;

    fn parse(text: &str) -> Result<Self, String> {
        text.trim().to_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
    }

    fn print(value: &Self) -> Value {
        Value::Boolean(*value)
    }

    fn read(item: &Item) -> Result<Self> {
        match item.value {
            Some(Written::Boolean(_) | Written::Expanded(_)) => item.parse(Self::parse),
            _ => Err(item.wrong_type("true or false, without quotes")),
        }
    }

    fn schema() -> Schema {
        or_variable(json_schema!({ "type": "boolean" }))
    }
}

/// A relative path starts at the folder of the file that gives it.
impl Form for PathBuf {
    type Value = Self;

    fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("the path is empty; write one, or remove the key".into()),
            text => Ok(text.into()),
        }
    }

    fn print(value: &Self) -> Value {
        text(value.display())
    }

    fn read(item: &Item) -> Result<Self> {
        let path = item.location.folder().join(item.parse(Self::parse)?);
        path::absolute(path).map_err(|error| item.location.error(error))
    }

    fn schema() -> Schema {
        String::schema()
    }
}

/// A list with at least one item and none twice. A single value is a list of one.
impl<F: Form> Form for Vec<F> {
    type Value = Vec<F::Value>;

    fn parse(text: &str) -> Result<Self::Value, String> {
        Ok(vec![F::parse(text)?])
    }

    fn print(values: &Self::Value) -> Value {
        Value::Array(values.iter().map(F::print).collect())
    }

    fn read(whole: &Item) -> Result<Self::Value> {
        let items = match &whole.value {
            Some(Written::List(items)) => items.as_slice(),
            _ => std::slice::from_ref(whole),
        };
        if items.is_empty() {
            return Err(whole.location.error("the list is empty; give it at least one item"));
        }
        let mut list = Vec::new();
        for item in items {
            let mut add = |text: &str| {
                let value = F::parse(text)?;
                if list.contains(&value) {
                    return Err(format!("{text:?} is listed twice; remove one"));
                }
                list.push(value);
                Ok(())
            };
            item.parse(|text| match item.value {
                // A variable may hold several items, with commas between them.
                Some(Written::Expanded(_)) => text.split(',').map(str::trim).try_for_each(add),
                _ => add(text),
            })?;
        }
        Ok(list)
    }

    fn schema() -> Schema {
        let list =
            json_schema!({ "type": "array", "items": F::schema(), "minItems": 1, "uniqueItems": true });
        json_schema!({ "anyOf": [list, F::schema()] })
    }
}

/// A whole number from 1 to `MAX`.
pub(super) struct UpTo<T, const MAX: u64>(PhantomData<T>);

impl<T: TryFrom<NonZeroU64> + Clone + PartialEq + Display, const MAX: u64> Form for UpTo<T, MAX> {
    type Value = T;

    fn parse(text: &str) -> Result<T, String> {
        let number = units::count(text).ok().filter(|number| number.get() <= MAX);
        number
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| format!("{text} does not fit here; write a whole number from 1 to {MAX}"))
    }

    fn print(value: &T) -> Value {
        number(value)
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["integer", "string"], "minimum": 1, "maximum": MAX })
    }
}

/// Declares a form that is `F`, or else a word that stands for `None`.
macro_rules! or_word {
    ($name:ident, $word:expr, $parse:path) => {
        pub(super) struct $name<F>(PhantomData<F>);

        impl<F: Form> Form for $name<F> {
            type Value = Option<F::Value>;

            fn parse(text: &str) -> Result<Self::Value, String> {
                if text.trim().eq_ignore_ascii_case($word) { Ok(None) } else { $parse(text).map(Some) }
            }

            fn print(value: &Self::Value) -> Value {
                value.as_ref().map_or($word.into(), F::print)
            }

            fn schema() -> Schema {
                json_schema!({ "anyOf": [F::schema(), { "const": $word }] })
            }
        }
    };
}

or_word!(OrNone, NONE, F::parse);
or_word!(OrAuto, "auto", F::parse);
or_word!(OrUnlimited, UNLIMITED, limit::<F>);

fn limit<F: Form>(text: &str) -> Result<F::Value, String> {
    units::limit(text, F::parse)
}
