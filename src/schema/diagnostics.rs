//! Collects what a reading of the arguments finds: errors, warnings, and secrets to mask.

use std::fmt::Display;

use super::ArgumentPath;

/// Something wrong with one argument, or with the whole block if the path is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub path: ArgumentPath,
    /// The rest of a sentence whose subject is the argument.
    pub message: String,
}

/// The findings so far. Each path that a method takes starts at the argument being read.
#[derive(Default)]
pub struct Diagnostics {
    current: ArgumentPath,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub secrets: Vec<String>,
    /// The arguments that hold a value that is not known yet.
    unknown: Vec<ArgumentPath>,
}

impl Diagnostics {
    /// Runs `read` with `path` as the argument being read.
    pub fn within<T>(&mut self, path: impl Into<ArgumentPath>, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.current.0.len();
        self.current.0.extend(path.into().0);
        let result = read(self);
        self.current.0.truncate(outer);
        result
    }

    /// Records an error in the argument being read. Only its first is kept: later ones follow from
    /// the stand-in value that it was given.
    pub fn reject<T>(&mut self, message: impl Display) -> Option<T> {
        if !self.has_error() {
            self.errors.push(Problem { path: self.current.clone(), message: format!("{message:#}") });
        }
        None
    }

    pub fn error(&mut self, path: impl Into<ArgumentPath>, message: impl Display) {
        self.within(path, |diagnostics| diagnostics.reject::<()>(message));
    }

    /// Records something that does not stop the run.
    pub fn warn(&mut self, path: impl Into<ArgumentPath>, message: impl Display) {
        self.warnings.push(Problem { path: self.current.clone().join(path), message: message.to_string() });
    }

    /// The result's value, or `None` once its error is recorded.
    pub fn check<T>(&mut self, path: impl Into<ArgumentPath>, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| self.error(path, error)).ok()
    }

    /// Records text that must not appear in output.
    pub fn add_secret(&mut self, secret: &str) {
        self.secrets.push(secret.to_owned());
    }

    /// Whether the named arguments hold their real values, and not stand-ins for unknown or bad ones.
    pub fn are_known(&mut self, names: &[&'static str]) -> bool {
        let is_known = |this: &mut Self| !this.has_error() && !this.unknown.contains(&this.current);
        names.iter().all(|name| self.within(*name, is_known))
    }

    pub(super) fn mark_unknown(&mut self) {
        self.unknown.push(self.current.clone());
    }

    fn has_error(&self) -> bool {
        self.errors.iter().any(|error| error.path == self.current)
    }
}
