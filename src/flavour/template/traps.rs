//! Where handlebars would silently give something other than what people mean.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::{Captures, Regex};

use super::pieces::TAG;

/// `{{log}}` calls the helper of that name, and writes nothing. `{{[log]}}` is the variable.
pub fn prefer_variables(source: &str) -> Cow<'_, str> {
    static BARE_HELPER: LazyLock<Regex> = LazyLock::new(|| {
        let helpers =
            "json|shell|ruby|powershell|log|raw|len|lookup|each|with|if|unless|and|or|not|eq|ne|gte?|lte?";
        Regex::new(&format!(r"^(\{{\{{[~{{&\s]*)({helpers})([~}}\s]*)$")).expect("the pattern is valid")
    });
    TAG.replace_all(source, |tag: &Captures| BARE_HELPER.replace(&tag[0], "$1[$2]$3").into_owned())
}

/// Refuses a backslash that handlebars takes for an escape, where it looks like a part of a path.
pub fn check_backslashes(source: &str) -> Result<()> {
    let continues_path = |character: char| character.is_alphanumeric() || ":})$%._".contains(character);
    for found in TAG.find_iter(source) {
        let (before, after) = (&source[..found.start()], &source[found.end()..]);
        let starts_share = || after.split_once("}}").is_some_and(|(_, rest)| rest.starts_with('\\'));
        let advice = match found.as_str() {
            r"\{{" if before.ends_with(continues_path) => {
                r"would leave the tag as text. In a path, write \\{{. For text, use a {{{{raw}}}} block"
            }
            r"\\" if after.starts_with("{{") && !before.ends_with(continues_path) && starts_share() => {
                r"would be dropped. For a share, write \\\{{"
            }
            _ => continue,
        };
        bail!("line {}: a backslash before a tag {advice}", before.matches('\n').count() + 1);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::flavour::template::render;

    #[test]
    fn a_variable_may_have_a_helpers_name() {
        let vars = json!({"log": "l", "raw": "r", "shell": "a b", "list": ["x"]});
        let source = "{{log}} {{{raw}}} {{~ shell }} {{shell shell}} {{#each list as |json|}}{{json}}{{/each}} \
                      {{{{raw}}}}{{log}}{{{{/raw}}}} \\{{log}}";
        assert_eq!(render(source, &vars).unwrap(), "l ra b 'a b' x {{log}} {{log}}");
        let missing = render("{{log}}", &json!({})).unwrap_err();
        assert_eq!(missing.to_string(), r#"line 1: the variable "log" is not in vars"#);
    }

    #[test]
    fn a_windows_path_is_right_or_refused() {
        let rendered = |source: &str| render(source, &json!({"a": "x"})).map_err(|error| error.to_string());
        for source in [
            r"C:\{{a}}",
            r"C:\apps\{{a}}\logs",
            r"{{a}}\{{a}}",
            r"CORP\{{a}}",
            r"%Data%\{{a}}",
            r".\{{a}}",
            r"(x86)\{{a}}",
            r"p = \\{{a}}\share",
        ] {
            assert!(
                rendered(&format!("\n{source}")).unwrap_err().starts_with("line 2: a backslash"),
                "{source}"
            );
        }
        let escaped = r#"C:\\{{a}}\\{{a}}\logs \\\{{a}}\share "\{{a}}" {{{{raw}}}}b{{a}}{{{{/raw}}}}"#;
        assert_eq!(rendered(escaped).unwrap(), r#"C:\x\x\logs \\x\share "{{a}}" b{{a}}"#);
    }
}
