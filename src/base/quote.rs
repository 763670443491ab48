//! Writes text as a literal of another language, so that it stays text.

use std::fmt::Write;

use serde_json::Value;

/// One word of POSIX `sh`. Callers refuse NUL, which no shell word can hold.
pub fn shell(text: &str) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(text).expect("only NUL is refused").into_owned()
}

/// One word of POSIX `sh` for a name that need not be UTF-8.
pub fn shell_bytes(bytes: &[u8]) -> String {
    let mut word = String::new();
    for chunk in bytes.utf8_chunks() {
        word += &shell(chunk.valid());
        for byte in chunk.invalid() {
            write!(word, r#""$(printf '\{byte:03o}')""#).expect("a String grows");
        }
    }
    word
}

/// Words of POSIX `sh`, separated by spaces.
pub fn shell_words<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    let quoted: Vec<String> = words.into_iter().map(|word| shell(word.as_ref())).collect();
    quoted.join(" ")
}

/// Assignments for POSIX `sh`, one a line.
pub fn shell_variables(variables: &[(&str, &str)]) -> String {
    variables.iter().map(|(name, value)| format!("{name}={}\n", shell(value))).collect()
}

/// A PowerShell string. PowerShell takes four typographic quotes for the plain one.
pub fn powershell(text: &str) -> String {
    let doubled =
        |c: char| std::iter::repeat_n(c, 1 + usize::from(matches!(c, '\'' | '\u{2018}'..='\u{201b}')));
    format!("'{}'", text.chars().flat_map(doubled).collect::<String>())
}

/// A PowerShell array of strings.
pub fn powershell_list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let quoted: Vec<String> = items.into_iter().map(|item| powershell(item.as_ref())).collect();
    format!("@({})", quoted.join(", "))
}

/// Assignments for PowerShell, one a line.
pub fn powershell_variables(variables: &[(&str, &str)]) -> String {
    variables.iter().map(|(name, value)| format!("${name} = {}\n", powershell(value))).collect()
}

/// A Ruby literal. It is all ASCII, so it means the same in every locale.
pub fn ruby(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(text) => ruby_string(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(ruby).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let pair =
                |(name, member): (&String, &Value)| format!("{} => {}", ruby_string(name), ruby(member));
            format!("{{{}}}", members.iter().map(pair).collect::<Vec<_>>().join(", "))
        }
    }
}

fn ruby_string(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '#' => literal.extend(['\\', character]),
            ' '..='~' => literal.push(character),
            _ => write!(literal, "\\u{{{:x}}}", u32::from(character)).expect("a String grows"),
        }
    }
    literal + "\""
}
