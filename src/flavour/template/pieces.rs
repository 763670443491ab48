//! Cuts a long template into pieces that are compiled by themselves.
//!
//! For each tag, the handlebars crate counts lines from the start of the source, so its time grows
//! with the square of a template's length. A stretch within one block is replaced here by a
//! call to the helper [`HELPER`], which renders it in the same context.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::Regex;

use crate::base::limits;

pub const HELPER: &str = "tfboot-piece";
/// Follows each cut, and is removed from the result. With it there is visible text on both sides
/// of the cut, so the rules for white space around tags cannot tell.
pub const SEAM: &str = "\u{fdd0}\u{fdef}";
/// Tags times bytes, for a piece that could not be cut: some seconds of work.
const MOST_WORK: usize = 2_000_000_000;

/// A tag, a raw block or an escape.
pub static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s)\\\\+|\\\{\{|\{\{\{\{.*?\{\{\{\{~?\s*/.*?\}\}\}\}|\{\{!--.*?--\}\}|\{\{~?\{.*?\}~?\}\}|\{\{.*?(?:\}\}|\z)";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Piece {
    pub text: String,
    /// For each of its lines, the number in the whole template.
    pub lines: Vec<u32>,
}

/// The pieces, numbered as the helper's calls number them. The last is the outermost.
pub fn cut(source: &str, size: usize) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut outer =
        Piece { text: source.to_owned(), lines: (1..).take(source.split('\n').count()).collect() };
    loop {
        let length = outer.text.len();
        outer = gather(outer, size, &mut pieces)?;
        if outer.text.len() >= length / 2 {
            break;
        }
    }
    let work = outer.text.len().saturating_mul(outer.text.matches("{{").count());
    ensure!(work <= MOST_WORK, "has too many tags with no text between them; split the template");
    pieces.push(outer);
    Ok(pieces)
}

/// Moves stretches of up to `size` bytes into `pieces`, and returns what is left.
fn gather(whole: Piece, size: usize, pieces: &mut Vec<Piece>) -> Result<Piece> {
    let cuts = possible_cuts(&whole.text, size / 2)?;
    if whole.text.len() <= size {
        return Ok(whole);
    }
    let mut left = Piece { text: String::new(), lines: vec![whole.lines[0]] };
    // The place in `whole` up to which all is dealt with, and the index of its line.
    let (mut done, mut line, mut next) = (0, 0, 0);
    let mut take = |end: usize| {
        let (text, first) = (&whole.text[std::mem::replace(&mut done, end)..end], line);
        line += text.matches('\n').count();
        (text, &whole.lines[first..=line])
    };
    while let Some(&(start, scope)) = cuts.get(next) {
        let near = cuts[next..].iter().take_while(|(offset, _)| offset - start <= size);
        let count = near.enumerate().filter(|(_, cut)| cut.1 == scope).last().map_or(0, |(index, _)| index);
        if count > 0 {
            let ((before, numbers), (text, lines)) = (take(start), take(cuts[next + count].0));
            // The call spans two lines, so that what follows it keeps its own line's number.
            left.text.extend([before, &format!("{{{{{HELPER}\n{}}}}}{SEAM}", pieces.len())]);
            left.lines.extend(numbers[1..].iter().chain(lines.last()));
            pieces.push(Piece { text: format!("{SEAM}{text}"), lines: lines.to_vec() });
        }
        next += count.max(1);
    }
    let (rest, numbers) = take(whole.text.len());
    left.text += rest;
    left.lines.extend(&numbers[1..]);
    Ok(left)
}

/// The offsets in the text between tags at which to cut, each with a number for the branch of a
/// block that it is in. Also refuses what would overflow the stack of the parser or the renderer.
fn possible_cuts(source: &str, stride: usize) -> Result<Vec<(usize, usize)>> {
    let (mut cuts, mut open, mut text_start) = (Vec::new(), vec![0], 0);
    for tag in TAG.find_iter(source) {
        cuts.extend(
            cuts_in_text(source, text_start..tag.start(), stride)
                .zip(open.last().copied().into_iter().cycle()),
        );
        text_start = tag.end();

        let inside = tag.as_str().strip_prefix("{{").unwrap_or_default().trim_start_matches(['~', ' ']);
        let word = inside.split([' ', '~', '}']).next();
        match inside.as_bytes() {
            [b'!', ..] | [b'{', b'{', ..] => continue,
            [b'#', b'*' | b'>', ..] | [b'>', ..] => bail!("partials are not supported"),
            [b'#', ..] => open.push(tag.end()),
            [b'/', ..] if open.len() > 1 => drop(open.pop()),
            _ if matches!(word, Some("else" | "^")) => {
                open.last_mut().into_iter().for_each(|scope| *scope = tag.end())
            }
            _ => {}
        }
        let (depth, limit) = (inside.matches(['(', '[', '{']).count().max(open.len() - 1), limits::NESTING);
        ensure!(depth <= limit, "nests deeper than the limit of {limit} levels");
    }
    cuts.extend(
        cuts_in_text(source, text_start..source.len(), stride).zip(open.last().copied().into_iter().cycle()),
    );
    Ok(cuts)
}

/// The offset after the first visible character of a stretch of text, and one in each further
/// `stride` bytes: the parser takes many times the size of what it is given.
fn cuts_in_text(
    source: &str,
    Range { start, end }: Range<usize>,
    stride: usize,
) -> impl Iterator<Item = usize> {
    let cut_from = move |from: usize| {
        // A brace could join the call's own, and a seam of an earlier round must stay whole.
        let is_visible = |character: char| !character.is_whitespace() && !"{\\\u{fdd0}".contains(character);
        let (at, character) =
            source.get(from..end)?.char_indices().find(|(_, character)| is_visible(*character))?;
        Some(from + at + character.len_utf8())
    };
    std::iter::successors(cut_from(start), move |last| {
        cut_from(source.ceil_char_boundary(last.saturating_add(stride)))
    })
}
