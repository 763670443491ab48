//! Reads a place on the host, such as the `destination` of a `file` block, which is a path and not a word of any shell.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::Regex;

use crate::base::Platform;

pub struct Destination<'a> {
    /// Without a trailing slash. A relative path starts at the login folder.
    pub path: &'a str,
    pub is_folder: bool,
}

impl<'a> Destination<'a> {
    pub fn new(text: &'a str) -> Self {
        let path = match text.strip_prefix('~') {
            Some("" | "/") => "./",
            Some(rest) if rest.starts_with('/') => rest.trim_start_matches('/'),
            _ => text,
        };
        let is_folder = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
        Self { path: path.trim_end_matches('/'), is_folder }
    }

    /// Refuses a destination that cannot be meant as it is written.
    pub fn check(text: &str, must_be_file: bool) -> Result<()> {
        ensure!(!(must_be_file && Destination::new(text).is_folder), "must name a file, not a folder");
        if let Some(spelling) = expansion(text) {
            bail!(
                "holds {spelling}, which only a shell would expand. Write ~/ for the login folder, and any \
                 other path in full. To keep such a name, upload a folder that holds it with source"
            );
        }
        Ok(())
    }
}

/// A path on the host with `/` between its parts, and with no `~`.
pub fn host_path(text: &str, platform: Platform) -> String {
    let text = if platform == Platform::Windows { text.replace('\\', "/") } else { text.into() };
    match Destination::new(&text).path {
        "" => "/".into(),
        drive if platform == Platform::Windows && drive.ends_with(':') => format!("{drive}/"),
        path => path.into(),
    }
}

/// The first thing in a path that `sh`, cmd or PowerShell would replace.
fn expansion(path: &str) -> Option<&str> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let on_windows = r"^~[^/\\]+|%[A-Za-z_][\w()]+%|(?i:\$\{?env:\w+\}?)|^\$\w+";
        let on_unix = r"\$[A-Za-z_]\w*|\$[{(]|`|\*|\{[^{}]*,[^{}]*\}";
        [on_windows, on_unix].map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let [anywhere, on_unix] = &*PATTERNS;
    // Windows has names such as MSSQL$EXPRESS and $Recycle.Bin.
    let is_windows = path.starts_with('\\') || path.as_bytes().get(1) == Some(&b':');
    // A name with a blank or a quote was not written for a shell, so only its start counts.
    let mut starts = path
        .split('/')
        .filter_map(|name| name.trim_start_matches('"').split([' ', '\t', '\n', '\'', '"']).next());
    let found =
        anywhere.find(path).or_else(|| starts.find_map(|start| on_unix.find(start).filter(|_| !is_windows)));
    found.map(|found| found.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_shell_would_expand_is_refused() {
        let paths = [
            "$HOME/keys/a.json",
            "${HOME}/a",
            "\"$HOME\"/a",
            "/home/$USER/a",
            "/lib/modules/$(uname -r)/a",
            "/home/`whoami`/a",
            "/opt/app-$VERSION/a",
            "~deploy/a",
            "/home/*/a",
            "/etc/{a,b}/c",
            r"%TEMP%\a",
            r"C:\Users\%USERNAME%\a",
            r"$env:TEMP\a",
            r"C:\Users\${env:USERNAME}\a",
        ];
        let accepted: Vec<_> = paths.iter().filter(|path| Destination::check(path, true).is_ok()).collect();
        assert!(accepted.is_empty(), "{accepted:?}");
    }

    #[test]
    fn names_that_only_look_like_it_are_accepted() {
        let paths = [
            "~/a",
            r"~\a",
            "/srv/a~b",
            "/srv/a%20b%20c",
            "/srv/cost$",
            "/srv/a $b",
            r"C:\MSSQL$EXPRESS\a",
            r"\\s\c$\a",
        ];
        let refused: Vec<_> = paths.iter().filter(|path| Destination::check(path, true).is_err()).collect();
        assert!(refused.is_empty(), "{refused:?}");
    }
}
