//! The three phases that every front end calls.
//!
//! [`check`] is pure, and tolerates values that are not known yet. [`plan`] takes the [`Checked`]
//! block and a [`Host`], reads local files and writes nothing. [`apply`] takes the [`Planned`] job
//! to the host, sends events while it runs, and returns an [`Outcome`]. Problems, events,
//! warnings and errors have the block's secrets masked. A step's captured value is exact, and may be secret.

mod apply;
mod claims;
mod downloads;
mod plan;
#[cfg(test)]
mod tests;

pub use apply::{Failure, Outcome, apply};
pub use plan::{Host, Planned, plan};

use crate::flavour::{Flavour, Registration};
use crate::output::Secrets;
use crate::schema::{Arguments, Diagnostics, PathStep, Problem, Value};

/// A block's arguments, decoded.
pub struct Checked {
    flavour: Box<dyn Flavour>,
    arguments: Value,
    /// A front end adds what it finds in the arguments that are its own.
    pub diagnostics: Diagnostics,
}

pub fn check(registration: &Registration, arguments: Value) -> Checked {
    let mut diagnostics = Diagnostics::default();
    let flavour = (registration.decode)(&arguments, &mut diagnostics);
    flavour.check(&mut diagnostics);
    Checked { flavour, arguments, diagnostics }
}

impl Checked {
    pub fn needs_host(&self) -> bool {
        self.flavour.needs_host()
    }

    /// Decodes the arguments that a front end has added to the flavour's.
    pub fn decode_more<A: Arguments>(&mut self) -> A {
        A::decode_fields(&self.arguments, &mut self.diagnostics)
    }

    pub fn errors(&self) -> Vec<Problem> {
        self.masked(&self.diagnostics.errors)
    }

    pub fn warnings(&self) -> Vec<Problem> {
        self.masked(&self.diagnostics.warnings)
    }

    fn masked(&self, problems: &[Problem]) -> Vec<Problem> {
        // Building a masker takes time, and most blocks have nothing to say.
        if problems.is_empty() {
            return Vec::new();
        }
        let secrets = Secrets::new(self.diagnostics.secrets.clone());
        let mut problems = problems.to_vec();
        for Problem { path, message } in &mut problems {
            *message = secrets.mask(message);
            for step in &mut path.0 {
                if let PathStep::Key(key) = step {
                    *key = secrets.mask(key);
                }
            }
        }
        problems
    }
}
