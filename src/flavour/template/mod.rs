//! Strict handlebars, with no HTML escaping and with helpers that quote.
//!
//! One [`Renderer`] serves a block, and limits what its templates may produce together. It compiles a
//! long template in [`pieces`], and refuses the [`traps`] of the language.

mod pieces;
mod secrets;
mod traps;

use std::io;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use handlebars::{
    Context, Handlebars, Helper, HelperDef, HelperResult, Output, RenderContext, RenderError,
    RenderErrorReason, Renderable, ScopedJson, Template,
};
use serde_json::Value;

use crate::base::limits;
use crate::base::quote;
use pieces::Piece;
use secrets::SecretEnv;

const PIECE_BYTES: usize = 1024;

/// A compiled piece is many times its text, so those past this many are compiled for each use.
const COMPILED_PIECES: usize = 2048;

/// Renders the templates of one block, which share the limit on their size.
#[derive(Default)]
pub struct Renderer {
    rendered_bytes: u64,
    secrets: Arc<[(String, String)]>,
}

pub struct Rendered {
    pub text: String,
    /// Whether it has read a variable with `secret_env`.
    pub has_secret: bool,
}

impl Renderer {
    /// `secrets` are the names and values that `secret_env` may read.
    pub fn new(secrets: &[(String, String)]) -> Self {
        Self { rendered_bytes: 0, secrets: secrets.into() }
    }

    /// An error names the line and the cause, and quotes no line of the template.
    pub fn render(&mut self, source: &str, variables: &Value) -> Result<Rendered> {
        traps::check_backslashes(source)?;
        let mut output = Bounded { bytes: Vec::new(), total: &mut self.rendered_bytes };
        let (source, secrets) = (traps::prefer_variables(source), SecretEnv::new(self.secrets.clone()));
        let has_seams = render_in_pieces(&source, variables, &secrets, PIECE_BYTES, &mut output)?;
        Ok(Rendered { text: output.into_text(has_seams)?, has_secret: secrets.was_read() })
    }
}

pub fn render(source: &str, variables: &Value) -> Result<String> {
    Ok(Renderer::default().render(source, variables)?.text)
}

/// Returns whether the template was cut.
fn render_in_pieces(
    source: &str,
    variables: &Value,
    secrets: &SecretEnv,
    piece_bytes: usize,
    output: &mut Bounded<'_>,
) -> Result<bool> {
    let pieces: Arc<[Piece]> = pieces::cut(source, piece_bytes)?.into();
    let mut registry = Handlebars::new();
    registry.set_strict_mode(true);
    registry.register_escape_fn(handlebars::no_escape);
    registry.register_helper("json", Box::new(Quote(|value| Ok(value.to_string()))));
    registry.register_helper("ruby", Box::new(Quote(|value| Ok(quote::ruby(value)))));
    let powershell = |value: &Value| Ok(quote::powershell(value.as_str().unwrap_or(&value.to_string())));
    registry.register_helper("powershell", Box::new(Quote(powershell)));
    registry.register_helper("shell", Box::new(Quote(shell_words)));
    registry.register_helper("secret_env", Box::new(secrets.clone()));

    registry.register_helper(pieces::HELPER, Box::new(RenderPiece(pieces.clone())));

    let outermost = pieces.len() - 1;
    for (number, piece) in
        pieces.iter().enumerate().filter(|(number, piece)| *number == outermost || piece.text.contains("{{"))
    {
        let name = number.to_string();
        let compiled = Template::compile_with_name(&piece.text, name.clone())
            .map_err(|error| explain(&error.into(), piece))?;
        // The later pieces are the outer ones.
        if number + COMPILED_PIECES > outermost {
            registry.register_template(&name, compiled);
        }
    }
    registry.render_to_write(&outermost.to_string(), variables, output).map_err(|error| {
        let number = error.template_name.as_ref().and_then(|name| name.parse().ok());
        explain(&error, &pieces[number.unwrap_or(outermost)])
    })?;
    Ok(outermost > 0)
}

/// Renders the piece whose number it is given, as if that stood in its place.
struct RenderPiece(Arc<[Piece]>);

