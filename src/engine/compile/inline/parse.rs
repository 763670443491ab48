//! Reads a shell script with `brush-parser`, as far as that can.

use std::ops::Range;

use brush_parser::{ParseError, ParserOptions, Token, TokenizerError, ast};

use super::locate::Locator;
use crate::base::limits;

pub const OPEN_QUOTE: &str = "a quote is never closed";

/// The parser recurses once for each nested expansion, so its stack is sized by their number.
const STACK_BYTES: usize = 16 << 20;
const STACK_BYTES_PER_EXPANSION: usize = 16 << 10;
const MOST_EXPANSIONS: usize = 50_000;
/// The parser reads the last branch of a `case` twice, so its time doubles with each level.
const DEEPEST_CASE: usize = 6;
/// How much text may be parsed, in all, in the search for the first unreadable command.
const SEARCH_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Parsed {
    /// The statements of each line at the top level. A line may continue over several.
    pub lines: Vec<Vec<Statement>>,
    pub unread: Option<Unread>,
}

/// The end of a script, from the first command that the parser cannot read.
pub struct Unread {
    pub offset: usize,
    pub line: usize,
    /// What is wrong, if no shell would accept it either.
    pub error: Option<&'static str>,
}

/// Pipelines that are joined by `&&` or `||`.
pub struct Statement {
    pub pipelines: Vec<Pipeline>,
    pub has_or: bool,
    pub is_background: bool,
}

pub struct Pipeline {
    pub span: Range<usize>,
    pub is_negated: bool,
    pub commands: Vec<Command>,
}

pub struct Command {
    pub span: Range<usize>,
    pub kind: Kind,
}

pub enum Kind {
    /// The name and the arguments, without their quotes.
    Simple(Vec<String>),
    /// Assignments alone, of which the last has this value.
    Assignment(String),
    /// `[[ … ]]` or `(( … ))`.
    Test,
    /// A group, a loop, an `if` or a `case`, with each of its bodies but not its conditions.
    Compound(Vec<Vec<Statement>>),
    Function(String, Box<Command>),
    Other,
}

pub fn parse(script: &str) -> Parsed {
    let expansions = ["$(", "${", "$["].iter().map(|opening| script.matches(opening).count()).sum::<usize>();
    let nothing_read =
        || Parsed { lines: Vec::new(), unread: Some(Unread { offset: 0, line: 1, error: None }) };
    if script.len() as u64 > limits::CHECKED_INLINE_BYTES || expansions > MOST_EXPANSIONS {
        return nothing_read();
    }
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES + expansions * STACK_BYTES_PER_EXPANSION);
    // The parser panics on some input, such as a descriptor's number that is too large.
    std::thread::scope(|scope| thread.spawn_scoped(scope, || parse_readable_start(script)).ok()?.join().ok())
        .unwrap_or_else(nothing_read)
}

/// The statements of a script that is readable as a whole.
fn statements(script: &str) -> Option<Vec<Vec<Statement>>> {
    let (tokens, program) = syntax_tree(script).ok()?;
    Locator::new(script, &tokens).program(&program)
}

fn parse_readable_start(script: &str) -> Parsed {
    if let Some(lines) = statements(script) {
        return Parsed { lines, unread: None };
    }
    let offset = readable_length(script);
    let (lines, offset) = statements(&script[..offset]).map_or((Vec::new(), 0), |lines| (lines, offset));
    let line = script[..offset].matches('\n').count() + 1;
    let error = certain_error(&script[offset..]).filter(|_| !script.contains("alias"));
    Parsed { lines, unread: Some(Unread { offset, line, error }) }
}

/// Adds lines until they make whole commands, again and again. The parser's own position would be
/// too late: a quote that is left open pairs with the next one, wherever that is.
fn readable_length(script: &str) -> usize {
    let (mut start, mut end, mut parsed_bytes) = (0, 0, 0);
    for line in script.split_inclusive('\n') {
        end += line.len();
        parsed_bytes += end - start;
        if parsed_bytes > SEARCH_BYTES {
            break;
        }
        if !line.ends_with("\\\n") && statements(&script[start..end]).is_some() {
            start = end;
        }
    }
    start
}

/// The error is `None` for a script that nests too deeply to parse.
fn syntax_tree(script: &str) -> Result<(Vec<Token>, ast::Program), Option<ParseError>> {
    let options = ParserOptions::default();
    let tokens = brush_parser::uncached_tokenize_str(script, &options.tokenizer_options())
        .map_err(|inner| ParseError::Tokenizing { inner, position: None })?;
    if nests_too_deeply(&tokens) {
        return Err(None);
    }
    let program = brush_parser::parse_tokens(&tokens, &options)?;
    Ok((tokens, program))
}

fn nests_too_deeply(tokens: &[Token]) -> bool {
    let mut open: Vec<&str> = Vec::new();
    let mut starts_command = true;
    for token in tokens {
        let (text, is_operator) = (token.to_str(), matches!(token, Token::Operator(..)));
        if starts_command || is_operator {
            match (text, open.last().copied()) {
                ("(" | "{" | "if" | "case" | "for" | "while" | "until", _) => open.push(text),
                (")", Some("(")) | ("}" | "fi" | "esac" | "done", _) => drop(open.pop()),
                _ => {}
            }
            let cases = open.iter().filter(|opening| **opening == "case").count();
            if open.len() > limits::NESTING || cases > DEEPEST_CASE {
                return true;
            }
        }
        let leads_on =
            ["{", "!", "if", "then", "elif", "else", "while", "until", "do", "}", "fi", "done", "esac"];
        starts_command = is_operator || starts_command && leads_on.contains(&text);
    }
    false
}

/// Names the error in text that holds none of the constructs that the parser is known to misread.
fn certain_error(text: &str) -> Option<&'static str> {
    let has_quote_in_braces = text
        .split("${")
        .skip(1)
        .any(|rest| rest.split('}').next().is_some_and(|inside| inside.contains(['\'', '"', '(', '#'])));
    let doubtful = ["select", "coproc", "[[", "((", "( (", "$'", "$[", "$$(", "<<"];
    if doubtful.iter().any(|construct| text.contains(construct))
        || has_quote_in_braces
        || text.contains("case") && text.contains("$(")
    {
        return None;
    }
    match syntax_tree(text).err()?? {
        ParseError::Tokenizing { inner, .. } => match inner {
            TokenizerError::UnterminatedSingleQuote(_)
            | TokenizerError::UnterminatedDoubleQuote(_)
            | TokenizerError::UnterminatedBackquote(_) => Some(OPEN_QUOTE),
            TokenizerError::UnterminatedExpansion | TokenizerError::UnterminatedVariable => {
                Some("a $( or ${ is never closed")
            }
            _ => None,
        },
        ParseError::ParsingAtEndOfInput => Some("the command is never finished"),
        ParseError::ParsingNear(position) => {
            // The parser stops at the token that it cannot take, or just after it.
            let (before, after) = text.split_at_checked(position.byte_offset)?;
            let words = [before.split_whitespace().next_back(), after.split([' ', '\t', '\n']).next()];
            let is_misplaced = |word: &str| {
                ["then", "elif", "else", "fi", "do", "done", "esac"].contains(&word.trim_end_matches(';'))
            };
            let is_plain = !text.contains(['(', '{']);
            (is_plain && words.into_iter().flatten().any(is_misplaced)).then_some("a keyword is out of place")
        }
        _ => None,
    }
}
