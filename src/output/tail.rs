//! The end of a step's output, in bounded memory.

use regex::Regex;

/// How many lines an error quotes.
const QUOTED_LINES: usize = 20;
/// How many lines are kept, unless they are longer than `KEPT_BYTES` together.
pub(super) const KEPT_LINES: usize = 200;
const KEPT_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct Tail {
    text: String,
    left_out: Option<Regex>,
}

impl Tail {
    pub fn push(&mut self, lines: &str) {
        self.text.push_str(lines);
        if self.text.len() > KEPT_BYTES / 4 {
            self.text.drain(..self.text.len() - self.kept().len());
        }
    }

    /// Keeps lines that say nothing of the cause out of [`Self::last_lines`].
    pub fn leave_out(&mut self, lines: &Regex) {
        self.left_out = Some(lines.clone());
    }

    /// The lines for an error to quote, without blank ones.
    pub fn last_lines(&self) -> String {
        let is_left_out = |line: &str| self.left_out.as_ref().is_some_and(|pattern| pattern.is_match(line));
        let lines = self.text.lines().rev().filter(|line| !line.trim().is_empty() && !is_left_out(line));
        let mut lines: Vec<&str> = lines.take(QUOTED_LINES).collect();
        lines.reverse();
        lines.join("\n")
    }

    /// All that is kept.
    pub fn kept(&self) -> &str {
        let start =
            memchr::memrchr_iter(b'\n', self.text.as_bytes()).nth(KEPT_LINES).map_or(0, |end| end + 1);
        &self.text[start.max(self.text.ceil_char_boundary(self.text.len().saturating_sub(KEPT_BYTES)))..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_200_lines_are_kept() {
        let mut tail = Tail::default();
        let lines: Vec<String> = (0..50_000).map(|number| format!("{number}\n")).collect();
        for line in &lines {
            tail.push(line);
        }
        assert_eq!(tail.kept(), lines[49_800..].concat());
        assert_eq!(tail.last_lines() + "\n", lines[49_980..].concat());
    }

    #[test]
    fn long_lines_take_bounded_memory() {
        let mut tail = Tail::default();
        for _ in 0..100 {
            tail.push(&"é".repeat(30_000));
        }
        assert_eq!(tail.text.len(), KEPT_BYTES);
    }
}