impl HelperDef for RenderPiece {
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        registry: &'reg Handlebars<'reg>,
        context: &'rc Context,
        state: &mut RenderContext<'reg, 'rc>,
        out: &mut dyn Output,
    ) -> HelperResult {
        let name = helper.param(0).map(|number| number.value().to_string()).unwrap_or_default();
        let piece = name.parse().ok().and_then(|number: usize| self.0.get(number));
        let piece = piece.ok_or_else(|| RenderErrorReason::TemplateNotFound(name.clone()))?;
        let rendered = match registry.get_template(&name) {
            Some(compiled) => compiled.render(registry, context, state, out),
            None if !piece.text.contains("{{") => Ok(out.write(&piece.text)?),
            None => Template::compile_with_name(&piece.text, name.clone())?.render(
                registry,
                context,
                &mut state.clone(),
                out,
            ),
        };
        rendered.map_err(|mut error| {
            // A block's own template has no name, and the line is counted within this piece.
            error.template_name.get_or_insert(name);
            error
        })
    }
}

fn explain(error: &RenderError, piece: &Piece) -> anyhow::Error {
    let (line, cause) = match error.reason() {
        RenderErrorReason::TemplateError(syntax) => {
            (syntax.pos().map(|(line, _)| line), syntax.reason().to_string())
        }
        RenderErrorReason::MissingVariable(Some(name)) => {
            let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
            (error.line_no, format!("the variable {name:?} is not in vars"))
        }
        RenderErrorReason::IOError(cause) => (None, cause.to_string()),
        other => (error.line_no, other.to_string()),
    };
    match line.and_then(|line| piece.lines.get(line - 1)) {
        Some(line) => anyhow!("line {line}: {cause}"),
        None => anyhow!(cause),
    }
}

fn shell_words(value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) if text.contains('\0') => Err("shell cannot quote a NUL character"),
        Value::String(text) => Ok(quote::shell(text)),
        Value::Null => Ok(quote::shell("")),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Array(items) => {
            let words: Result<Vec<String>, _> = items.iter().map(shell_words).collect();
            Ok(words?.join(" "))
        }
        Value::Object(_) => Err("shell cannot quote an object; try (json ...) inside it"),
    }
}

/// A helper that writes its one parameter as a literal.
struct Quote(fn(&Value) -> Result<String, &'static str>);

impl HelperDef for Quote {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let [parameter] = &helper.params()[..] else {
            let message = format!("{} takes one value", helper.name());
            return Err(RenderErrorReason::Other(message).into());
        };
        if parameter.is_value_missing() {
            return Err(RenderError::strict_error(parameter.relative_path()));
        }
        // Each level of quoting can double the text.
        let is_nested = parameter.relative_path().is_none();
        if is_nested
            && parameter.value().as_str().is_some_and(|text| text.len() as u64 > limits::NESTED_VALUE_BYTES)
        {
            let limit = ByteSize(limits::NESTED_VALUE_BYTES);
            let message = format!("one helper gives another more than the limit of {limit}");
            return Err(RenderErrorReason::Other(message).into());
        }
        let literal = self.0(parameter.value()).map_err(|e| RenderErrorReason::Other(e.into()))?;
        Ok(ScopedJson::Derived(literal.into()))
    }
}

/// A buffer that refuses to grow past the limit.
struct Bounded<'a> {
    bytes: Vec<u8>,
    /// Counts the block's earlier templates too, so that those after a refusal fail at once.
    total: &'a mut u64,
}

impl Bounded<'_> {
    fn into_text(self, has_seams: bool) -> Result<String> {
        let text = String::from_utf8(self.bytes)?;
        Ok(if has_seams { text.replace(pieces::SEAM, "") } else { text })
    }
}

