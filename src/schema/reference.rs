//! Writes the declarations of arguments as tables for the manual.

use super::{Field, Shape, Type};

/// A table under `heading`, and one more for each nested block.
pub fn section(heading: &str, fields: &[Field]) -> String {
    tables(heading, fields, &[])
}

/// A block that `outer` has too is described there.
fn tables(heading: &str, fields: &[Field], outer: &[Field]) -> String {
    let mut table = format!("\n{heading}\n\n| Argument | Type | Default | Meaning |\n|---|---|---|---|\n");
    let mut nested = String::new();
    for Field { name, description, default, required, secret, shape } in fields {
        let kind = match shape {
            Shape::Attribute(kind) => type_name(kind) + if *secret { ", secret" } else { "" },
            Shape::Block(_) => "block".into(),
            Shape::Blocks(_) => "blocks".into(),
        };
        let default = match default {
            Some(default) => format!("`{default}`"),
            None if *required => "required".into(),
            None => String::new(),
        };
        table += &format!("| `{name}` | {kind} | {default} | {description} |\n");
        if let Shape::Block(inner) | Shape::Blocks(inner) = shape
            && outer.iter().all(|field| field.name != *name)
        {
            nested += &tables(&format!("### `{name}`"), inner, fields);
        }
    }
    table + &nested
}

fn type_name(kind: &Type) -> String {
    match kind {
        Type::Bool => "bool".into(),
        Type::Number => "number".into(),
        Type::String => "string".into(),
        Type::Any => "any".into(),
        Type::List(element) => format!("list({})", type_name(element)),
        Type::Map(element) => format!("map({})", type_name(element)),
    }
}
