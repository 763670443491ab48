//! Words problems for Terraform, which shows a provisioner's diagnostics with no file and no line.

use crate::provision::Failure;
use crate::schema::{Problem, Value};

pub fn warning(provisioner: &str, problem: &Problem) -> String {
    format!("Check the arguments of provisioner \"{provisioner}\"{}", line(problem))
}

/// One text for all the problems, since Terraform joins a provisioner's errors into one.
pub fn error(provisioner: &str, failure: Failure) -> String {
    match failure {
        Failure::Invalid(problems) => {
            let lines: String = problems.iter().map(line).collect();
            format!("Invalid arguments for provisioner \"{provisioner}\"{lines}")
        }
        Failure::Other(text) => text,
    }
}

fn line(Problem { path, message }: &Problem) -> String {
    if path.0.is_empty() { format!("\n  {message}") } else { format!("\n  {path}: {message}") }
}

/// Tells a block from others by what is unlikely to be secret: a name or a path, and what it sets.
pub fn describe_block(config: &Value) -> String {
    let first = |list: &Value| match list {
        Value::List(items) => items.first().cloned().unwrap_or_default(),
        _ => Value::Null,
    };
    let (file, script, entry) =
        (first(config.member("file")), first(config.member("scripts")), first(config.member("inline")));
    let step = first(config.member("step"));
    let program =
        entry.as_text().and_then(|text| text.split_whitespace().next()).filter(|word| !word.contains('='));
    let landmarks = [
        ("whose node_name is", config.member("node_name").as_text()),
        ("that runs", config.member("script").as_text().or(script.as_text())),
        ("whose inline starts with", program),
        ("whose first step is", step.member("name").as_text()),
        ("that uploads", file.member("destination").as_text()),
    ];
    let landmark = landmarks.into_iter().find_map(|(words, text)| Some(format!("{words} {:?}, and ", text?)));
    let Value::Map(members) = config else {
        return String::new();
    };
    let is_set = |value: &Value| *value != Value::Null && *value != Value::List(Vec::new());
    let set: Vec<&str> =
        members.iter().filter(|(_, value)| is_set(value)).map(|(name, _)| name.as_str()).collect();
    format!("This is the block {}that sets {}.", landmark.unwrap_or_default(), set.join(", "))
}
