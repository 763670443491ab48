//! Replaces the text of a block's arguments, where output repeats it, by the arguments' names.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::schema::Value;

/// The fewest non-blank characters in a row that count as taken from an argument.
const SHORTEST_RUN: usize = 8;
/// Shorter values, such as `prod` or `8080`, would mask parts of ordinary words.
const SHORTEST_VALUE: usize = 6;
/// The arguments that hold data, whose values are masked even if they are plain words.
const DATA: [&str; 3] = ["environment.", "vars", "attributes"];

pub fn mask(output: &str, arguments: &Value) -> String {
    let mut search = Search {
        output,
        fragments: output.as_bytes().windows(SHORTEST_VALUE).collect(),
        windows: windows(output).map(|window| (&output[window], None)).collect(),
        found: Vec::new(),
    };
    search.visit("", arguments);
    let runs = search.runs();
    let mut found = [search.found, runs].concat();
    found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));

    let (mut masked, mut copied) = (String::new(), 0);
    for (range, name) in found {
        if range.start >= copied {
            masked.extend([&output[copied..range.start], "[", &name, "]"]);
        }
        copied = copied.max(range.end);
    }
    masked + &output[copied..]
}

/// The arguments may be far larger than the output, so it is the output that is indexed.
struct Search<'a> {
    output: &'a str,
    fragments: HashSet<&'a [u8]>,
    /// Each shortest run of the output, with the first argument that has it too.
    windows: HashMap<&'a str, Option<String>>,
    /// The whole values that the output holds.
    found: Vec<(Range<usize>, String)>,
}

impl Search<'_> {
    fn visit(&mut self, name: &str, value: &Value) {
        match value {
            Value::Map(members) => {
                for (key, member) in members {
                    self.visit(format!("{name}.{key}").trim_start_matches('.'), member);
                }
            }
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    // Errors count the entries of `inline` from 1.
                    let suffix = if name.ends_with("inline") {
                        format!(" {}", index + 1)
                    } else {
                        format!("[{index}]")
                    };
                    self.visit(&format!("{name}{suffix}"), item);
                }
            }
            Value::String(text) if name == "attributes_json" => {
                let parsed = serde_json::from_str::<serde_json::Value>(text).unwrap_or_default();
                self.visit("attributes", &parsed.into());
            }
            Value::String(text) | Value::Number(text) => self.search(name, text),
            Value::Null | Value::Unknown | Value::Bool(_) => {}
        }
    }

    fn search(&mut self, name: &str, text: &str) {
        for window in windows(text) {
            if let Some(source @ None) = self.windows.get_mut(&text[window]) {
                *source = Some(name.to_owned());
            }
        }
        let in_block =
            name.strip_prefix("step[").and_then(|rest| rest.split_once('.')).map_or(name, |(_, rest)| rest);
        if !DATA.iter().any(|data| in_block.starts_with(data)) && !name.ends_with(".content") {
            return;
        }
        for line in text.lines().map(str::trim).filter(|line| line.chars().nth(SHORTEST_VALUE - 1).is_some())
        {
            if line.as_bytes().windows(SHORTEST_VALUE).all(|fragment| self.fragments.contains(fragment)) {
                let places = self.output.match_indices(line);
                self.found.extend(places.map(|(start, _)| (start..start + line.len(), name.to_owned())));
            }
        }
    }

    /// Joins the windows that overlap, and drops the runs that are plain words.
    fn runs(&self) -> Vec<(Range<usize>, String)> {
        let mut runs: Vec<(Range<usize>, String)> = Vec::new();
        for window in windows(self.output) {
            let Some(name) = &self.windows[&self.output[window.clone()]] else {
                continue;
            };
            match runs.last_mut() {
                Some((run, _)) if run.end > window.start => run.end = window.end,
                _ => runs.push((window, name.clone())),
            }
        }
        runs.retain(|(run, _)| !self.output[run.clone()].chars().all(char::is_alphabetic));
        runs
    }
}

/// The place of every run of exactly `SHORTEST_RUN` non-blank characters.
fn windows(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    text.split_inclusive(char::is_whitespace).flat_map(move |word| {
        let offset = start;
        start += word.len();
        let bounds = word.trim_end().char_indices().map(|(index, _)| index).chain([word.trim_end().len()]);
        bounds.clone().zip(bounds.skip(SHORTEST_RUN)).map(move |(from, to)| offset + from..offset + to)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn masked(output: &str) -> String {
        let arguments = json!({
            "environment": {"PKG": "postgresql-16", "STAGE": "prod", "PHRASE": "correct horse"},
            "inline": ["true", "mysqladmin --password='p@ss:w0rd/&x' configure"],
            "step": [{"environment": {"WORD": "swordfish"}}],
            "vars": {"db": ["pg://app:s3cr3t-pw@db/x", 20270102]},
            "attributes_json": r#"{"db": {"user": "walter"}}"#,
        });
        mask(output, &arguments.into())
    }

    #[test]
    fn a_run_from_an_argument_becomes_its_name() {
        assert_eq!(
            masked("Unable to locate package postgresql-16"),
            "Unable to locate package [environment.PKG]"
        );
        assert_eq!(masked("bad login <p@ss:w0rd/&x>"), "bad login <[inline 2]>");
        assert_eq!(masked("é s3cr3t-pw é"), "é [vars.db[0]] é");
    }

    #[test]
    fn a_whole_value_is_masked_even_if_it_is_plain_words() {
        assert_eq!(masked("<correct horse> 20270102"), "<[environment.PHRASE]> [vars.db[1]]");
        assert_eq!(masked("not swordfish"), "not [step[0].environment.WORD]");
        assert_eq!(masked("no user walter"), "no user [attributes.db.user]");
    }

    #[test]
    fn plain_words_and_short_values_stay() {
        let output = "mysqladmin: cannot configure postgresql in prod, s3cr3t";
        assert_eq!(masked(output), output);
    }
}
