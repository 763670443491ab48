//! Assembles masked lines from a byte stream. The result never depends on how it was chunked.

use std::fmt::Write;
use std::sync::LazyLock;

use encoding_rs::{Decoder, UTF_8};
use regex::Regex;

use super::mask::{LONGEST_PATTERN, MASK, Masker};

/// A longer line is let go in parts of about this size, so memory stays flat.
const PART: usize = 32 * 1024;
/// Consoles that read with Go's line scanner silently drop a line of 64 KiB, and what follows it.
const CONSOLE_LINE: usize = 60 * 1024;
/// The most colour changes that are kept for one part of a line.
const COLOURS_PER_PART: usize = 2048;

static CONTROL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\x00-\x1f\x80-\x9f]").expect("the pattern is valid"));

/// Finished output, in both of its forms.
#[derive(Debug, Default, PartialEq)]
pub struct Lines {
    /// With colours but no other escape sequence, and with long lines broken.
    pub console: String,
    /// With no escape sequence, and with long lines whole.
    pub plain: String,
}

pub struct Assembler {
    decoder: Decoder,
    decoded: String,
    escapes: vte::Parser,
    /// Whether this line has had a control character, and so may be inside a sequence.
    is_parsing: bool,
    line: Line,
}

impl Assembler {
    pub fn new(masker: Masker) -> Self {
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            decoded: String::new(),
            escapes: vte::Parser::default(),
            is_parsing: false,
            line: Line { masker, ..Line::default() },
        }
    }

    pub fn set_masker(&mut self, masker: Masker) {
        self.line.masker = masker;
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.decode(bytes, false);
    }

    /// Ends the stream, and with it an unterminated line. A new stream may follow.
    pub fn finish(&mut self) {
        self.decode(&[], true);
        self.decoder = UTF_8.new_decoder_without_bom_handling();
        self.escapes = vte::Parser::default();
        if !self.line.text.is_empty() {
            self.line.end();
        }
        self.line.colours.clear();
        self.line.follows_return = false;
    }

    pub fn take(&mut self) -> Lines {
        std::mem::take(&mut self.line.finished)
    }

    fn decode(&mut self, bytes: &[u8], last: bool) {
        self.decoded.clear();
        self.decoded.reserve(3 * bytes.len() + 8);
        let _ = self.decoder.decode_to_string(bytes, &mut self.decoded, last);
        let mut rest = self.decoded.as_str();
        loop {
            // Plain text skips the parser, up to the line's first control character.
            if !self.is_parsing {
                let plain;
                (plain, rest) = rest.split_at(CONTROL.find(rest).map_or(rest.len(), |found| found.start()));
                self.line.push(plain);
            }
            let end = memchr::memchr2(b'\n', b'\r', rest.as_bytes());
            let unparsed = &rest[..end.unwrap_or(rest.len())];
            self.is_parsing |= !unparsed.is_empty();
            self.escapes.advance(&mut self.line, unparsed.as_bytes());
            let Some(end) = end else {
                return;
            };
            if std::mem::take(&mut self.is_parsing) {
                // CAN cancels a sequence, so that an unfinished one cannot swallow later lines.
                self.escapes.advance(&mut self.line, b"\x18");
            }
            let is_return = rest.as_bytes()[end] == b'\r';
            if is_return || !self.line.follows_return {
                self.line.end();
            }
            self.line.follows_return = is_return;
            rest = &rest[end + 1..];
        }
    }
}

/// `text` as it would appear in a log.
pub fn plain_text(text: &str) -> String {
    let mut assembler = Assembler::new(Masker::default());
    assembler.push(text.as_bytes());
    assembler.finish();
    assembler.take().plain
}

/// The line being assembled. Colours are kept beside the text, so they cannot hide a secret.
#[derive(Default)]
struct Line {
    masker: Masker,
    text: String,
    /// Sequences, by their offsets in `text`.
    colours: Vec<(usize, String)>,
    /// How much of `text` was already let go. It stays for secrets that span the cut.
    released: usize,
    follows_return: bool,
    console_width: usize,
    finished: Lines,
}

