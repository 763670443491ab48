//! The `%s` of a `validate` command, which stands for the path of the new copy. `%%s` is a plain `%s`.

use crate::flavour::scripts::Interpreter;
use crate::plan::Part;

pub fn is_in(command: &str) -> bool {
    command.replace("%%s", "").contains("%s")
}

/// The path comes from a variable, in a form that stays one word whatever quotes stand around it.
pub fn replace(command: &str, interpreter: Interpreter) -> String {
    let name = Part::FILE_VARIABLE;
    let (variable, escape) = match interpreter {
        Interpreter::PowerShell => (format!("${{env:{name}}}"), '`'),
        Interpreter::Cmd => (format!("%{name}%"), '^'),
        Interpreter::Sh | Interpreter::Raw => (format!("${{{name}}}"), '\\'),
    };
    let (mut result, mut rest, mut quote) = (String::new(), command, None);
    while let Some(next) = rest.chars().next() {
        let (length, text) = match (next, quote) {
            ('%', _) if rest.starts_with("%%s") => (3, "%s".into()),
            ('\'', None) if rest.starts_with("'%s'") => (4, format!("\"{variable}\"")),
            ('%', None) if rest.starts_with("%s") => (2, format!("\"{variable}\"")),
            ('%', Some('"')) if rest.starts_with("%s") => (2, variable.clone()),
            ('%', Some(_)) if rest.starts_with("%s") && interpreter == Interpreter::PowerShell => {
                (2, format!("' + {variable} + '"))
            }
            ('%', Some(_)) if rest.starts_with("%s") => (2, format!("'\"{variable}\"'")),
            (_, None | Some('"')) if next == escape => {
                let pair: String = rest.chars().take(2).collect();
                (pair.len(), pair)
            }
            _ => {
                let opens = next == '"' || next == '\'' && interpreter != Interpreter::Cmd;
                quote = if quote == Some(next) { None } else { quote.or(opens.then_some(next)) };
                (next.len_utf8(), next.into())
            }
        };
        result += &text;
        rest = &rest[length..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_one_word_in_any_quotes() {
        let command = r#"a %s '%s' "%s" "-c=%s" 'x %s' \' %s +%%s"#;
        let expected = r#"a "F" "F" "F" "-c=F" 'x '"F"'' \' "F" +%s"#;
        assert_eq!(replace(command, Interpreter::Sh), expected.replace('F', "${TFBOOT_FILE}"));
        assert_eq!(replace(r#"a %s "%s""#, Interpreter::Cmd), r#"a "%TFBOOT_FILE%" "%TFBOOT_FILE%""#);
        assert!(is_in("a %s") && !is_in("date +%%s"));
    }
}
