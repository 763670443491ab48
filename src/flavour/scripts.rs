//! Turns `inline` lists and script files into scripts for the host's interpreters.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

use crate::base::Platform;
use crate::base::local;
use crate::engine::{OPEN_QUOTE, syntax_error};
use crate::plan::{Body, Entries, Script};
use crate::schema::choice;

choice! {
    pub enum Interpreter {
        Sh = "sh",
        PowerShell = "powershell",
        Cmd = "cmd",
        Raw = "raw",
    }
}

impl Interpreter {
    pub fn usual_on(platform: Platform) -> Self {
        match platform {
            Platform::Unix => Self::Sh,
            Platform::Windows => Self::PowerShell,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineEndings {
    Unix,
    AsSaved,
}

impl LineEndings {
    pub fn apply(self, text: &str) -> Cow<'_, str> {
        if self == Self::Unix && text.contains('\r') {
            String::from_utf8(to_unix(text.as_bytes())).expect("only ASCII changed").into()
        } else {
            text.into()
        }
    }
}

/// A lone CR ends a line only in a file that has no LF at all.
fn to_unix(bytes: &[u8]) -> Vec<u8> {
    if !bytes.contains(&b'\n') {
        return bytes.iter().map(|byte| if *byte == b'\r' { b'\n' } else { *byte }).collect();
    }
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    lines
        .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]))
        .flatten()
        .copied()
        .collect()
}

pub fn entries(entries: &[String], endings: LineEndings) -> Entries {
    // Splitting a CRLF file at "\n" leaves a CR at the end of each entry.
    let clean = |entry: &String| {
        let line = format!("{}\n", local::without_bom(entry));
        let mut line = endings.apply(&line).into_owned();
        line.pop();
        line
    };
    Entries(entries.iter().map(clean).collect())
}

pub fn from_inline(inline: &[String], interpreter: Interpreter, endings: LineEndings) -> Script {
    let entries = entries(inline, endings);
    let program = match interpreter {
        Interpreter::PowerShell => vec![Script::POWERSHELL.into()],
        Interpreter::Cmd => vec![Script::CMD.into()],
        Interpreter::Sh | Interpreter::Raw => {
            shebang(entries.0.first().map_or("", |first| first.trim_start()))
        }
    };
    let mut script = Script { interpreter: program, body: Body::Inline(entries) };
    // Only for a shell can we tell which entry failed.
    if interpreter == Interpreter::Sh && script.shell().is_none() {
        script.body = Body::Whole(script.text());
    }
    script
}

pub fn from_file(path: &str, platform: Platform, endings: LineEndings) -> Result<Script> {
    let bytes = local::read_bytes(path)?;
    let bytes = bytes.strip_prefix(local::BYTE_ORDER_MARK.as_bytes()).unwrap_or(&bytes);
    let first_line = bytes.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    ensure!(!first_line.contains(&0), "{path} is a program or UTF-16 text, not a script; save it as UTF-8");

    // A NUL further on is the archive of a self-extracting script, which must not change.
    let body =
        if endings == LineEndings::Unix && !bytes.contains(&0) { to_unix(bytes) } else { bytes.to_vec() };
    let interpreter = match (platform, path.to_lowercase().rsplit('.').next()) {
        (Platform::Unix, _) => shebang(&String::from_utf8_lossy(first_line)),
        (Platform::Windows, Some("ps1")) => vec![Script::POWERSHELL.into()],
        (Platform::Windows, Some("cmd" | "bat")) => vec![Script::CMD.into()],
        (Platform::Windows, _) => bail!("{path} must end in .ps1, .cmd or .bat to run on Windows"),
    };
    Ok(Script { interpreter, body: Body::Whole(body.into()) })
}

/// The interpreter that the first line names, and its one argument, as Linux reads them.
/// We start it ourselves, because the staging folder may be mounted `noexec`.
fn shebang(script: &str) -> Vec<String> {
    let line = script.lines().next().and_then(|line| line.strip_prefix("#!"));
    let line = line.map(str::trim).filter(|line| !line.is_empty()).unwrap_or("/bin/sh");
    // After a lone dash, options of our own would be taken for the script's name.
    let words = line.splitn(2, [' ', '\t']).map(str::trim).filter(|word| !["-", "--"].contains(word));
    words.map(str::to_owned).collect()
}

/// Refuses an `inline` list that no Unix shell could read.
pub fn check_syntax(script: &Script) -> Result<()> {
    let Some((entries, shell)) = script.entries().zip(script.shell()) else {
        return Ok(());
    };
    match syntax_error(&entries.text(), shell).and_then(|(line, kind)| Some((entries.locate(line)?.0, kind)))
    {
        Some((position, kind)) => {
            bail!("has a syntax error in the command that starts at {position}: {kind}")
        }
        None => Ok(()),
    }
}

/// Refuses a quote that is left open, if it would be open to PowerShell too.
pub fn check_quotes(script: &Script) -> Result<()> {
    let text = script.shell_entries().map(Entries::text).unwrap_or_default();
    let quotes_alike =
        text.is_ascii() && !["\\", "`", "#", "@'", "@\"", "--%"].iter().any(|mark| text.contains(mark));
    let is_open = quotes_alike && syntax_error(&text, "sh").is_some_and(|(_, kind)| kind == OPEN_QUOTE);
    if is_open { check_syntax(script) } else { Ok(()) }
}