impl Line {
    fn push(&mut self, mut text: &str) {
        const FULL: usize = PART + LONGEST_PATTERN;
        while !text.is_empty() {
            let fitting;
            (fitting, text) = text.split_at(text.ceil_char_boundary(FULL - self.text.len()));
            self.follows_return = false;
            self.text.push_str(fitting);
            if self.text.len() >= FULL {
                self.release_part();
            }
        }
    }

    fn end(&mut self) {
        self.release(self.text.len(), self.released == 0);
        self.finished.plain.push('\n');
        self.finished.console.push('\n');
        self.text.clear();
        (self.released, self.console_width) = (0, 0);
    }

    fn release_part(&mut self) {
        let cut = self.text.floor_char_boundary(PART);
        self.release(cut, false);
        self.finished.console.push('\n');
        self.console_width = 0;

        let dropped = self.text.floor_char_boundary(cut - LONGEST_PATTERN);
        self.text.drain(..dropped);
        self.colours.iter_mut().for_each(|(offset, _)| *offset -= dropped);
        self.released = cut - dropped;
    }

    /// Writes out the text and the colours up to `end`.
    fn release(&mut self, end: usize, is_whole_line: bool) {
        let (text, mut colours) = (std::mem::take(&mut self.text), std::mem::take(&mut self.colours));
        let due = colours.partition_point(|(offset, _)| *offset <= end);
        let mut due = colours.drain(..due).peekable();
        let secrets = self.masker.find(&text, is_whole_line);

        let mut at = self.released;
        let hidden = secrets.into_iter().filter(|s| s.start < end).map(Some);
        for secret in hidden.chain([None]) {
            let visible_end = secret.as_ref().map_or(end, |secret| secret.start);
            while let Some((offset, colour)) = due.next_if(|(offset, _)| *offset <= visible_end) {
                self.write(&text[at..offset.max(at)]);
                self.write_console(&colour);
                at = at.max(offset);
            }
            self.write(&text[at..visible_end.max(at)]);
            if let Some(secret) = secret {
                // One that began in the part before has its mask already.
                if secret.start >= self.released {
                    self.write(MASK);
                }
                at = at.max(secret.end);
            }
        }
        drop(due);
        (self.text, self.colours) = (text, colours);
    }

    fn write(&mut self, text: &str) {
        self.finished.plain.push_str(text);
        self.write_console(text);
    }

    fn write_console(&mut self, text: &str) {
        self.console_width += text.len();
        if self.console_width > CONSOLE_LINE {
            self.finished.console.push('\n');
            self.console_width = text.len();
        }
        self.finished.console.push_str(text);
    }
}

impl vte::Perform for Line {
    fn print(&mut self, character: char) {
        self.push(character.encode_utf8(&mut [0; 4]));
    }

