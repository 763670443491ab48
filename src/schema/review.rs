//! Collects what a reading of the arguments finds: problems, and secrets to mask.

use std::fmt::{self, Display};

/// Something wrong with one argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The argument's path, such as `file[0].mode`.
    pub argument: String,
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.argument, self.message)
    }
}

/// The findings so far, and the path of the argument being read.
#[derive(Default)]
pub struct Review {
    path: String,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub secrets: Vec<String>,
    /// The paths of the arguments that hold a value that is not known yet.
    unknown: Vec<String>,
}

impl Review {
    /// Runs `read` with a name, or an `[index]`, added to the path.
    pub fn within<T>(&mut self, step: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.path.len();
        if outer > 0 && !step.starts_with('[') {
            self.path.push('.');
        }
        self.path.push_str(step);
        let result = read(self);
        self.path.truncate(outer);
        result
    }

    /// Records a problem with the current argument. Only its first is kept: later ones follow
    /// from the stand-in value that it was given.
    pub fn reject<T>(&mut self, message: impl Display) -> Option<T> {
        if self.problems.iter().all(|known| known.argument != self.path) {
            self.problems.push(Problem { argument: self.path.clone(), message: format!("{message:#}") });
        }
        None
    }

    /// Records a problem with the named argument.
    pub fn report(&mut self, argument: &str, message: impl Display) {
        self.within(argument, |review| review.reject::<()>(message));
    }

    /// Records something about the named argument that does not stop the run.
    pub fn warn(&mut self, argument: &str, message: impl Display) {
        let argument = self.within(argument, |review| review.path.clone());
        self.warnings.push(Problem { argument, message: message.to_string() });
    }

    pub(super) fn mark_unknown(&mut self) {
        self.unknown.push(self.path.clone());
    }

    /// Whether the named arguments hold their real values, and not stand-ins for unknown or bad ones.
    pub fn are_known(&mut self, arguments: &[&str]) -> bool {
        arguments.iter().all(|argument| {
            self.within(argument, |review| {
                let is_bad = review.problems.iter().any(|problem| problem.argument == review.path);
                !is_bad && !review.unknown.contains(&review.path)
            })
        })
    }

    /// The result's value, or its error recorded against the named argument.
    pub fn check<T>(&mut self, argument: &str, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| self.report(argument, error)).ok()
    }

    /// Registers text that must not appear in output.
    pub fn conceal(&mut self, secret: &str) {
        self.secrets.push(secret.to_owned());
    }
}
