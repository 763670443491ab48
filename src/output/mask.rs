//! Finds known secrets in a line of text.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::forms;

pub const MASK: &str = "[masked]";

/// Longer lines of a secret are matched in pieces, which bounds what must be held back.
pub(super) const LONGEST_PATTERN: usize = 256;

/// A shorter secret or line of one, such as `3` or `}`, is masked only where it is a whole line.
const SHORTEST_DISTINCT_LINE: usize = 4;
/// A shorter value from inside a secret, such as a port, is masked only where it is a whole word.
const SHORTEST_DISTINCT_VALUE: usize = 8;

/// Masks each line of each secret, so that indentation and line endings do not matter.
#[derive(Clone, Default)]
pub struct Masker {
    patterns: Option<AhoCorasick>,
    /// The patterns from this one on match only whole words.
    first_word: usize,
    whole_lines: Arc<HashSet<String>>,
}

impl Masker {
    pub fn new(secrets: &[String]) -> Self {
        let (mut anywhere, mut words, mut whole_lines) = (HashSet::new(), HashSet::new(), HashSet::new());
        let values: Vec<String> = secrets.iter().flat_map(|secret| forms::values_inside(secret)).collect();
        for (index, secret) in secrets.iter().chain(&values).enumerate() {
            let is_whole_secret = index < secrets.len();
            // Output is matched after the same cleaning.
            let printed = super::lines::plain_text(secret);
            for line in printed.lines().map(str::trim).filter(|line| !line.is_empty()) {
                if line.len() < SHORTEST_DISTINCT_LINE {
                    whole_lines.extend(is_whole_secret.then(|| line.to_owned()));
                    continue;
                }
                let is_distinct = is_whole_secret || line.len() >= SHORTEST_DISTINCT_VALUE;
                let patterns = if is_distinct { &mut anywhere } else { &mut words };
                for spelling in forms::spellings(line).iter().map(String::as_str).chain([line]) {
                    patterns.extend(pieces(spelling).map(str::to_owned));
                }
            }
            // A secret of short lines alone is still masked where `echo $SECRET` joins them.
            if printed.lines().all(|line| line.trim().len() < SHORTEST_DISTINCT_LINE) {
                let joined = printed.split_whitespace().collect::<Vec<_>>().join(" ");
                anywhere.extend(
                    pieces(&joined).filter(|piece| piece.len() >= SHORTEST_DISTINCT_VALUE).map(str::to_owned),
                );
            }
        }
        let first_word = anywhere.len();
        let patterns = (first_word + words.len() > 0).then(|| {
            // A DFA takes longer to build than most output takes to scan.
            let mut builder = AhoCorasick::builder();
            builder.kind(Some(AhoCorasickKind::ContiguousNFA));
            builder.build(anywhere.into_iter().chain(words)).expect("secrets are limited in size")
        });
        Self { patterns, first_word, whole_lines: whole_lines.into() }
    }

    /// The secret parts of `text`: in order, and neither overlapping nor touching.
    pub(super) fn find(&self, text: &str, is_whole_line: bool) -> Vec<Range<usize>> {
        let mut found: Vec<Range<usize>> = Vec::new();
        if is_whole_line && self.whole_lines.contains(text.trim()) {
            found.push(0..text.len());
        } else if let Some(patterns) = &self.patterns {
            // Matches arrive ordered by their ends.
            for hit in patterns.find_overlapping_iter(text) {
                let mut range = hit.range();
                let is_inside_word = text[..range.start].ends_with(char::is_alphanumeric)
                    || text[range.end..].starts_with(char::is_alphanumeric);
                if is_inside_word && hit.pattern().as_usize() >= self.first_word {
                    continue;
                }
                while let Some(earlier) = found.pop_if(|earlier| earlier.end >= range.start) {
                    range.start = range.start.min(earlier.start);
                }
                found.push(range);
            }
        }
        found
    }

    /// Masks a message of our own, which may quote the host or the user.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (mut masked, mut at) = (String::new(), 0);
        for secret in self.find(text, true) {
            masked.extend([&text[at..secret.start], MASK]);
            at = secret.end;
        }
        if at == 0 { text.into() } else { (masked + &text[at..]).into() }
    }

    /// Masks text in which escape sequences may split a secret. Of those, it keeps the colours.
    pub fn mask_coloured(&self, text: &str) -> String {
        if !text.contains('\x1b') {
            return self.mask(text).into();
        }
        let mut assembler = super::Assembler::new(self.clone());
        assembler.push(text.as_bytes());
        assembler.finish();
        assembler.take().console.trim_end().to_owned()
    }
}

/// Covers a line with pieces of full length; the last overlaps the one before it.
fn pieces(line: &str) -> impl Iterator<Item = &str> {
    let last = line.ceil_char_boundary(line.len().saturating_sub(LONGEST_PATTERN));
    let mut start = 0;
    let leading = std::iter::from_fn(move || {
        let end = line.floor_char_boundary(start + LONGEST_PATTERN);
        (start < last).then(|| &line[std::mem::replace(&mut start, end)..end])
    });
    leading.chain([&line[last..]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_in_the_forms_that_ordinary_use_prints() {
        let cases = [
            (r#"{"db": {"password": "s3cr\"et"}, "pin": 4711}"#, r#"s3cr"et 4711"#, "[masked] [masked]"),
            ("export A='two words' # note\r\nB=hunter2\r\n", "<two words> hunter2", "<[masked]> [masked]"),
            (
                "[db]\npassword = \"a\\u0062cdefgh\"\nkeys = ['first-key']",
                "abcdefgh first-key",
                "[masked] [masked]",
            ),
            ("users:\n  - token: abc123xyz\n", "got abc123xyz", "got [masked]"),
            ("URL=postgres://app:p%40ssw0rd@db/app", "bad p@ssw0rd", "bad [masked]"),
            ("it's mine", r"+ echo 'it'\''s mine'", "+ echo '[masked]'"),
            ("it's mine", r#"+ echo 'it'"'"'s mine'"#, "+ echo '[masked]'"),
            ("it's $mine", r"it\'s\ \$mine", "[masked]"),
            ("two  spaces\tand a tab", "two spaces and a tab", "[masked]"),
            ("pässword", r"+ echo $'p\303\244ssword'", "+ echo $'[masked]'"),
            ("3\n", "3", "[masked]"),
        ];
        let wrong: Vec<_> = (cases.iter())
            .map(|(secret, output, expected)| (Masker::new(&[secret.to_string()]).mask(output), expected))
            .filter(|(masked, expected)| masked != *expected)
            .collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn short_secrets_and_common_values_leave_other_text_alone() {
        let masker = Masker::new(&["3\n".into(), "DEBUG=true\nUSER=root\nN=1\n".into()]);
        let output = "3 of 30 done in 1.3 s: true, in a chroot";
        assert_eq!(masker.mask(output), output);
    }
}
