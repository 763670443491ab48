//! The Rust types that arguments decode to.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Argument, Diagnostics, PathStep, Shape, Type, Value};
use crate::base::{Platform, Secret, local};

/// An argument that is read from the text of a string, number or bool.
pub trait Scalar: Default {
    const TYPE: Type = Type::String;

    fn parse(text: &str) -> Result<Self>;
}

impl<T: Scalar> Argument for T {
    const REQUIRED: bool = true;

    fn shape() -> Shape {
        Shape::Attribute(T::TYPE)
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        let parsed = value.as_text().context("must be text").and_then(T::parse);
        parsed.map_or_else(|error| diagnostics.reject(error), Some)
    }
}

impl Scalar for String {
    fn parse(text: &str) -> Result<Self> {
        ensure!(!text.contains('\0'), "must not contain a NUL character");
        Ok(text.to_owned())
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            const TYPE: Type = Type::Number;

            fn parse(text: &str) -> Result<Self> {
                let (least, most) = (Self::MIN, Self::MAX);
                let number = text.trim().parse();
                number.map_err(|_| anyhow!("{text:?} is not a whole number from {least} to {most}"))
            }
        }
    )*};
}
whole_numbers!(u16, u32, i64);

impl Argument for bool {
    fn shape() -> Shape {
        Shape::Attribute(Type::Bool)
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        let flag = value.as_text().and_then(|text| text.parse().ok());
        flag.or_else(|| diagnostics.reject("must be true or false"))
    }

    fn is_unset(value: &Value) -> bool {
        matches!(value, Value::Null | Value::Bool(false))
    }
}

impl<T: Argument> Argument for Option<T> {
    const SECRET: bool = T::SECRET;

    fn shape() -> Shape {
        T::shape()
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        T::decode(value, diagnostics).map(Some)
    }

    fn is_unset(value: &Value) -> bool {
        T::is_unset(value)
    }
}

fn decode_element<T: Argument>(step: PathStep, value: &Value, diagnostics: &mut Diagnostics) -> Option<T> {
    diagnostics.within(step, |diagnostics| match value {
        Value::Unknown => None,
        Value::Null => diagnostics.reject("must not be null"),
        _ => T::decode(value, diagnostics),
    })
}

impl<T: Argument> Argument for Vec<T> {
    fn shape() -> Shape {
        match T::shape() {
            Shape::Attribute(element) => Shape::Attribute(Type::List(element.into())),
            Shape::Block(fields) | Shape::Blocks(fields) => Shape::Blocks(fields),
        }
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        let Value::List(items) = value else {
            return diagnostics.reject("must be a list");
        };
        let decode = |(index, item)| decode_element(PathStep::Index(index), item, diagnostics);
        Some(items.iter().enumerate().filter_map(decode).collect())
    }
}

impl<K: Scalar + Ord> Argument for BTreeMap<K, String> {
    fn shape() -> Shape {
        Shape::Attribute(Type::Map(Type::String.into()))
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        let Value::Map(members) = value else {
            return diagnostics.reject("must be a map");
        };
        let given = members.iter().filter(|(_, member)| **member != Value::Null);
        let decode = |(key, member): (&String, &Value)| {
            let step = PathStep::Key(key.clone());
            let key = diagnostics.check(step.clone(), K::parse(key))?;
            Some((key, decode_element(step, member, diagnostics)?))
        };
        Some(given.filter_map(decode).collect())
    }
}

impl Scalar for Platform {
    fn parse(text: &str) -> Result<Self> {
        let found =
            [Platform::Unix, Platform::Windows].into_iter().find(|platform| platform.to_string() == text);
        found.with_context(|| format!("{text:?} is not one of: unix, windows"))
    }
}

impl Argument for Secret {
    const SECRET: bool = true;

    fn shape() -> Shape {
        String::shape()
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        let text = String::decode(value, diagnostics)?;
        diagnostics.add_secret(&text);
        Some(Self(text))
    }
}

/// A bool for which false differs from not being given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Switch(pub bool);

impl Argument for Switch {
    fn shape() -> Shape {
        bool::shape()
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        bool::decode(value, diagnostics).map(Self)
    }
}

/// Any text, where the empty string is a value like another.
#[derive(Clone, Debug, Default)]
pub struct Verbatim(pub String);

impl Argument for Verbatim {
    fn shape() -> Shape {
        String::shape()
    }

    fn decode(value: &Value, _: &mut Diagnostics) -> Option<Self> {
        value.as_text().map(|text| Self(text.to_owned()))
    }

    fn is_unset(value: &Value) -> bool {
        *value == Value::Null
    }
}

/// A length of time: Go's notation, or a bare number of seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval(pub Duration);

impl Scalar for Interval {
    fn parse(text: &str) -> Result<Self> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let duration = match text.trim().parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // humantime reads a capital M as months.
            Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        };
        let duration =
            duration.with_context(|| format!(r#"{text:?} is not a duration such as "90s" or "5m""#))?;
        ensure!(duration <= YEAR, "{text:?} is longer than a year");
        Ok(Self(duration))
    }
}

/// Any HCL value.
#[derive(Clone, Debug, Default)]
pub struct Json(pub serde_json::Value);

impl Argument for Json {
    fn shape() -> Shape {
        Shape::Attribute(Type::Any)
    }

    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self> {
        let json = value.to_json().ok().map(Self);
        json.or_else(|| diagnostics.reject("holds a number that is not finite"))
    }
}

/// A string that holds a JSON object.
#[derive(Clone, Debug, Default)]
pub struct JsonObject(pub serde_json::Map<String, serde_json::Value>);

impl Scalar for JsonObject {
    fn parse(text: &str) -> Result<Self> {
        match serde_json::from_str(local::without_bom(text)).context("is not valid JSON")? {
            serde_json::Value::Object(members) => Ok(Self(members)),
            _ => Err(anyhow!("must be a JSON object")),
        }
    }
}

/// Declares an enum of fixed words. The first is the default, and each may have synonyms.
macro_rules! choice {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($variant:ident = $word:literal $(| $synonym:literal)*,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant,)+ }

        impl Default for $name {
            fn default() -> Self {
                [$(Self::$variant,)+][0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl $crate::schema::Scalar for $name {
            fn parse(text: &str) -> anyhow::Result<Self> {
                match text {
                    $($word $(| $synonym)* => Ok(Self::$variant),)+
                    _ => anyhow::bail!("{text:?} is not one of: {}", [$($word,)+].join(", ")),
                }
            }
        }
    };
}
pub(crate) use choice;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_read_as_people_type_them() {
        for (text, millis) in [
            ("300", 300_000),
            ("0.5", 500),
            ("5m", 300_000),
            ("5M", 300_000),
            ("1h30m", 5_400_000),
            ("1.5m", 90_000),
            ("250ms", 250),
            (" 2 min ", 120_000),
        ] {
            assert_eq!(Interval::parse(text).unwrap().0.as_millis(), millis, "{text}");
        }
        for text in ["soon", "-5", "-5s", "5x", "nan", "inf", "1e30", "400d"] {
            assert!(Interval::parse(text).is_err(), "{text}");
        }
    }
}
