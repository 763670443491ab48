//! Arguments, declared once: [`arguments!`] yields the schema, the decoder and the reference.
//!
//! A front end hands in a [`Value`]. Each Rust type that is an [`Argument`] decodes its part of
//! that, and records what is wrong in [`Diagnostics`] under an [`ArgumentPath`]. [`Rules`] relate
//! the arguments of one block. A [`Field`] describes an argument to front ends and to the manual.

mod diagnostics;
mod path;
#[cfg(test)]
pub mod reference;
mod rules;
mod types;
mod value;

pub use diagnostics::{Diagnostics, Problem};
pub use path::{ArgumentPath, PathStep};
pub use rules::Rules;
pub(crate) use types::choice;
pub use types::{Interval, Json, JsonObject, Scalar, Switch, Verbatim};
pub use value::Value;

/// The HCL type of an attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Bool,
    Number,
    String,
    Any,
    List(Box<Type>),
    Map(Box<Type>),
}

/// How an argument is written in HCL.
#[derive(Clone, Debug)]
pub enum Shape {
    Attribute(Type),
    Block(Vec<Field>),
    Blocks(Vec<Field>),
}

/// The declaration of one argument.
#[derive(Clone, Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "a test writes the manual from the other fields"))]
pub struct Field {
    pub name: &'static str,
    pub description: &'static str,
    pub default: Option<&'static str>,
    pub required: bool,
    pub secret: bool,
    pub shape: Shape,
}

/// A Rust type that an argument decodes to.
///
/// What is unknown or invalid decodes to the default, so that one pass finds every problem.
pub trait Argument: Default {
    const REQUIRED: bool = false;
    const SECRET: bool = false;

    fn shape() -> Shape;

    /// Decodes a known value that is not null.
    fn decode(value: &Value, diagnostics: &mut Diagnostics) -> Option<Self>;

    /// Whether the value stands for "not given". Modules often pass `""` for that.
    fn is_unset(value: &Value) -> bool {
        *value == Value::Null || value.as_text() == Some("")
    }
}

/// A set of arguments: a block, or a group that several blocks share.
pub trait Arguments: Sized {
    fn fields() -> Vec<Field>;
    fn decode_fields(block: &Value, diagnostics: &mut Diagnostics) -> Self;
}

pub(crate) fn declare<T: Argument>(
    name: &'static str,
    description: &'static str,
    default: Option<&'static str>,
) -> Field {
    Field {
        name: name.trim_start_matches("r#"),
        description: description.trim(),
        default,
        required: T::REQUIRED && default.is_none(),
        secret: T::SECRET,
        shape: T::shape(),
    }
}

pub(crate) fn decode_field<T: Argument>(
    block: &Value,
    name: &'static str,
    default: Option<&str>,
    rules: &mut Rules<'_>,
) -> T {
    let name = name.trim_start_matches("r#");
    let value = block.member(name);
    let unset = T::is_unset(value);
    rules.record(name, (*value != Value::Unknown).then_some(!unset));
    if !value.is_known() {
        rules.diagnostics().within(name, Diagnostics::mark_unknown);
    }
    let decoded = rules.diagnostics().within(name, |diagnostics| match (value, default) {
        (Value::Unknown, _) => None,
        _ if !unset => T::decode(value, diagnostics),
        (_, Some(default)) => T::decode(&Value::String(default.into()), diagnostics),
        _ if T::REQUIRED => diagnostics.reject("is required and must not be empty"),
        _ => None,
    });
    decoded.unwrap_or_default()
}

/// Declares a struct of arguments. A field is `name: Type`, optionally `= "default"`, under a
/// one-line description. `include` adds shared groups, and `rules` relates arguments.
macro_rules! arguments {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(#[doc = $doc:literal] $field:ident: $type:ty $(= $default:literal)?,)*
        }
        $(include { $($group:ident: $group_type:ty,)* })?
        $(rules($rules:ident) $checks:block)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            $(#[doc = $doc] pub $field: $type,)*
            $($(pub $group: $group_type,)*)?
        }

        impl $crate::schema::Arguments for $name {
            fn fields() -> Vec<$crate::schema::Field> {
                let own = vec![$($crate::schema::declare::<$type>(
                    stringify!($field), $doc, None $(.or(Some($default)))?,
                ),)*];
                [own, $($(<$group_type as $crate::schema::Arguments>::fields(),)*)?].concat()
            }

            fn decode_fields(
                block: &$crate::schema::Value,
                diagnostics: &mut $crate::schema::Diagnostics,
            ) -> Self {
                let rules = &mut $crate::schema::Rules::new(diagnostics);
                let decoded = Self {
                    $($field: $crate::schema::decode_field(
                        block, stringify!($field), None $(.or(Some($default)))?, rules,
                    ),)*
                    $($($group: $crate::schema::Arguments::decode_fields(block, rules.diagnostics()),)*)?
                };
                $(let $rules = rules; $checks)?
                decoded
            }
        }

        impl $crate::schema::Argument for $name {
            fn shape() -> $crate::schema::Shape {
                $crate::schema::Shape::Block(<Self as $crate::schema::Arguments>::fields())
            }

            fn decode(
                value: &$crate::schema::Value,
                diagnostics: &mut $crate::schema::Diagnostics,
            ) -> Option<Self> {
                Some($crate::schema::Arguments::decode_fields(value, diagnostics))
            }
        }
    };
}
pub(crate) use arguments;