    fn execute(&mut self, control: u8) {
        if control == b'\t' {
            self.print('\t');
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, private: &[u8], cut: bool, action: char) {
        if action != 'm' || !private.is_empty() || cut || self.colours.len() >= COLOURS_PER_PART {
            return;
        }
        let mut colour = String::from("\x1b");
        for (index, parameter) in parameters.iter().enumerate() {
            for (position, number) in parameter.iter().enumerate() {
                let separator = match (index, position) {
                    (0, 0) => '[',
                    (_, 0) => ';',
                    _ => ':',
                };
                write!(colour, "{separator}{number}").expect("a String grows");
            }
        }
        self.colours.push((self.text.len(), colour + "m"));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn assemble(secrets: &[&str], chunks: &[&[u8]]) -> Lines {
        let secrets: Vec<String> = secrets.iter().map(|s| s.to_string()).collect();
        let mut assembler = Assembler::new(Masker::new(&secrets));
        let mut all = Lines::default();
        let mut collect = |assembler: &mut Assembler| {
            let lines = assembler.take();
            all.console += &lines.console;
            all.plain += &lines.plain;
        };
        for chunk in chunks {
            assembler.push(chunk);
            collect(&mut assembler);
        }
        assembler.finish();
        collect(&mut assembler);
        all
    }

    fn plain(secrets: &[&str], text: &str) -> String {
        assemble(secrets, &[text.as_bytes()]).plain
    }

    #[test]
    fn every_line_ending_is_one_newline() {
        assert_eq!(plain(&[], "a\r\nb\rc\n\nd\r\x1b[K\ne"), "a\nb\nc\n\nd\ne\n");
    }

    #[test]
    fn the_console_keeps_colours_and_the_log_keeps_no_sequence() {
        let input = b"\x1b[1;31mred\x1b[0m\x1b[2K\x1b]0;title\x07\x1b(B\tend\xff";
        let lines = assemble(&[], &[input]);
        assert_eq!(lines.console, "\x1b[1;31mred\x1b[0m\tend\u{fffd}\n");
        assert_eq!(lines.plain, "red\tend\u{fffd}\n");
    }

    #[test]
    fn an_unfinished_sequence_ends_with_its_line() {
        assert_eq!(plain(&[], "a\x1b]0;title\nb\x1bP\nc\x1b[\nd\n"), "a\nb\nc\nd\n");
    }

    #[test]
    fn secrets_are_masked_through_colours_overlaps_and_indentation() {
        let lines = assemble(&["hunter2"], &[b"pw=hun\x1b[31mter\x1b[0m2!"]);
        assert_eq!(lines.plain, "pw=[masked]!\n");
        assert_eq!(lines.console, "pw=[masked]\x1b[31m\x1b[0m!\n");
        assert_eq!(plain(&["abcd", "cdef"], "abcdef"), "[masked]\n");
        assert_eq!(
            plain(&["{\r\n  key: 1\r\n}\r\n"], "> key: 1\n}\nf() {}"),
            "> [masked]\n[masked]\nf() {}\n"
        );
        assert_eq!(plain(&["ab\ncd"], "x ab\ncd"), "x ab\n[masked]\n");
    }

    #[test]
    fn a_long_line_is_whole_in_the_log_and_broken_on_the_console() {
        let line = "é".repeat(300_000);
        let lines = assemble(&[], &[line.as_bytes()]);
        assert_eq!(lines.plain, format!("{line}\n"));
        assert_eq!(lines.console.replace('\n', ""), line);
        assert!(lines.console.lines().all(|part| part.len() < 65_536));

        let masks = assemble(&["xxxx"], &["xxxx ".repeat(100_000).as_bytes()]);
        assert!(masks.console.lines().all(|part| part.len() < 65_536));
    }

    #[test]
    fn a_secret_is_masked_wherever_a_long_line_is_cut() {
        let secret: String = (0..700).map(|n| format!("{n:x}")).collect();
        for lead in (PART - secret.len() - 3..PART + LONGEST_PATTERN + 3).step_by(37) {
            let (before, after) = ("-".repeat(lead), "-".repeat(PART));
            let masked = plain(&[&secret], &format!("{before}{secret}{after}"));
            assert_eq!(masked.replace(MASK, ""), format!("{before}{after}\n"), "{lead}");
        }
    }

    fn noisy_output() -> impl Strategy<Value = Vec<u8>> {
        let fragments: &[&[u8]] = &[
            b"\n",
            b"\r",
            b"\r\n",
            b"\x1b",
            b"\x1b[31m",
            b"\x1b[",
            b"\x1b]0;",
            b"\x07",
            b"\x1bP",
            b"hunter2",
            b"hun",
            b"ter2",
            b"first line\nsecond line",
            "é".as_bytes(),
            "日本".as_bytes(),
            b"\xe6",
            b"\xff",
            b"text ",
            &[b'y'; 20_000],
        ];
        let fragment = prop_oneof![
            9 => prop::sample::select(fragments.iter().map(|f| f.to_vec()).collect::<Vec<_>>()),
            1 => prop::collection::vec(any::<u8>(), 0..4),
        ];
        prop::collection::vec(fragment, 0..40).prop_map(|fragments| fragments.concat())
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn any_chunking_gives_the_same_clean_result(
            output in noisy_output(),
            size in prop_oneof![1..8_usize, 8..50_000_usize],
        ) {
            let secrets = ["hunter2", "first line\nsecond line"];
            let whole = assemble(&secrets, &[&output]);
            let chunked = assemble(&secrets, &output.chunks(size).collect::<Vec<_>>());
            prop_assert_eq!(&whole, &chunked);
            for forbidden in ["hunter2", "first line", "second line", "\x1b", "\r"] {
                prop_assert!(!whole.plain.contains(forbidden), "{:?}", forbidden);
            }
            prop_assert_eq!(
                plain_text(&whole.console).replace('\n', ""),
                whole.plain.replace('\n', "")
            );
        }
    }
}
