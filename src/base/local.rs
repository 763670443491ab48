//! Reads the user's files on this machine.

use std::fs::{self, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;

use crate::base::limits;

pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The path with a leading `~` replaced by the home folder.
pub fn expand(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches(BYTE_ORDER_MARK)
}

/// Describes what is at `path`, following links.
pub fn inspect(path: &Path) -> Result<Metadata> {
    // A key given in place of its path must not be printed.
    let text = path.to_string_lossy();
    let is_contents = text.contains(['\n', '\r']) || text.contains("-----BEGIN");
    ensure!(!is_contents || path.exists(), "must be the path of a file, but looks like its contents");
    fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Describes a readable, regular file. Opening a pipe or a device could block for ever.
pub fn readable_file(path: &Path) -> Result<Metadata> {
    let metadata = inspect(path)?;
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(metadata)
}

pub fn read_bytes(path: &str) -> Result<Vec<u8>> {
    read_whole(&expand(path))
}

pub fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let (size, mut bytes) = (readable_file(path)?.len(), Vec::new());
    if size <= limits::READ_BYTES {
        // A file under /proc holds more than its size says.
        let read =
            fs::File::open(path).and_then(|file| file.take(limits::READ_BYTES + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {}", path.display()))?;
    }
    ensure!(
        size.max(bytes.len() as u64) <= limits::READ_BYTES,
        "{} is larger than the limit of {}",
        path.display(),
        ByteSize(limits::READ_BYTES)
    );
    Ok(bytes)
}

/// Passes the path of a secret on only if it may be quoted. A secret of one line that is given in
/// its place looks like a path, except that its folder does not exist.
pub fn path_of_secret(path: &str) -> Result<&str> {
    let file = expand(path);
    let has_folder = file.parent().is_some_and(|folder| folder.file_name().is_some() && folder.exists());
    ensure!(has_folder || file.exists(), "names no file; it takes a path, and not the file's contents");
    Ok(path)
}

/// Reads UTF-8 text, without its byte-order mark.
pub fn read_text(path: &str) -> Result<String> {
    let text = String::from_utf8(read_bytes(path)?)
        .map_err(|_| anyhow!("{path} is not UTF-8 text; save it as UTF-8"))?;
    Ok(without_bom(&text).to_owned())
}

/// Restores a key or certificate as people paste it: indented, with CRLF, with `\n` spelled
/// out by a secret store, or with its line breaks turned into spaces.
pub fn tidy_pem(pasted: &str) -> String {
    let text = without_bom(pasted).trim().trim_matches('"');
    let text = text.replace("\\r", "").replace("\\n", "\n");
    let lines: Vec<&str> = match text.split("-----").collect::<Vec<_>>()[..] {
        ["", begin, body, end, ""] if !text.contains('\n') => {
            let body: Vec<&str> = body.split_whitespace().collect();
            return format!("-----{begin}-----\n{}\n-----{end}-----\n", body.join("\n"));
        }
        _ => text.lines().map(str::trim).collect(),
    };
    lines.join("\n") + "\n"
}
