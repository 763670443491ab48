//! Decodes Terraform's msgpack encoding of values.

use anyhow::{Context, Result, bail, ensure};
use rmpv::Value as Packed;
use serde_json::Value as Json;

use crate::base::limits;
use crate::schema::Value;

pub fn decode(mut bytes: &[u8]) -> Result<Value> {
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    // rmpv counts two levels for each of ours, and the block itself has a few.
    let packed = match rmpv::decode::read_value_with_max_depth(&mut bytes, 2 * limits::NESTING + 16) {
        Err(rmpv::decode::Error::DepthLimitExceeded) => bail!(too_deep()),
        other => other?,
    };
    convert(packed, &Json::Null, 0)
}

fn too_deep() -> String {
    format!("a value nests deeper than the limit of {} levels", limits::NESTING)
}

/// `kind` is the value's type in cty's notation, which is known inside a dynamic value. It tells
/// a number that is too wide for msgpack from a string.
fn convert(packed: Packed, kind: &Json, depth: usize) -> Result<Value> {
    ensure!(depth <= limits::NESTING + 1, too_deep());
    Ok(match packed {
        Packed::Nil => Value::Null,
        Packed::Ext(..) => Value::Unknown,
        Packed::Boolean(flag) => Value::Bool(flag),
        Packed::Integer(number) => Value::Number(number.to_string()),
        Packed::F32(number) => float(number.into()),
        Packed::F64(number) => float(number),
        Packed::String(text) => {
            let text = text.into_str().context("a string is not UTF-8")?;
            if kind == "number" { Value::Number(text) } else { Value::String(text) }
        }
        Packed::Array(mut items) => match &items[..] {
            [Packed::Binary(kind), _] => {
                let kind = serde_json::from_slice(kind).context("a value's type is unreadable")?;
                convert(items.swap_remove(1), &kind, depth)?
            }
            _ => {
                let element = |index: usize| if kind[0] == "tuple" { &kind[1][index] } else { &kind[1] };
                let items = items.into_iter().enumerate();
                Value::List(
                    items
                        .map(|(index, item)| convert(item, element(index), depth + 1))
                        .collect::<Result<_>>()?,
                )
            }
        },
        Packed::Map(members) => {
            let member = |(name, value): (Packed, Packed)| {
                let name = name.as_str().context("a map's key is not text")?;
                let kind = if kind[0] == "object" { &kind[1][name] } else { &kind[1] };
                Ok((name.to_owned(), convert(value, kind, depth + 1)?))
            };
            Value::Map(members.into_iter().map(member).collect::<Result<_>>()?)
        }
        Packed::Binary(_) => bail!("a value is binary"),
    })
}

fn float(number: f64) -> Value {
    // The shortest form of a large whole number would round its last digits to zeros.
    Value::Number(if number.fract() == 0.0 { format!("{number:.0}") } else { number.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_dynamic(kind: &str, value: Packed) -> Result<Value> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &Packed::Array(vec![kind.as_bytes().into(), value])).unwrap();
        decode(&bytes)
    }

    #[test]
    fn wide_numbers_stay_exact_and_strings_stay_strings() {
        let items =
            vec!["123456789012345678901234567890".into(), "12".into(), 2_f64.powi(64).into(), 0.5.into()];
        let value =
            decode_dynamic(r#"["tuple",["number","string","number","number"]]"#, Packed::Array(items));
        assert_eq!(
            value.unwrap().to_json().unwrap().to_string(),
            r#"[123456789012345678901234567890,"12",18446744073709551616,0.5]"#
        );
    }

    #[test]
    fn deep_nesting_is_refused_with_the_limit() {
        let error = decode(&[0x91; 100_000]).unwrap_err();
        assert!(error.to_string().contains("limit of 50 levels"));
    }
}
