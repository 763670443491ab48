//! HCL values, independent of how they were encoded.

use std::collections::BTreeMap;

/// A value of an argument, which may not be known until the apply.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Unknown,
    Bool(bool),
    /// Decimal text, because HCL's numbers are wider than any machine type.
    Number(String),
    String(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

impl Value {
    /// The named member of a map; null when there is none.
    pub fn member(&self, name: &str) -> &Value {
        match self {
            Value::Map(members) => members.get(name).unwrap_or(&Value::Null),
            _ => &Value::Null,
        }
    }

    /// A string, number or bool as HCL converts it to a string.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Value::Bool(true) => Some("true"),
            Value::Bool(false) => Some("false"),
            Value::Number(text) | Value::String(text) => Some(text),
            _ => None,
        }
    }

    /// Whether nothing in the value is unknown.
    pub fn is_known(&self) -> bool {
        match self {
            Value::Unknown => false,
            Value::List(items) => items.iter().all(Value::is_known),
            Value::Map(members) => members.values().all(Value::is_known),
            _ => true,
        }
    }

    /// Unknown parts become null.
    pub fn to_json(&self) -> serde_json::Result<serde_json::Value> {
        Ok(match self {
            Value::Null | Value::Unknown => serde_json::Value::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Number(digits) => serde_json::Value::Number(digits.parse()?),
            Value::String(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Value::to_json).collect::<Result<_, _>>()?,
            Value::Map(members) => members
                .iter()
                .map(|(name, member)| Ok((name.as_str(), member.to_json()?)))
                .collect::<serde_json::Result<_>>()?,
        })
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Number(number) => Value::Number(number.to_string()),
            Json::String(text) => Value::String(text),
            Json::Array(items) => Value::List(items.into_iter().map(Value::from).collect()),
            Json::Object(members) => Value::Map(members.into_iter().map(|(k, v)| (k, v.into())).collect()),
        }
    }
}
