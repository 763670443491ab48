//! Separates the host scripts' reports from the output that they are mixed into.
//!
//! A report is the byte 0x1E, the run's nonce, words and a newline. It may start in mid-line.

use std::marker::PhantomData;

use memchr::memmem::Finder;

const LONGEST_MARKER: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Marker {
    /// The launcher is running, on a system with this boot id.
    Hello(String),
    /// The staging folder exists.
    Stage(String),
    /// An earlier run of the same plan is still at work.
    Queued,
    /// The payload is stored, and waits for a terminal.
    Staged,
    /// The payload did not arrive as it was sent, so nothing has run.
    Damaged,
    /// Elevation is over, and steps follow.
    Running,
    /// The shell finds a syntax error in this one of the scripts that were checked.
    Invalid(usize),
    Begin(usize),
    /// The step's guard has not passed, and its files are now placed.
    Preparing,
    /// The step's own command starts now.
    Launch,
    Skip,
    /// No further step begins until we say so.
    Held,
    /// These of the step's files are already right.
    Same(Vec<usize>),
    /// The step is to be planned again, from its value and from the files that are right.
    Ask,
    /// An earlier run has left changes that were neither kept nor undone.
    Unsettled,
    /// The old files are back.
    Restored,
    /// Some old files are still in this journal.
    Unrestored(String),
    /// The SHA-256 of all that a download has sent.
    Sum(String),
    /// The next bytes of the step's value.
    Data(Vec<u8>),
    /// The value is complete, and has this many bytes.
    Value(usize),
    /// The host still waits to be told that this step may begin.
    Before(usize),
    /// With the step's number, since the markers before it may have been lost.
    Exit(StepExit, Option<usize>),
    /// The step failed before or beside its command. The cause is here, or else in the output.
    Fail(String),
    /// All that was printed before our `ping` has come before this.
    Pong,
    Stopping,
    /// No further step begins, because nobody has followed the run.
    Unfollowed,
    /// This could not be removed.
    Leftover(String),
    /// The steps and the clean-up are over.
    Ended,
    /// Nothing holds the output open any more.
    Drained,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepExit {
    pub code: i64,
    /// The line of `inline`, counted over all entries, at which the failing command starts.
    pub line: Option<usize>,
    /// Whether later commands did not run.
    pub is_early: bool,
    /// Whether a check of ours stopped the script, where the shell would have gone on.
    pub is_from_check: bool,
}

#[derive(Debug, PartialEq)]
pub enum Piece<T> {
    Text(Vec<u8>),
    Report(T),
}

/// A kind of report, which has a tag of its own.
pub trait Report: Sized {
    /// What stands between the nonce and the words.
    const SEPARATOR: &str = " ";

    fn parse(kind: &str, rest: &str) -> Option<Self>;
}

pub struct Scanner<T> {
    tag: Finder<'static>,
    held: Vec<u8>,
    kind: PhantomData<T>,
}

impl<T: Report> Scanner<T> {
    pub fn new(nonce: &str) -> Self {
        let tag = Finder::new(&format!("\x1e{nonce}{}", T::SEPARATOR)).into_owned();
        Self { tag, held: Vec::new(), kind: PhantomData }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Vec<Piece<T>> {
        let mut pieces = Vec::new();
        self.held.extend_from_slice(bytes);
        let tag = self.tag.needle();
        let mut rest = &self.held[..];
        loop {
            let found = self.tag.find(rest);
            let text_end = found.unwrap_or_else(|| {
                let possible_start = memchr::memrchr(tag[0], rest).filter(|at| tag.starts_with(&rest[*at..]));
                possible_start.unwrap_or(rest.len())
            });
            if text_end > 0 {
                pieces.push(Piece::Text(rest[..text_end].to_vec()));
            }
            rest = &rest[text_end..];
            let Some(end) = found.and_then(|_| memchr::memchr(b'\n', rest)) else {
                break;
            };
            let line = String::from_utf8_lossy(&rest[tag.len()..end]);
            let line = line.trim_end();
            let (kind, words) = line.split_once(' ').unwrap_or((line, ""));
            pieces.extend(T::parse(kind, words).map(Piece::Report));
            rest = &rest[end + 1..];
        }
        if rest.len() > LONGEST_MARKER {
            pieces.push(Piece::Text(std::mem::take(&mut rest).to_vec()));
        }
        self.held = rest.to_vec();
        pieces
    }
}

impl Report for Marker {
    fn parse(kind: &str, rest: &str) -> Option<Self> {
        let mut numbers = rest.split(' ');
        Some(match kind {
            "queued" => Marker::Queued,
            "damaged" => Marker::Damaged,
            "preparing" => Marker::Preparing,
            "same" => Marker::Same(numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?),
            "ask" => Marker::Ask,
            "unsettled" => Marker::Unsettled,
            "restored" => Marker::Restored,
            "unrestored" => Marker::Unrestored(rest.into()),
            "sum" => Marker::Sum(rest.into()),
            "held" => Marker::Held,
            "pong" => Marker::Pong,
            "stopping" => Marker::Stopping,
            "unfollowed" => Marker::Unfollowed,
            "invalid" => Marker::Invalid(rest.parse().ok()?),
            "hello" => Marker::Hello(rest.into()),
            "stage" => Marker::Stage(rest.into()),
            "staged" => Marker::Staged,
            "running" => Marker::Running,
            "begin" => Marker::Begin(rest.parse().ok()?),
            "launch" => Marker::Launch,
            "data" => Marker::Data(hex::decode(rest.replace(' ', "")).ok()?),
            "value" => Marker::Value(rest.trim().parse().ok()?),
            "skip" => Marker::Skip,
            "before" => Marker::Before(rest.parse().ok()?),
            "exit" => Marker::Exit(
                StepExit {
                    code: numbers.next()?.parse().ok()?,
                    line: numbers.next().and_then(|line| line.parse().ok()),
                    is_early: numbers.clone().any(|flag| flag == "early"),
                    is_from_check: numbers.clone().any(|flag| flag == "check"),
                },
                numbers.next_back().and_then(|last| last.strip_prefix("in=")?.parse().ok()),
            ),
            "fail" => Marker::Fail(rest.into()),
            "leftover" => Marker::Leftover(rest.into()),
            "ended" => Marker::Ended,
            "drained" => Marker::Drained,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pieces, with neighbouring text joined.
    fn scan<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Vec<Piece<Marker>> {
        let mut scanner = Scanner::new("n0nce");
        let mut joined = Vec::new();
        for piece in chunks.flat_map(|chunk| scanner.push(chunk)) {
            match (joined.last_mut(), piece) {
                (Some(Piece::Text(text)), Piece::Text(more)) => text.extend(more),
                (_, piece) => joined.push(piece),
            }
        }
        joined
    }

    #[test]
    fn markers_survive_crlf_unterminated_lines_and_any_chunking() {
        let stream = b"\x1en0nce begin 2\r\nhalf\x1e\x1en0\x1eother exit 0\n\xff\x1en0nce exit -5 3 early in=2\n\x1en0nce exit 0 \n";
        for size in 1..=stream.len() {
            assert_eq!(
                scan(stream.chunks(size)),
                [
                    Piece::Report(Marker::Begin(2)),
                    Piece::Text(b"half\x1e\x1en0\x1eother exit 0\n\xff".to_vec()),
                    Piece::Report(Marker::Exit(
                        StepExit { code: -5, line: Some(3), is_early: true, is_from_check: false },
                        Some(2)
                    )),
                    Piece::Report(Marker::Exit(StepExit::default(), None)),
                ]
            );
        }
    }

    #[test]
    fn an_exit_without_a_code_is_no_exit() {
        assert_eq!(scan([&b"\x1en0nce exit\n\x1en0nce exit x\n"[..]].into_iter()), []);
    }
}