impl io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.total += bytes.len() as u64;
        if *self.total > limits::RENDERED_BYTES {
            let limit = ByteSize(limits::RENDERED_BYTES);
            return Err(io::Error::other(format!(
                "the block's templates render to more than the limit of {limit}"
            )));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn error(source: &str) -> String {
        render(source, &json!({"a": {"b": 1}})).unwrap_err().to_string()
    }

    #[test]
    fn values_are_not_html_escaped_and_helpers_quote() {
        let vars = json!({"text": "<a & 'b'>", "ports": [80, 443]});
        let source = "{{text}}|{{json ports}}|{{shell text}}|{{shell ports}}|{{ruby this}}";
        assert_eq!(
            render(source, &vars).unwrap(),
            r#"<a & 'b'>|[80,443]|"<a & 'b'>"|80 443|{"text" => "<a & 'b'>", "ports" => [80, 443]}"#
        );
    }

    #[test]
    fn a_missing_variable_is_named_with_its_line() {
        for tag in ["{{a.c}}", "{{json a.c}}", "{{shell a.c}}", "{{#each a.c}}x{{/each}}"] {
            let expected = r#"line 2: the variable "a.c" is not in vars"#;
            assert_eq!(error(&format!("one\n{tag}")), expected, "{tag}");
        }
    }

    #[test]
    fn a_syntax_error_gives_the_line_and_none_of_the_text() {
        let message = error("password = hunter2\n{{#if a}} {{/each}}");
        assert!(message.starts_with("line 2: ") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn cutting_a_template_changes_neither_its_result_nor_its_error() {
        // No comment follows a ~: uncut, the crate lets that ~ reach past the comment.
        let lines = [
            "text",
            "",
            "  {{name}} é  ",
            "{{~name}}",
            "{{name~}} \n x {{name}}",
            "{{! note }}",
            "{{!-- a }}\n{{#if}} --}}",
            "\\{{#if}}",
            "\\\\{{name}}",
            "{{json\nlist}}",
            "{{#if name}}a{{else}}b{{/if}}",
            "{{{{raw}}}}\n{{#x}}\ny\n{{{{/raw}}}}",
            "{{{name}}}",
        ];
        fn block(random: &mut fastrand::Rng, lines: &[&str], depth: usize) -> String {
            let mut line = |_| match random.usize(0..60) {
                0..5 if depth < 2 => format!(
                    "  {{{{#if no}}}}\n{}\n{{{{else}}}}\n{}\n  {{{{/if}}}}",
                    block(random, lines, depth + 1),
                    block(random, lines, depth + 1)
                ),
                5..10 if depth < 2 => format!(
                    "{{{{#each @root.list as |item|}}}}\n{{{{@index}}}} {{{{item.name}}}}\n{{{{../name}}}}\n{}\n{{{{/each}}}}",
                    block(random, lines, depth + 1)
                ),
                10 if random.usize(0..8) == 0 => "{{absent}}".to_owned(),
                _ => lines[random.usize(..lines.len())].to_owned(),
            };
            (0..8).map(&mut line).collect::<Vec<_>>().join("\n")
        }
        let vars = json!({"name": "n", "list": [{"name": "a", "list": []}, {"name": "b", "list": []}]});
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let source = block(&mut random, &lines, 0);
            let [whole, cut] = [usize::MAX, random.usize(10..300)].map(|size| {
                let mut output = Bounded { bytes: Vec::new(), total: &mut 0 };
                let has_seams = render_in_pieces(&source, &vars, &SecretEnv::default(), size, &mut output);
                has_seams.and_then(|has_seams| output.into_text(has_seams)).map_err(|error| error.to_string())
            });
            assert_eq!(whole, cut, "{source}");
        }
    }

    #[test]
    fn a_long_template_is_compiled_in_short_pieces_even_inside_a_block() {
        let source = format!("{{{{#if a}}}}\n{}{{{{/if}}}}", "key = {{a.b}}\n".repeat(100_000));
        assert!(
            pieces::cut(&source, PIECE_BYTES)
                .unwrap()
                .iter()
                .all(|piece| piece.text.len() <= 2 * PIECE_BYTES)
        );
        assert!(error(&"{{a.b}}".repeat(1_000_000)).contains("too many tags"));
    }

    #[test]
    fn pieces_that_are_compiled_for_each_use_see_their_block() {
        let body = format!("{}{{{{this}}}}{{{{@index}}}}\n", "é".repeat(400)).repeat(COMPILED_PIECES + 100);
        let rendered =
            render(&format!("{{{{#each list}}}}{body}{{{{/each}}}}"), &json!({"list": ["a", "b"]}));
        let expected = ["a0", "b1"].map(|item| body.replace("{{this}}{{@index}}", item)).concat();
        assert!(rendered.unwrap() == expected);
    }

    #[test]
    fn nested_helpers_cannot_grow_without_bound() {
        let source = format!("{{{{json {}a{}}}}}", "(json ".repeat(40), ")".repeat(40));
        assert!(error(&source).contains("more than the limit of 4.0 MiB"));
    }

    #[test]
    fn runaway_recursion_is_refused() {
        assert!(error(&"{{#if a}}".repeat(100_000)).contains("limit of 50"));
        assert!(error(&format!("{{{{json {}}}}}", "(json ".repeat(100_000))).contains("limit of 50"));
        assert!(error(r#"{{#*inline "p"}}{{> p}}{{/inline}}{{> p}}"#).contains("partials"));
        assert!(error(&format!("{{{{json {}", "(json ".repeat(100_000))).contains("limit of 50"));
    }
}
