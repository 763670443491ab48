//! The forms in which ordinary use prints a secret: its parts, and its quoted spellings.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

/// Values that settings files are full of, and that are nobody's secret.
const COMMONPLACE: [&str; 5] = ["true", "false", "null", "none", "utf-8"];

/// The values inside a secret that is JSON, TOML, or lines such as `KEY=value` and `key: value`.
pub fn values_inside(secret: &str) -> Vec<String> {
    let secret = crate::base::local::without_bom(secret);
    let mut values = Vec::new();
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(secret) {
        add_json(&json, &mut values);
    } else {
        if let Ok(table) = secret.parse::<toml::Table>() {
            add_toml(&table.into(), &mut values);
        }
        values.extend(secret.lines().filter_map(assigned_text).flat_map(readings));
    }
    let in_urls: Vec<String> = (values.iter().map(String::as_str).chain([secret]))
        .filter(|value| value.contains("://") && !value.trim().contains(char::is_whitespace))
        .flat_map(passwords_in_url)
        .collect();
    values.extend(in_urls);
    values.retain(|value| !COMMONPLACE.iter().any(|word| word.eq_ignore_ascii_case(value)));
    values
}

fn add_json(value: &Value, values: &mut Vec<String>) {
    match value {
        Value::String(text) => values.push(text.clone()),
        Value::Number(number) => values.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| add_json(item, values)),
        Value::Object(members) => members.values().for_each(|member| add_json(member, values)),
        Value::Null | Value::Bool(_) => {}
    }
}

fn add_toml(value: &toml::Value, values: &mut Vec<String>) {
    match value {
        toml::Value::String(text) => values.push(text.clone()),
        toml::Value::Array(items) => items.iter().for_each(|item| add_toml(item, values)),
        toml::Value::Table(members) => members.values().for_each(|member| add_toml(member, values)),
        _ => {}
    }
}

/// What follows the key in a line such as `export KEY=value` or `- key: value`.
fn assigned_text(line: &str) -> Option<&str> {
    let line = line.trim().trim_start_matches("export ").trim_start_matches("- ");
    let after_key = line.trim_start_matches(|c: char| c.is_alphanumeric() || "_-.\"'".contains(c));
    let separated = after_key.trim_start().strip_prefix('=').or(after_key.strip_prefix(": "));
    separated.filter(|_| after_key.len() < line.len()).map(str::trim)
}

/// The value as readers of such files take it: they disagree about quotes and comments.
fn readings(text: &str) -> Vec<String> {
    let without_comment = text.split(" #").next().unwrap_or(text).trim_end();
    let unquoted = without_comment.trim_end_matches([',', ';']).trim_matches(['"', '\'']);
    let as_shell = shlex::split(text).map(|words| words.join(" "));
    [text, without_comment, unquoted].map(str::to_owned).into_iter().chain(as_shell).collect()
}

/// The password of a URL, in each spelling in which a program may print it.
pub fn passwords_in_url(url: &str) -> Vec<String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    // By hand, because people leave out the scheme and do not escape `@`.
    let Some((login, _)) = rest.split('?').next().and_then(|rest| rest.rsplit_once('@')) else {
        return Vec::new();
    };
    // With no password, the user's name is a token.
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let password = if password.is_empty() { user } else { password };
    let decoded = percent_decode_str(password).decode_utf8_lossy();
    vec![password.into(), utf8_percent_encode(&decoded, NON_ALPHANUMERIC).to_string(), decoded.into()]
}

/// The other ways in which shells and JSON write one line of a secret.
pub fn spellings(line: &str) -> Vec<String> {
    let is_plain = line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_.".contains(&byte));
    // The original bytes of a binary file are lost here, so its spellings would match nothing.
    if is_plain || line.contains(char::REPLACEMENT_CHARACTER) {
        return Vec::new();
    }
    let escaping = |is_special: &dyn Fn(char) -> bool| {
        line.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect::<String>()
    };
    let json = Value::from(line).to_string();
    let mut spellings = vec![
        // `echo $SECRET`.
        line.split_ascii_whitespace().collect::<Vec<_>>().join(" "),
        // `set -x` in bash and zsh, and in BusyBox; then PowerShell, SQL and YAML.
        line.replace('\'', r"'\''"),
        line.replace('\'', r#"'"'"'"#),
        line.replace('\'', "''"),
        // `export -p`, and `printf %q`.
        escaping(&|c| "\"\\$`".contains(c)),
        escaping(&|c| " !\"$&'()*,;<>?[\\]^`{|}".contains(c)),
        // The `$'…'` of bash and of zsh, which they use for a tab, and outside ASCII in the C locale.
        line.bytes().map(|byte| ansi_c(byte, format!("\\{byte:o}"))).collect(),
        line.bytes().map(|byte| ansi_c(byte, zsh_meta(byte))).collect(),
        json[1..json.len() - 1].to_owned(),
    ];
    spellings.retain(|spelling| spelling != line);
    spellings
}

fn zsh_meta(byte: u8) -> String {
    match byte & 0x7f {
        control @ ..0x20 => format!("\\M-\\C-{}", char::from(control + 0x40)),
        other => format!("\\M-{}", char::from(other)),
    }
}

fn ansi_c(byte: u8, outside_ascii: String) -> String {
    match byte {
        b'\t' => r"\t".into(),
        b'\'' | b'\\' => format!("\\{}", char::from(byte)),
        0x80.. => outside_ascii,
        _ => char::from(byte).into(),
    }
}
