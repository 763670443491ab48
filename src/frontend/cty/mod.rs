//! Terraform's types and values, as they travel in the plugin protocol.

mod msgpack;

use serde_json::json;

pub use msgpack::decode;

use crate::schema::Type;

pub fn type_json(kind: &Type) -> serde_json::Value {
    match kind {
        Type::Bool => json!("bool"),
        Type::Number => json!("number"),
        Type::String => json!("string"),
        Type::Any => json!("dynamic"),
        Type::List(element) => json!(["list", type_json(element)]),
        Type::Map(element) => json!(["map", type_json(element)]),
    }
}
